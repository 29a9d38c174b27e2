package process

import (
	"bytes"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// hangUpGrace is how long a command has to clean up after SIGHUP.
	hangUpGrace = 2 * time.Second
	// sweepInterval is the pause between looks at a session that is ending.
	sweepInterval = 20 * time.Millisecond
	// killSweeps bounds the chase after processes that fork as they are killed.
	killSweeps = 50
)

// hangUp ends a session as a closing terminal would, and then by force.
func hangUp(sid int) {
	signalSession(sid, syscall.SIGHUP)
	signalSession(sid, syscall.SIGCONT)
	for deadline := time.Now().Add(hangUpGrace); len(members(sid)) > 0 && time.Now().Before(deadline); {
		time.Sleep(sweepInterval)
	}
	killSession(sid)
}

func killSession(sid int) {
	for i := 0; signalSession(sid, syscall.SIGKILL) && i < killSweeps; i++ {
		time.Sleep(sweepInterval)
	}
}

// signalSession signals the leader's process group and, since timeout(1) and
// job control make groups of their own, each other process of its session. It
// reports whether the session had any.
func signalSession(sid int, sig syscall.Signal) bool {
	pids := members(sid)
	// These fail only for a process that has gone or has become another user.
	_ = syscall.Kill(-sid, sig)
	for _, pid := range pids {
		if group, err := syscall.Getpgid(pid); err == nil && group != sid {
			_ = syscall.Kill(pid, sig)
		}
	}
	return len(pids) > 0
}

// members lists the living processes of a session.
func members(sid int) []int {
	var pids []int
	for _, pid := range allProcesses() {
		if session, err := unix.Getsid(pid); err == nil && session == sid && alive(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The state follows the program's name, which may itself hold ")".
	return err == nil && !bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" Z"))
}

// allProcesses is empty in a sandbox without /proc, where only process groups
// are signalled.
func allProcesses() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ReapOrphans makes this process adopt the orphans of its commands, as pid 1
// does anyway, and collects them as they exit, until Close.
func (t *Table) ReapOrphans() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil && os.Getpid() != 1 {
		return fmt.Errorf("adopt orphans: %w", err)
	}
	exits, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		defer close(done)
		for range exits {
			t.reap()
		}
	}()
	t.stopReaping = func() {
		signal.Stop(exits)
		close(exits)
		<-done
	}
	return nil
}

// reap never waits for "any child", which would take the exit status of a
// command, or of a program that the server runs for itself. The latter are
// known by being in the server's own session, which no command's child is.
func (t *Table) reap() {
	own, _ := unix.Getsid(0)
	pids := allProcesses()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, pid := range pids {
		if _, leader := t.leaders[pid]; leader {
			continue
		}
		if session, err := unix.Getsid(pid); err == nil && session != own {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // ECHILD for another's child
		}
	}
}
