package provision

import (
	"errors"
	"fmt"
)

// Code classes a failure. A Code is itself an error, so errors.Is(err, ErrNotFound) works on
// everything that a Core returns.
type Code string

// Error returns the code.
func (c Code) Error() string { return string(c) }

// The codes that a Core gives. A quota's refusal has a code of its own; see [Quota].
const (
	ErrInvalid        Code = "invalid_request"
	ErrNotAuthorized  Code = "not_authorized"
	ErrNotFound       Code = "session_not_found"
	ErrStopped        Code = "session_torn_down"
	ErrNotProvisioned Code = "sandbox_not_provisioned"
	ErrMissingKey     Code = "missing_session_key"
	ErrVanished       Code = "sandbox_vanished"
	ErrDriveLost      Code = "drive_lost"
	ErrSettings       Code = "settings_conflict"
	ErrNetworkDenied  Code = "egress_denied"
	ErrProvision      Code = "provision_failed"
	ErrSeed           Code = "seed_failed"
	ErrPersist        Code = "persist_failed"
	ErrRaceLost       Code = "race_lost"
	ErrTeardown       Code = "teardown_failed"
	ErrVetoed         Code = "unpublished_work"
	ErrInUse          Code = "in_use"
)

// Error is a failure with a code for programs and a message for people.
type Error struct {
	Code Code
	err  error
}

// Error says what failed and why.
func (e *Error) Error() string { return e.err.Error() }

// ErrorCode returns the code as text.
func (e *Error) ErrorCode() string { return string(e.Code) }

// Unwrap gives the code and the cause, which may be a hook's own error.
func (e *Error) Unwrap() []error { return []error{e.Code, e.err} }

func fail(code Code, format string, args ...any) error {
	return &Error{Code: code, err: fmt.Errorf(format, args...)}
}

// storeFailure tells a refused compare-and-swap from a store that is not working.
func storeFailure(h Holder, err error) error {
	if errors.Is(err, ErrStale) {
		return fail(ErrRaceLost, "%s was changed by another process (%w); try again", h, err)
	}
	return fail(ErrPersist, "record %s: %w", h, err)
}
