package mount

import "fmt"

// A Code is a class of failure. Match one with errors.Is, or take it with errors.As.
type Code string

// The classes of failure.
const (
	// ErrNotMounted is a path that is in no mount.
	ErrNotMounted Code = "not_mounted"
	// ErrMounted is a directory that a live process serves already.
	ErrMounted Code = "already_mounted"
	// ErrDead is a mount whose process has died, or does not answer.
	ErrDead Code = "mount_dead"
	// ErrForeign is a mount that another registry knows: another user's, for one.
	ErrForeign Code = "foreign_mount"
	// ErrBadDir is a directory that cannot be a mount point.
	ErrBadDir Code = "bad_directory"
	// ErrNoFUSE is a machine on which this user cannot mount.
	ErrNoFUSE Code = "no_fuse"
	// ErrBusy is a mount that is in use. The message names the processes.
	ErrBusy Code = "mount_busy"
)

func (c Code) Error() string { return string(c) }

// ErrorCode returns the code as it appears in JSON.
func (c Code) ErrorCode() string { return string(c) }

// A failure has a code, and a message for a person.
type failure struct {
	code Code
	err  error
}

func (f *failure) Error() string   { return f.err.Error() }
func (f *failure) Unwrap() []error { return []error{f.code, f.err} }

func errorf(code Code, format string, args ...any) error {
	return &failure{code, fmt.Errorf(format, args...)}
}
