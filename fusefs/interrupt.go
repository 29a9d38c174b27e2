package fusefs

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// untilKilled returns a context for a request that changes nothing. The kernel
// interrupts a request for any signal, but a disk gives no EINTR for one that is
// handled, and programs do not expect it. So the context ends only if the caller
// is being killed, which lets Ctrl-C work while the link is down.
func (fs *filesystem) untilKilled(interrupted <-chan struct{}, caller *fuse.Caller) (context.Context, func()) {
	parent := fs.life
	if fs.relay.is(caller) {
		fs.cache.Lock()
		parent = fs.relay.errands
		fs.cache.Unlock()
	}
	ctx, cancel := context.WithCancelCause(parent)
	const patience = 200 * time.Millisecond
	thread := caller.Pid
	timer := time.AfterFunc(patience, func() {
		select {
		case <-interrupted:
		case <-ctx.Done():
		}
		for ctx.Err() == nil && !dying(thread) {
			time.Sleep(patience)
		}
		cancel(syscall.EINTR)
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// dying reports whether a thread has SIGKILL pending, which is how the kernel
// delivers any fatal signal.
func dying(thread uint32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := strings.Cut(string(status), "\nSigPnd:\t")
	mask, _, _ := strings.Cut(rest, "\n")
	pending, _ := strconv.ParseUint(mask, 16, 64)
	return pending&(1<<(syscall.SIGKILL-1)) != 0
}
