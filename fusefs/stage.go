package fusefs

import (
	"context"
	"sync"
)

// position is a number that only grows, and can be waited for. The zero value is ready for use.
type position struct {
	mu    sync.Mutex
	value uint64
	// moved is closed, if not nil, when value grows.
	moved chan struct{}
}

func (p *position) advance(to uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.value = max(p.value, to); p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
}

func (p *position) await(ctx context.Context, least uint64) error {
	for {
		p.mu.Lock()
		if p.value >= least {
			p.mu.Unlock()
			return nil
		}
		if p.moved == nil {
			p.moved = make(chan struct{})
		}
		moved := p.moved
		p.mu.Unlock()
		select {
		case <-moved:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// stage is a worker that does all that is due each time that it is woken.
type stage struct {
	wake chan struct{}

	mu      sync.Mutex
	tickets uint64
	served  position
}

// newStage returns a stage that is also woken through wake, unless that is nil.
func newStage(wake chan struct{}) *stage {
	if wake == nil {
		wake = make(chan struct{}, 1)
	}
	return &stage{wake: wake}
}

func (s *stage) run(ctx context.Context, work func()) {
	// Nobody waits for a stage that has ended.
	defer s.served.advance(^uint64(0))
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		tickets := s.tickets
		s.mu.Unlock()
		work()
		s.served.advance(tickets)
	}
}

func (s *stage) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// finish returns once all that is due now has been done.
func (s *stage) finish(ctx context.Context) error {
	s.mu.Lock()
	s.tickets++
	ticket := s.tickets
	s.mu.Unlock()
	s.nudge()
	return s.served.await(ctx, ticket)
}
