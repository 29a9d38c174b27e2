package server

import (
	"context"
	"sync"
	"time"

	"github.com/sandmount/sandmount/internal/wire"
)

// turnLimit is how long a batch waits for its predecessor before the client is
// told to send it again, with whatever predecessor it has by then.
const turnLimit = 20 * time.Second

var errRemembered = wire.Errorf(wire.CodeLimit, "the server remembers %d batches and %d bytes of results that have not been acknowledged",
	wire.MaxRemembered, wire.MaxRememberedBytes)

// order runs a session's numbered batches one after another, and each once.
type order struct {
	mu sync.Mutex
	// started is the latest batch to have had its turn, and passed the latest to
	// have given it up. Batches below acked are of no more interest.
	started, passed, acked uint64
	turns                  map[uint64]*turn
	bytes                  int
	// moved is closed, if not nil, when any of the numbers moves.
	moved chan struct{}
}

// turn is one batch's run, and afterwards its memory.
type turn struct {
	order *order
	seq   uint64
	// results may be read once done is closed.
	results []*wire.Result
	done    chan struct{}
	// bytes is guarded by order.mu.
	bytes int
}

// await returns a batch's turn once it has come. Unless first is set, the batch
// has been here before, and the caller only waits for its results.
func (o *order) await(ctx context.Context, seq, after uint64) (t *turn, first bool, err error) {
	var timeout <-chan time.Time
	for {
		t, first, moved, err := o.claim(seq, after)
		if moved == nil {
			return t, first, err
		}
		if timeout == nil {
			timeout = time.After(turnLimit)
		}
		select {
		case <-moved:
		case <-timeout:
			return nil, false, wire.Errorf(wire.CodeBusy, "an earlier batch has not finished")
		case <-ctx.Done():
			return nil, false, ctx.Err()
		}
	}
}

func (o *order) claim(seq, after uint64) (t *turn, first bool, wait <-chan struct{}, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.turns[seq] != nil:
		return o.turns[seq], false, nil, nil
	case seq < o.acked || seq <= o.started:
		return nil, false, nil, wire.Errorf(wire.CodeProtocol, "batch %d has been given up", seq)
	case len(o.turns) >= wire.MaxRemembered:
		return nil, false, nil, errRemembered
	case o.passed < o.started || (o.passed < after && o.acked <= after):
		if o.moved == nil {
			o.moved = make(chan struct{})
		}
		return nil, false, o.moved, nil
	}
	if o.turns == nil {
		o.turns = map[uint64]*turn{}
	}
	t = &turn{order: o, seq: seq, done: make(chan struct{})}
	o.started, o.turns[seq] = seq, t
	return t, true, nil, nil
}

func (o *order) acknowledge(ack uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if ack <= o.acked {
		return
	}
	o.acked = ack
	for seq, t := range o.turns {
		if seq < ack {
			o.bytes -= t.bytes
			delete(o.turns, seq)
		}
	}
	o.announce()
}

func (o *order) announce() {
	if o.moved != nil {
		close(o.moved)
		o.moved = nil
	}
}

func (t *turn) full() bool {
	t.order.mu.Lock()
	defer t.order.mu.Unlock()
	return max(t.order.bytes, t.bytes) > wire.MaxRememberedBytes
}

func (t *turn) add(result *wire.Result) {
	t.results = append(t.results, result)
	weight := wire.ResultWeight(result)
	o := t.order
	o.mu.Lock()
	defer o.mu.Unlock()
	if t.bytes += weight; o.turns[t.seq] == t {
		o.bytes += weight
	}
}

// pass lets the next batch begin.
func (t *turn) pass() {
	o := t.order
	o.mu.Lock()
	defer o.mu.Unlock()
	o.passed = max(o.passed, t.seq)
	o.announce()
}

func (t *turn) finish() {
	t.pass()
	close(t.done)
}
