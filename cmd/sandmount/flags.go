package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
)

// A nameValue is a string flag that refuses to be empty. An unset shell
// variable must not turn `rm --session "$S"` on whatever is at hand.
type nameValue string

func (v *nameValue) String() string { return string(*v) }
func (*nameValue) Type() string     { return "string" }

func (v *nameValue) Set(s string) error {
	if s == "" {
		return errors.New("it is empty")
	}
	*v = nameValue(s)
	return nil
}

func addName(cmd *cobra.Command, value *string, name, usage string) {
	cmd.Flags().Var((*nameValue)(value), name, usage)
}

// A choiceValue is a string flag that takes one of a few words.
type choiceValue struct {
	value   *string
	choices []string
}

func (v choiceValue) String() string { return *v.value }
func (v choiceValue) Type() string   { return strings.Join(v.choices, "|") }

func (v choiceValue) Set(s string) error {
	if !slices.Contains(v.choices, s) {
		last := len(v.choices) - 1
		return fmt.Errorf("use %s or %s", strings.Join(v.choices[:last], ", "), v.choices[last])
	}
	*v.value = s
	return nil
}

func addChoice(cmd *cobra.Command, value *string, name, usage string, choices ...string) {
	cmd.Flags().Var(choiceValue{value, choices}, name, usage)
	complete(cmd, name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// A sizeValue is a number of bytes, written as people write it.
type sizeValue int64

func (v *sizeValue) String() string { return formatSize(int64(*v)) }
func (*sizeValue) Type() string     { return "size" }

func (v *sizeValue) Set(s string) error {
	n, err := units.RAMInBytes(s)
	if err != nil || n <= 0 {
		return errors.New("give a size above zero, such as 512MiB or 2GiB")
	}
	*v = sizeValue(n)
	return nil
}

func formatSize(n int64) string { return units.BytesSize(float64(n)) }

// firstGiven returns the first of the flags that is on the command line, or "".
func firstGiven(cmd *cobra.Command, names ...string) string {
	if i := slices.IndexFunc(names, cmd.Flags().Changed); i >= 0 {
		return names[i]
	}
	return ""
}

// oneDir accepts the one argument of mount and unmount.
func oneDir(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return errors.New("name one directory")
	}
	return nil
}

// noArgs is for commands to which a user may well pass a session's name.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes no arguments: name a mount with -C DIR, or a session with --session NAME", cmd.Name())
	}
	return nil
}
