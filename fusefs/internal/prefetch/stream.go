package prefetch

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/sandmount/sandmount/sandboxclient"
)

// Chunk is the unit in which a large file is read ahead.
const Chunk = 1 << 20

const (
	// A stream stays up to mostAhead in front of its reader, and aheadFactor times
	// as far as that has read in one run.
	mostAhead   = 32 * Chunk
	aheadFactor = 16
	// slack is how far the kernel's parallel reads may stray from their order.
	slack = 2 * Chunk
)

// Stream reads one version of a large file ahead of one sequential reader.
type Stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	client *sandboxclient.Client
	// memory holds one unit for each chunk of all streams.
	memory *semaphore.Weighted
	file   sandboxclient.File
	size   int64

	mu sync.Mutex
	// start and end bound the run that has been read.
	start, end int64
	// next is the first chunk that has not been asked for.
	next    int64
	chunks  map[int64]*chunk
	pumping bool
}

type chunk struct {
	// data may be read once ready is closed. It is nil after a failure.
	data  []byte
	ready chan struct{}
}

// NewStream returns a stream of a file of the given size, of which read bytes from
// the start have been read already. Close must end it.
func NewStream(ctx context.Context, client *sandboxclient.Client, memory *semaphore.Weighted, file sandboxclient.File, size, read int64) *Stream {
	s := &Stream{client: client, memory: memory, file: file, size: size, end: read, chunks: map[int64]*chunk{}}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// Close drops what has been read ahead.
func (s *Stream) Close() {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropBelow(s.next)
}

func (s *Stream) dropBelow(index int64) {
	for i := range s.chunks {
		if i < index {
			delete(s.chunks, i)
			s.memory.Release(1)
		}
	}
}

// Read returns the bytes at offset, in buf or elsewhere, if they are among those
// that have been asked for. Otherwise the caller fetches them itself.
func (s *Stream) Read(buf []byte, offset int64) (data []byte, ok bool) {
	end := min(offset+int64(len(buf)), s.size)
	if offset >= end {
		return nil, false
	}
	first, last := s.advance(offset, end)
	if first == nil || last == nil {
		return nil, false
	}
	<-first.ready
	<-last.ready
	from, to := offset%Chunk, (end-1)%Chunk+1
	switch {
	case int64(len(last.data)) < to || (first != last && len(first.data) < Chunk):
		return nil, false
	case first == last:
		return first.data[from:to], true
	}
	return append(append(buf[:0], first.data[from:]...), last.data[:to]...), true
}

// advance notes a read of at most a chunk's length, and returns the chunks at its two ends.
func (s *Stream) advance(offset, end int64) (first, last *chunk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset < s.end-slack || offset > s.end+Chunk/2 {
		s.start, s.end = offset, offset
		if s.chunks[offset/Chunk] == nil {
			s.dropBelow(s.next)
			s.next = 0
		}
	}
	s.end = max(s.end, end)
	s.dropBelow((s.end - slack) / Chunk)
	first, last = s.chunks[offset/Chunk], s.chunks[(end-1)/Chunk]
	if !s.pumping && s.wanted() {
		s.pumping = true
		go s.pump()
	}
	return first, last
}

func (s *Stream) wanted() bool {
	const evidence = 192 << 10
	s.next = max(s.next, s.end/Chunk)
	run := s.end - s.start
	return run >= evidence && s.end < s.size && s.next*Chunk < min(s.end+min(aheadFactor*run, mostAhead), s.size) && s.ctx.Err() == nil
}

// pump asks for chunks in order, as the link has room for them.
func (s *Stream) pump() {
	for {
		s.mu.Lock()
		if s.pumping = s.wanted() && s.memory.TryAcquire(1); !s.pumping {
			s.mu.Unlock()
			return
		}
		c, op := &chunk{ready: make(chan struct{})}, &sandboxclient.Read{File: s.file, Offset: s.next * Chunk, Size: Chunk}
		s.chunks[s.next] = c
		s.next++
		s.mu.Unlock()
		s.client.Prefetch(s.ctx, Chunk, []sandboxclient.Op{op}, func(_ int, r *sandboxclient.Result) {
			if r.Err == nil {
				c.data = r.Bytes()
			}
		}, func(error) { close(c.ready) })
	}
}
