package process

import (
	"context"
	"slices"
	"sync"

	"github.com/sandmount/sandmount/internal/wire"
)

// Set holds the commands of one client session.
type Set struct {
	table *Table

	mu     sync.Mutex
	closed bool
	next   uint64           // ids below it that are not in open are over
	open   map[uint64]*slot // ids that the client has announced
}

// A slot is empty until its command's start arrives. A failed start stays, so
// that a late copy of the request cannot run what was reported as failed.
type slot struct {
	command *command
	err     error
}

// Send writes one frame of a reply. The output never changes afterwards.
type Send func(reply *wire.ProcessReply, output []byte) error

// NewSet returns an empty set.
func (t *Table) NewSet() *Set {
	return &Set{table: t, open: make(map[uint64]*slot)}
}

// Close hangs up the set's commands and refuses new ones.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.HangUp()
}

// HangUp ends the set's commands: by SIGHUP, and then by force.
func (s *Set) HangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.open {
		s.release(id)
	}
}

// Serve answers one request. It may keep input.
func (s *Set) Serve(ctx context.Context, req *wire.ProcessRequest, input []byte, send Send) error {
	c, err := s.find(req)
	if err != nil {
		return err
	}
	if c == nil {
		return send(&wire.ProcessReply{}, nil)
	}
	if req.Input != nil {
		if err := c.accept(req.Input, input); err != nil {
			return err
		}
	}
	if req.Control != nil {
		if err := c.control(req.Control); err != nil {
			return err
		}
	}
	c.acknowledge(req.Acknowledged)
	if req.Follow != nil {
		return c.follow(ctx, req.Follow, send)
	}
	return send(c.progress(), nil)
}

// find returns the command that a request names, starting it if need be, or
// nil if it names none.
func (s *Set) find(req *wire.ProcessRequest) (*command, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, hungUp()
	}
	if err := s.reconcile(req.Next, req.Open); err != nil || req.ID == 0 {
		return nil, err
	}
	slot := s.open[req.ID]
	if slot == nil {
		return nil, hungUp()
	}
	if slot.command == nil && slot.err == nil {
		if req.Start == nil {
			return nil, hungUp()
		}
		slot.command, slot.err = s.table.start(req.Start)
	}
	return slot.command, slot.err
}

// reconcile applies a client's statement of which commands are over. A command
// that is over stays over, so statements may arrive in any order.
func (s *Set) reconcile(next uint64, open []uint64) error {
	if len(open) > wire.MaxProcesses {
		return tooMany()
	}
	if slices.ContainsFunc(open, func(id uint64) bool { return id >= next }) {
		return wire.Errorf(wire.CodeProtocol, "an open id is not below the next")
	}
	for id := range s.open {
		if id < next && !slices.Contains(open, id) {
			s.release(id)
		}
	}
	for _, id := range open {
		if id >= s.next {
			s.open[id] = &slot{}
		}
	}
	s.next = max(s.next, next)
	return nil
}

func (s *Set) release(id uint64) {
	if c := s.open[id].command; c != nil {
		s.table.release(c)
	}
	delete(s.open, id)
}
