// Package sandboxclient reaches the files and commands of a sandbox.
//
// [Connect] opens a session with the server in a sandbox, over a [Carrier]:
// [Unix], [TCP] or [Stream]. Paths are slash-separated and relative to the
// workspace, whose root is "". The server follows no symbolic link.
//
// [Client.ReadFile], [Client.WriteFile], [Client.Run] and their like cover most
// needs. [Client.Do] sends any operations, in order, in one round trip, and
// [Client.Watch] tells of changes; a file system is built from those.
//
// # Failures
//
// A failure is an [*Error], which errors.Is matches against this package's
// codes, against errnos, and against fs.ErrNotExist and its kin. [Errno] turns
// any error from this package into an errno.
//
// A busy server and a broken link are waited out, for up to
// [Options.IOTimeout]. After that, calls fail with [ErrUnavailable], at once,
// until the link is back. Mutations pass through one queue, take effect in the
// order in which they entered it, and are never applied twice. If the fate of
// one cannot be learnt, because of a timeout or because the server restarted,
// it fails with [ErrUnanswered] and may have happened. Cancelling a context
// ends the wait for a mutation, not the mutation.
//
// Nothing that the server sends is trusted: sizes, names and counts are checked
// before a caller sees them.
package sandboxclient
