package process

import (
	"github.com/sandmount/sandmount/internal/wire"
)

// feedSize is how much input is written between reports of progress.
const feedSize = 256 << 10

// endOfText is the character, ^D, by which a terminal's input ends.
const endOfText = 4

// inputBuffer puts chunks of input, which may overtake each other, in order.
type inputBuffer struct {
	taken    uint64 // bytes written to the command
	received uint64 // bytes that arrived with no gap before them
	ready    []byte // received, and not yet being written
	complete bool   // the last chunk has been received
	closed   bool   // nothing more will be written
	early    map[uint64]inputChunk
}

type inputChunk struct {
	data []byte
	last bool
}

func (b *inputBuffer) add(at *wire.ProcessInput, data []byte) error {
	_, repeated := b.early[at.Offset]
	if repeated || at.Offset < b.received || b.complete || b.closed {
		return nil
	}
	if len(data) > wire.MaxProcessChunk || at.Offset-b.taken > uint64(wire.ProcessWindow-len(data)) {
		return wire.Errorf(wire.CodeProtocol, "input is beyond the window")
	}
	if at.Offset > b.received {
		if len(b.early) >= wire.MaxInputInFlight {
			return wire.Errorf(wire.CodeProtocol, "too many chunks of input are out of order")
		}
		if b.early == nil {
			b.early = make(map[uint64]inputChunk)
		}
		b.early[at.Offset] = inputChunk{data: data, last: at.Last}
		return nil
	}
	for next, ok := (inputChunk{data: data, last: at.Last}), true; ok && !b.complete; next, ok = b.early[b.received] {
		delete(b.early, b.received)
		b.ready = append(b.ready, next.data...)
		b.received += uint64(len(next.data))
		b.complete = next.last
	}
	return nil
}

func (c *command) accept(at *wire.ProcessInput, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	return c.input.add(at, data)
}

// feed writes input to the command until either of them ends.
func (c *command) feed() {
	atLineStart := true
	for {
		data, complete := c.nextInput()
		if len(data) == 0 {
			if complete && c.ends.terminal() {
				c.endTerminalInput(atLineStart)
			}
			break
		}
		if _, err := c.ends.stdin.Write(data); err != nil {
			break
		}
		atLineStart = data[len(data)-1] == '\n'
		c.mu.Lock()
		c.input.taken += uint64(len(data))
		c.changed.Broadcast()
		c.mu.Unlock()
	}
	c.mu.Lock()
	c.input.closed, c.input.ready, c.input.early = true, nil, nil
	c.changed.Broadcast()
	c.mu.Unlock()
	if !c.ends.terminal() {
		closeAll(c.ends.stdin)
	}
}

// nextInput waits for input. It returns none once the input is complete or the
// command has exited. The input of an abandoned command is left open, because
// the command would take its end for the end of the data.
func (c *command) nextInput() (data []byte, complete bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.input.ready) == 0 && !c.input.complete && !c.exited {
		c.changed.Wait()
	}
	if c.exited {
		return nil, false
	}
	n := min(len(c.input.ready), feedSize)
	data, c.input.ready = c.input.ready[:n], c.input.ready[n:]
	return data, c.input.complete
}

// endTerminalInput types ^D. In the middle of a line the first one only sends
// that line.
func (c *command) endTerminalInput(atLineStart bool) {
	keys := []byte{endOfText}
	if !atLineStart {
		keys = append(keys, endOfText)
	}
	_, _ = c.ends.stdin.Write(keys) // fails only if the command has ended
}
