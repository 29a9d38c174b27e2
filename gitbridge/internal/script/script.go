// Package script holds the shell scripts through which the bridge reaches a
// repository. Each costs one round trip, and needs only a POSIX shell,
// busybox's tools and git.
//
// A script takes named variables, a list of arguments and a standard input. It
// answers in named sections, whose contents may be any bytes and are untrusted.
package script

import (
	"bytes"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

//go:embed *.sh
var files embed.FS

// MaxValue is the size of the longest variable: Linux allows 128 KiB in one argument.
const MaxValue = 120 << 10

// maxOutput bounds the memory that a sandbox can make us use.
const maxOutput = 64 << 20

// Vars are a script's variables. They travel as arguments, so no shell parses them.
type Vars map[string]string

// Flag is the value of a variable that is either set or empty.
func Flag(set bool) string {
	if set {
		return "yes"
	}
	return ""
}

// Command returns the command line that runs the named scripts in turn, and a writer for its output.
func Command(names []string, vars Vars, args []string) ([]string, *Output, error) {
	out := &Output{boundary: rand.Text()}
	text := []byte("boundary=" + out.boundary + "\n")
	var values []string
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		if value := vars[name]; len(value) > MaxValue || strings.Contains(value, "\x00") {
			return nil, nil, fmt.Errorf("%s: longer than %d KiB, or not text", name, MaxValue>>10)
		}
		// Unsetting first keeps the value from hooks if the environment exports that name.
		text = fmt.Appendf(text, "unset %s; %[1]s=$1; shift\n", name)
		values = append(values, vars[name])
	}
	for _, name := range append([]string{"prelude"}, names...) {
		body, err := files.ReadFile(name + ".sh")
		if err != nil {
			return nil, nil, fmt.Errorf("load script: %w", err)
		}
		text = append(text, body...)
	}
	return slices.Concat([]string{"sh", "-c", string(text), "sandmount-" + names[len(names)-1]}, values, args), out, nil
}

// Output collects what a script writes.
type Output struct {
	boundary string
	data     []byte
}

func (o *Output) Write(p []byte) (int, error) {
	if len(o.data)+len(p) > maxOutput {
		return 0, errors.New("git wrote more than 64 MiB; if a generated file or directory is to blame, add it to .gitignore")
	}
	o.data = append(o.data, p...)
	return len(p), nil
}

// Sections splits the output. A section that was written twice has its last contents.
func (o *Output) Sections() Sections {
	sections := Sections{}
	for _, part := range bytes.Split(o.data, []byte("\n"+o.boundary+" "))[1:] {
		name, contents, _ := bytes.Cut(part, []byte("\n"))
		sections[string(name)] = contents
	}
	return sections
}

// Sections is a script's answer.
type Sections map[string][]byte

// Has reports whether the script wrote the section, even an empty one.
func (s Sections) Has(name string) bool {
	_, ok := s[name]
	return ok
}

// Text returns a section without its final newline.
func (s Sections) Text(name string) string { return strings.TrimSuffix(string(s[name]), "\n") }

// Lines returns the lines of a section that are not empty.
func (s Sections) Lines(name string) []string {
	return strings.FieldsFunc(string(s[name]), func(r rune) bool { return r == '\n' })
}

// List returns the NUL-terminated entries of a section.
func (s Sections) List(name string) []string {
	entries := strings.Split(string(s[name]), "\x00")
	return entries[:len(entries)-1]
}
