// Package fusefs mounts a sandbox's workspace through FUSE.
//
// [Mount] serves a [sandboxclient.Client] at a directory until [FS.Unmount]. The
// sandbox is the only true copy: what is cached, here and in the kernel, is kept
// right by the sandbox's change stream, and is not used while that is down.
// docs/guarantees.md says what a program on the mount can rely on.
//
// The process that serves a mount should not use it. In particular it must not
// start a command whose working directory is inside, which can deadlock.
//
// # How it works
//
// A request from the kernel is answered from the cache if the facts there are
// fresh, and otherwise by one round trip, whose reply is learnt first. Data and
// attribute changes of a file that is open for writing are deferred, and settle by
// close. Changes from the sandbox pass through four stages: they are applied to
// the cache; directories with a gap are listed again; the kernel is told what to
// drop; and a thread of the mount acts each change out, without effect, so that
// local inotify watchers get the event. [FS.Sync] waits for all four.
//
// One lock, the cache's, guards nearly all state. A file's lock for unlocking is
// taken before it, and the read-ahead's after it. It is never held during a call
// that can block, to the sandbox or to the kernel. Notices about names and pages can
// block on a request that is being served, so a handler that holds a kernel lock
// never waits for them.
package fusefs
