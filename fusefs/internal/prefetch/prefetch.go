// Package prefetch fetches what a program is about to ask for, once its misses
// show a pattern. One miss, or a descent along one path, is no pattern. Each guess
// starts small and grows only while the misses go on, and it passes by what ignore
// files set aside unless the program has gone in there.
package prefetch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandmount/sandmount/fusefs/internal/cache"
	"github.com/sandmount/sandmount/sandboxclient"
)

// Prefetcher watches one mount's misses. Its methods need the cache's lock, which
// also guards its state.
type Prefetcher struct {
	ctx     context.Context
	client  *sandboxclient.Client
	cache   *cache.Cache
	workers *sync.WaitGroup

	walk   walk
	search search
	// awaited is the bytes of small files that have been asked for, and have not come.
	awaited int64
}

// New returns a prefetcher whose work ends with ctx, and is counted in workers.
func New(ctx context.Context, client *sandboxclient.Client, c *cache.Cache, workers *sync.WaitGroup) *Prefetcher {
	return &Prefetcher{ctx: ctx, client: client, cache: c, workers: workers}
}

// lull is how long a pattern lasts without a miss.
func (p *Prefetcher) lull() time.Duration { return time.Second + 10*p.client.RoundTrip() }

// ancestry returns n and the directories above it, nearest first.
func ancestry(n *cache.Inode) []*cache.Inode {
	var line []*cache.Inode
	for ; n != nil && len(line) < cache.MaxDepth; n = n.Parent() {
		line = append(line, n)
	}
	return line
}

// common returns the nearest directory that holds both, or else a.
func common(a, b *cache.Inode) *cache.Inode {
	above := ancestry(b)
	for _, n := range ancestry(a) {
		if slices.Contains(above, n) {
			return n
		}
	}
	return a
}
