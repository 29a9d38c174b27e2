package prefetch

import (
	"slices"
	"sync"
	"time"

	"github.com/sandmount/sandmount/fusefs/internal/cache"
	"github.com/sandmount/sandmount/sandboxclient"
)

// SmallFile is the size up to which a file is fetched whole.
const SmallFile = 1 << 20

const (
	// A search starts with firstCredit bytes, and each miss doubles that.
	firstCredit = 2 << 20
	// The lesser guesses take files of up to tinyFile, and tinyCredit in all.
	tinyFile   = 16 << 10
	tinyCredit = 128 << 10
	// A miss in a directory that has been listed is listedWeight times the sign of
	// a search that another is. searchWeight is how much it takes.
	listedWeight = 6
	searchWeight = 3 * listedWeight
	// fileBytes is what fetching a file costs beside its bytes.
	fileBytes = 256
)

// search is the state of fetching small files ahead.
type search struct {
	last time.Time
	// number marks the files that this search has fetched, so that none is fetched twice.
	number uint32
	// misses are the latest, and weight the evidence so far.
	misses []miss
	weight int
	// scope is the directory that is being searched, if any, and near the latest miss in it.
	scope, near *cache.Inode
	// granted is the bytes that the search has been allowed, and credit what is left of them.
	granted, credit int64
	grantedAt       time.Time
}

type miss struct {
	dir  *cache.Inode
	name string
}

// MissedFile notes that a file had to be fetched to be read.
func (p *Prefetcher) MissedFile(n *cache.Inode) {
	s, e := &p.search, n.Name()
	if e == nil || !p.cache.Live() {
		return
	}
	if time.Since(s.last) > p.lull() {
		*s = search{number: s.number + 1}
	}
	if s.last = time.Now(); n.Fetched == s.number {
		// It is on its way, or has changed since. A search that outruns its files needs more.
		if s.scope != nil && s.credit <= 0 && time.Since(s.grantedAt) > p.client.RoundTrip()/2 {
			p.extendSearch(e.Dir)
		}
		return
	}
	n.Fetched = s.number
	earlier := s.misses
	const remembered = 8
	s.misses = append(slices.Clone(earlier[max(0, len(earlier)-remembered):]), miss{e.Dir, e.Name})

	if i := slices.IndexFunc(earlier, func(m miss) bool { return m.name == e.Name && m.dir != e.Dir }); i >= 0 {
		// The program reads one name in each directory, as with .gitignore.
		p.fetchNear(e.Dir, p.widen(common(e.Dir, earlier[i].dir)), 8*tinyCredit, tinyFile, e.Name)
		return
	}
	if s.weight++; !e.Dir.ReadAt().IsZero() {
		s.weight += listedWeight - 1
	}
	if s.weight >= searchWeight {
		p.extendSearch(e.Dir)
	} else if slices.ContainsFunc(earlier, func(m miss) bool { return m.dir == e.Dir }) {
		p.fetchNear(e.Dir, nil, tinyCredit, tinyFile, "")
	}
}

// widen returns the directory that is being walked, if that holds scope.
func (p *Prefetcher) widen(scope *cache.Inode) *cache.Inode {
	if w := &p.walk; w.scope != nil && time.Since(w.last) < p.lull() && slices.Contains(ancestry(scope), w.scope) {
		return w.scope
	}
	return scope
}

func (p *Prefetcher) extendSearch(dir *cache.Inode) {
	s := &p.search
	if s.scope == nil {
		s.scope = dir
		for _, m := range s.misses[max(0, len(s.misses)-3):] {
			s.scope = common(s.scope, m.dir)
		}
	}
	s.scope, s.near = p.widen(common(s.scope, dir)), dir
	// More than a part of the cache would be evicted before its turn.
	grant := min(max(s.granted, firstCredit), p.cache.Budget()/8)
	s.granted, s.credit = s.granted+grant, min(s.credit+grant, p.cache.Budget()/8)
	s.grantedAt = time.Now()
	p.resumeSearch()
}

// resumeSearch spends the credit on what has been listed so far.
func (p *Prefetcher) resumeSearch() {
	if s := &p.search; s.scope != nil && s.credit > 0 && time.Since(s.last) < p.lull() {
		s.credit -= p.fetchNear(s.near, s.scope, s.credit, SmallFile, "")
	}
}

// fetchNear fetches files of up to largest bytes, with the given name if there is
// one, from around start, or from start alone if there is no scope. It returns
// how much of the credit it has spent.
func (p *Prefetcher) fetchNear(start, scope *cache.Inode, credit, largest int64, name string) (spent int64) {
	const batchBytes, batchFiles = 512 << 10, 128
	var batches []batch
	p.around(start, scope, func(dir *cache.Inode) bool {
		for e := range dir.Children() {
			n := e.Inode
			if spent >= credit || !n.Attr.IsRegular() || n.Attr.Size > largest || e.Aside || n.Fetched == p.search.number ||
				(name != "" && e.Name != name) || p.cache.HasData(n) {
				continue
			}
			file, found := p.cache.File(n)
			if !found {
				continue
			}
			if last := len(batches) - 1; last < 0 || batches[last].bytes >= batchBytes || len(batches[last].ops) == batchFiles {
				batches = append(batches, batch{})
			}
			b, cost := &batches[len(batches)-1], n.Attr.Size+fileBytes
			b.ops, b.bytes = append(b.ops, &sandboxclient.Read{File: file, Size: int(n.Attr.Size)}), b.bytes+cost
			n.Fetched, spent = p.search.number, spent+cost
		}
		return scope != nil && spent < credit
	})
	if len(batches) > 0 {
		p.workers.Go(func() { p.fetch(batches) })
	}
	return spent
}

type batch struct {
	ops   []sandboxclient.Op
	bytes int64
}

func (p *Prefetcher) fetch(batches []batch) {
	var running sync.WaitGroup
	for _, b := range batches {
		running.Add(1)
		p.client.Prefetch(p.ctx, b.bytes, b.ops, func(_ int, r *sandboxclient.Result) {
			p.cache.Lock()
			defer p.cache.Unlock()
			if n := p.cache.LearnResult(r); r.Err == nil && n != nil {
				p.cache.KeepData(n, r.Bytes(), r.Stamp)
			}
		}, func(error) { running.Done() })
	}
	running.Wait()
}
