package sandboxclient

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sandmount/sandmount/internal/wire"
)

const (
	// On a polled carrier, every other call waits while a request lingers. The
	// first lingers long enough for most commands to end.
	firstLinger = 250 * time.Millisecond
	laterLinger = 50 * time.Millisecond
	// releaseDelay is how long the end of a command waits to be mentioned in
	// another's request, before it gets one of its own.
	releaseDelay = time.Second
)

// commandIDs numbers a client's commands, and knows which are not over.
type commandIDs struct {
	mu   sync.Mutex
	last uint64
	open []uint64
	// unsaid is set while no request has told of a command's end.
	unsaid bool
}

func (ids *commandIDs) add() (uint64, error) {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	if len(ids.open) >= wire.MaxProcesses {
		return 0, wire.Errorf(ErrLimit, "this client is running its limit of %d commands; wait for one to end", wire.MaxProcesses)
	}
	ids.last++
	ids.open = append(ids.open, ids.last)
	return ids.last, nil
}

func (ids *commandIDs) remove(id uint64) {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	ids.open = slices.DeleteFunc(ids.open, func(open uint64) bool { return open == id })
	ids.unsaid = true
}

func (ids *commandIDs) anyUnsaid() bool {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	return ids.unsaid
}

// encode adds req to b, with the statement of which commands are over.
func (ids *commandIDs) encode(b *wire.Buffer, req wire.ProcessRequest, input []byte) error {
	ids.mu.Lock()
	req.Next, req.Open, ids.unsaid = ids.last+1, slices.Clone(ids.open), false
	ids.mu.Unlock()
	return b.Add(&req, input)
}

// release lets the server forget a command. If it may be running, release waits
// a moment for the server to hang it up, and leaves the rest to the background.
func (c *Client) release(ctx context.Context, id uint64, running bool) {
	c.commands.remove(id)
	said := make(chan struct{})
	say := func() {
		defer close(said)
		// If this fails, so will the lease.
		_ = c.exchange(context.WithoutCancel(ctx), &request{
			route:        wire.RouteProcess,
			housekeeping: true,
			write: func(_ *session, _ *wire.Head, b *wire.Buffer) error {
				return c.commands.encode(b, wire.ProcessRequest{}, nil)
			},
		})
	}
	if !running {
		time.AfterFunc(releaseDelay, func() {
			if c.life.Err() == nil && c.commands.anyUnsaid() {
				say()
			}
		})
		return
	}
	go say()
	select {
	case <-said:
	case <-time.After(time.Second + 4*c.link.roundTrip()):
	}
}

// encode adds a request about the command to b, unless the server is no longer
// the one that may have started it. The caller holds mu.
func (p *Process) encode(s *session, b *wire.Buffer, req wire.ProcessRequest, input []byte) error {
	if p.session != nil && p.session != s {
		return wire.Errorf(ErrUnanswered, "the sandbox's server restarted, so the command's outcome is unknown")
	}
	req.ID, req.Acknowledged = p.id, p.output.written
	return p.client.commands.encode(b, req, input)
}

// tell makes a request that asks for no output.
func (p *Process) tell(ctx context.Context, req wire.ProcessRequest, input []byte) error {
	defer nudge(p.news)
	return p.client.exchange(ctx, &request{
		route: wire.RouteProcess,
		// A keystroke must not wait behind a transfer, nor a transfer delay others.
		bulk: len(input) > wire.MaxProcessChunk/4,
		write: func(s *session, _ *wire.Head, b *wire.Buffer) error {
			p.mu.Lock()
			defer p.mu.Unlock()
			return p.encode(s, b, req, input)
		},
		read: func(_ *session, r *wire.Reader) error {
			var reply wire.ProcessReply
			if err := r.Expect(&reply); err != nil {
				return err
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			p.noteInput(&reply)
			return nil
		},
	})
}

// follow starts the command and receives its output, until its exit is known.
// If whole is set, input is all of its input.
func (p *Process) follow(input []byte, whole bool) error {
	polled := p.client.traits.Polled
	req := &request{
		route: wire.RouteProcess,
		open:  !polled,
		write: func(s *session, _ *wire.Head, b *wire.Buffer) error {
			p.mu.Lock()
			defer p.mu.Unlock()
			req := wire.ProcessRequest{Follow: &wire.ProcessFollow{Offset: p.output.received}}
			if polled {
				req.Follow.Linger = laterLinger
			}
			if p.hasStarted() {
				return p.encode(s, b, req, nil)
			}
			cmd := p.cmd
			req.Start = &wire.ProcessStart{Args: cmd.Args, Dir: cmd.Dir, Env: cmd.Env, TTY: (*wire.WindowSize)(cmd.TTY), Timeout: cmd.Timeout}
			if whole {
				req.Input = &wire.ProcessInput{Last: true}
			}
			if polled {
				req.Follow.Linger = firstLinger
			}
			return p.encode(s, b, req, input)
		},
		missed: func(s *session) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.session = s
		},
		read: func(s *session, r *wire.Reader) error { return p.receive(s, r, polled) },
	}
	for pause := time.Duration(0); ; {
		before := p.output.received
		if err := p.client.exchange(p.life, req); err != nil || p.exit != nil {
			return err
		}
		if pause = min(2*pause+laterLinger, pollEvery); p.output.received > before {
			pause = 0
		}
		select {
		case <-time.After(pause):
		case <-p.news:
			pause = 0
		case <-p.life.Done():
		}
		// The next poll acknowledges what has been written, and so makes room.
		p.mu.Lock()
		p.await(func() bool { return p.output.received-p.output.written < wire.ProcessWindow/2 })
		p.mu.Unlock()
	}
}

// receive reads one reply to follow. Only a polled one may end before the exit.
func (p *Process) receive(s *session, r *wire.Reader, polled bool) error {
	for first := true; ; first = false {
		var reply wire.ProcessReply
		kind, err := r.Next()
		switch {
		case errors.Is(err, io.EOF) && polled && !first:
			return nil
		case errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		case err != nil:
			return err
		case kind != reply.Kind():
			return wire.Errorf(ErrProtocol, "got a frame of kind %d from a command", kind)
		}
		if err := r.Decode(&reply); err != nil {
			return err
		}
		if err := p.note(s, &reply, r.Payload()); err != nil {
			return err
		}
		if reply.Exit != nil {
			// Only a reply that was read to its end leaves its connection fit for reuse.
			_, _ = r.Next()
			return nil
		}
	}
}

func (p *Process) note(s *session, reply *wire.ProcessReply, output []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.session = s; !p.hasStarted() {
		close(p.started)
	}
	p.noteInput(reply)
	if err := p.output.add(reply, output); err != nil {
		return err
	}
	if reply.Exit != nil && (reply.Exit.Code < 0 || reply.Exit.Code > 255) {
		return wire.Errorf(ErrProtocol, "the server gave %d as a command's exit code", reply.Exit.Code)
	}
	p.exit = reply.Exit
	return nil
}
