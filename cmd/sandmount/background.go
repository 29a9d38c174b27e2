package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// A mount goes into the background in two steps. The command runs itself again,
// on its own terminal, so that the child can prompt, show progress and fail just
// as --foreground does. Once the mount is usable the child lets go of the
// terminal and says so on a socket, and the parent ends.

const (
	parentFlag = "parent-fd"
	parentFD   = 3
)

// runInBackground returns once the child has detached, or has ended.
func (a *app) runInBackground(ctx context.Context) error {
	self, err := executable()
	if err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("start the mount's process: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "child"), os.NewFile(uintptr(pair[1]), "parent")
	defer ours.Close()
	child := exec.Command(self, append([]string{fmt.Sprintf("--%s=%d", parentFlag, parentFD)}, a.args...)...)
	child.Stdin, child.Stdout, child.Stderr, child.ExtraFiles = a.stdin, a.stdout.raw, a.stderr.raw, []*os.File{theirs}
	err = child.Start()
	theirs.Close()
	if err != nil {
		return fmt.Errorf("start the mount's process: %w", err)
	}

	// Not a signal: after Ctrl-C that would be the child's second, and cut its tidying short.
	defer context.AfterFunc(ctx, func() { _ = unix.Shutdown(pair[0], unix.SHUT_WR) })()
	if n, _ := ours.Read(make([]byte, 1)); n == 1 {
		return nil
	}
	err = child.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exitStatus(exit.ExitCode())
	} else if err != nil {
		return fmt.Errorf("the mount's process ended early (%w); run the command again", err)
	}
	return nil
}

// A parent is the process that waits for this one to detach.
type parent struct {
	socket *os.File
	// gone ends when the parent is interrupted or killed, and also after detach.
	gone   context.Context
	cancel context.CancelFunc
}

func newParent(ctx context.Context, fd int) *parent {
	syscall.CloseOnExec(fd)
	closeInherited()
	_ = syscall.SetNonblock(fd, true) // so that Close ends the read
	p := &parent{socket: os.NewFile(uintptr(fd), "parent")}
	p.gone, p.cancel = context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, p.socket)
		p.cancel()
	}()
	return p
}

// detach leaves the terminal and the standard streams, on whose end a pipeline
// may be waiting, and lets the parent go.
func (p *parent) detach(stderr *os.File) error {
	defer p.socket.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	if _, err := unix.Setsid(); err != nil {
		return fmt.Errorf("leave the terminal: %w", err)
	}
	for fd, file := range []*os.File{null, null, stderr} {
		if err := unix.Dup3(int(file.Fd()), fd, 0); err != nil {
			return fmt.Errorf("leave the standard streams: %w", err)
		}
	}
	_, _ = p.socket.Write([]byte{1}) // a parent that has gone needs no word
	return nil
}

// closeInherited closes what a shell or a CI runner left open to this process:
// a lock, or a pipe that it reads to the end. Go opens its own with close-on-exec.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		var fd int
		if _, err := fmt.Sscan(entry.Name(), &fd); err != nil || fd <= syscall.Stderr {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}
