package server

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// AwaitIdle returns once the server has had no session for at least the given
// time and has no child process, or when ctx ends. With Config.Init, all that
// commands left in the background are its children.
func (s *Server) AwaitIdle(ctx context.Context, quiet time.Duration) {
	ticker := time.NewTicker(quiet)
	defer ticker.Stop()
	for {
		s.mu.Lock()
		s.visited = len(s.sessions) > 0
		s.mu.Unlock()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		visited := s.visited
		s.mu.Unlock()
		if !visited && !hasChildren() {
			return
		}
	}
}

func hasChildren() bool {
	var info unix.Siginfo
	return !errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD)
}
