package main

import (
	"context"

	"github.com/spf13/cobra"
)

func (a *app) syncCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sync",
		Short: "Wait until each side sees all that the other has written",
		Long: `Sync returns once the sandbox has all that was written to the mount, open files
included, and the mount shows all that was written in the sandbox. Changes show
by themselves within a round trip; sync is for scripts that must not race them.`,
		Example: `  sandmount sync
  sandmount sync -C ~/ws`,
		Args: noArgs,
	}
	flags := addTargetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := a.sync(cmd.Context(), flags); err != nil {
			return err
		}
		return a.report(outcome{"synced"}, func(*console) {})
	}
	return cmd
}

// An outcome is the result of a command that has nothing more to tell.
type outcome struct {
	Outcome string `json:"outcome"`
}

func (a *app) sync(ctx context.Context, flags *targetFlags) error {
	p, err := a.locate(flags)
	if err != nil {
		return err
	}
	if p.entry != nil {
		return p.entry.Sync(ctx)
	}
	t, err := a.openTarget(ctx, flags)
	if err != nil {
		return err
	}
	defer t.Close()
	return t.Sync(ctx)
}
