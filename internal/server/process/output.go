package process

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandmount/sandmount/internal/wire"
)

const (
	// readSize is the default capacity of a pipe.
	readSize = 64 << 10
	// maxPipeSize is the most that an unprivileged program can make one hold.
	maxPipeSize = 1 << 20
	// chunkSize is the size up to which output is gathered into one frame.
	chunkSize = 256 << 10
)

// outputBuffer holds the output that the client has not acknowledged. Bytes in
// it never change, so they are sent without the lock.
type outputBuffer struct {
	start, end uint64
	chunks     []outputChunk
}

type outputChunk struct {
	offset uint64
	stderr bool
	data   []byte
}

func (k outputChunk) end() uint64 { return k.offset + uint64(len(k.data)) }

func (b *outputBuffer) full() bool {
	return b.end-b.start > wire.ProcessWindow-readSize || len(b.chunks) >= wire.ProcessWindowFrames
}

func (b *outputBuffer) add(stderr bool, data []byte) {
	if n := len(b.chunks); n > 0 && b.chunks[n-1].stderr == stderr && len(b.chunks[n-1].data)+len(data) <= chunkSize {
		b.chunks[n-1].data = append(b.chunks[n-1].data, data...)
	} else {
		b.chunks = append(b.chunks, outputChunk{offset: b.end, stderr: stderr, data: bytes.Clone(data)})
	}
	b.end += uint64(len(data))
}

func (b *outputBuffer) dropBefore(offset uint64) {
	b.start = max(b.start, min(offset, b.end))
	for len(b.chunks) > 0 && b.chunks[0].end() <= b.start {
		b.chunks[0] = outputChunk{}
		b.chunks = b.chunks[1:]
	}
}

// at returns the rest of the chunk that holds offset; at the end, no data.
func (b *outputBuffer) at(offset uint64) outputChunk {
	// A follower is nearly always close to the end.
	for i := len(b.chunks) - 1; i >= 0 && offset < b.end; i-- {
		if k := b.chunks[i]; k.offset <= offset {
			return outputChunk{offset: offset, stderr: k.stderr, data: k.data[offset-k.offset:]}
		}
	}
	return outputChunk{offset: offset}
}

// collect buffers one of the command's streams, until its end or the deadline
// that finish sets.
func (c *command) collect(stream *os.File, stderr bool) {
	buf := make([]byte, readSize)
	for {
		n, err := stream.Read(buf)
		c.record(stderr, buf[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil { // EOF, or EIO from a terminal that nobody has open
			closeAll(stream)
			return
		}
	}
	// Behind a slow client, the command's own last output is still in the pipe.
	for left := maxPipeSize; left > 0; {
		var n int
		err := withDescriptor(stream, func(fd int) (err error) {
			n, err = unix.Read(fd, buf)
			return err
		})
		if err != nil || n == 0 {
			break
		}
		c.record(stderr, buf[:n])
		left -= n
	}
	// A child that was left in the background must not die of SIGPIPE.
	_ = stream.SetReadDeadline(time.Time{})
	go func() {
		_, _ = io.Copy(io.Discard, stream)
		closeAll(stream)
	}()
}

// record waits for room in the buffer, which is what slows the command down.
func (c *command) record(stderr bool, data []byte) {
	if len(data) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.output.full() && !c.abandoned {
		c.changed.Wait()
	}
	if !c.abandoned {
		c.output.add(stderr, data)
		c.changed.Broadcast()
	}
}

func (c *command) acknowledge(offset uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output.dropBefore(offset)
	c.changed.Broadcast()
}

// follow sends output and progress as they come.
func (c *command) follow(ctx context.Context, req *wire.ProcessFollow, send Send) error {
	if req.Linger > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, req.Linger)
		defer cancel()
	}
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	})()
	var last *wire.ProcessReply
	for offset := req.Offset; last == nil || last.Exit == nil; {
		reply, data, err := c.nextFrame(ctx, offset, last, req.Linger > 0)
		if reply == nil {
			return err
		}
		if err := send(reply, data); err != nil {
			return err
		}
		last, offset = reply, offset+uint64(len(data))
	}
	return nil
}

// nextFrame waits until there is something to tell that last did not. It
// returns no frame when the reply should end.
func (c *command) nextFrame(ctx context.Context, offset uint64, last *wire.ProcessReply, polled bool) (*wire.ProcessReply, []byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if c.abandoned {
			return nil, nil, hungUp()
		}
		if offset < c.output.start || offset > c.output.end {
			return nil, nil, wire.Errorf(wire.CodeProtocol, "output at %d is not held", offset)
		}
		chunk := c.output.at(offset)
		reply := &wire.ProcessReply{Offset: offset, Stderr: chunk.stderr, Taken: c.input.taken, InputClosed: c.input.closed}
		if len(chunk.data) > 0 {
			return reply, chunk.data, nil
		}
		reply.Exit = c.exit
		if last == nil || reply.Exit != nil || reply.Taken != last.Taken || reply.InputClosed != last.InputClosed {
			return reply, nil, nil
		}
		if ctx.Err() != nil || polled && c.output.full() {
			return nil, nil, nil
		}
		c.changed.Wait()
	}
}
