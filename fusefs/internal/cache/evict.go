package cache

import "time"

// entryWeight is about what an entry and its inode take, with their share of the maps.
const entryWeight = 448

func (e *Entry) weight() int64 {
	if e.Inode == nil {
		return entryWeight + int64(len(e.Name))
	}
	return entryWeight + int64(len(e.Name)+len(e.Inode.Attr.Target))
}

func (x *extra) weight() int64 {
	if x.data == nil && x.xattrs == nil {
		return 0
	}
	weight := 192 + cap(x.data)
	for _, xattr := range x.xattrs {
		weight += 64 + len(xattr.Name) + len(xattr.Value)
	}
	return int64(weight)
}

// charged leaves out what the kernel holds, which cannot be evicted.
func (c *Cache) charged() int64 { return max(c.used-entryWeight*int64(len(c.nodes)), 0) }

// lruList links the directories that have entries, and the files that have content.
type lruList struct{ oldest, newest *Inode }

func (l *lruList) holds(n *Inode) bool { return n.newer != nil || l.newest == n }

func (l *lruList) remove(n *Inode) {
	if !l.holds(n) {
		return
	}
	if n.older != nil {
		n.older.newer = n.newer
	} else {
		l.oldest = n.newer
	}
	if n.newer != nil {
		n.newer.older = n.older
	} else {
		l.newest = n.older
	}
	n.older, n.newer = nil, nil
}

func (l *lruList) touch(n *Inode) {
	if l.newest == n {
		return
	}
	l.remove(n)
	if n.older = l.newest; l.newest != nil {
		l.newest.newer = n
	} else {
		l.oldest = n
	}
	l.newest = n
}

// offer makes the directories that hold n candidates for eviction again.
func (c *Cache) offer(n *Inode) {
	for _, e := range n.names {
		if !c.lru.holds(e.Dir) {
			c.lru.touch(e.Dir)
		}
	}
}

func (c *Cache) evict() {
	var spared *Inode
	for c.charged() > c.budget && c.lru.oldest != nil && c.lru.oldest != spared {
		n := c.lru.oldest
		if n.beingRead() {
			if c.lru.touch(n); spared == nil {
				spared = n
			}
			continue
		}
		c.lru.remove(n)
		c.dropContent(n)
		if n.dir != nil {
			circle := n.Depth() == MaxDepth
			c.prune(n, func(e *Entry) bool { return e.Inode == nil || e.Inode.evictable(circle) })
			if n.Known() == 0 {
				c.offer(n)
			}
		}
		c.collect()
	}
}

// evictable reports whether a name of n's may go. A directory goes after its
// children, but in a circle each would wait for the next. Where a circle hangs
// from the tree, a directory has two names.
func (n *Inode) evictable(inCircle bool) bool {
	return !n.Held() && !n.Pending() && (n.dir == nil || n.Known() == 0 || inCircle || len(n.names) > 1)
}

// beingRead reports whether n is a directory that, if evicted, would be fetched
// again for each page of a listing.
func (n *Inode) beingRead() bool { return n.dir != nil && time.Since(n.dir.readAt) < time.Second }

// crowded reports whether names that lead nowhere have piled up.
func (d *directory) crowded() bool { return d.absent > 512+(len(d.entries)-d.absent)/2 }

// prune drops the entries of a directory that can be spared.
func (c *Cache) prune(dir *Inode, spare func(*Entry) bool) {
	d := dir.dir
	kept := map[string]*Entry{}
	for name, e := range d.entries {
		if e.busy > 0 || !spare(e) {
			kept[name] = e
			continue
		}
		if e.Inode != nil || e.Unknown {
			// The name could now go unnoticed, and stay in the kernel's listing.
			c.outdateListing(dir)
			d.pruned, d.listed = max(d.pruned, d.listed), 0
		}
		d.pruned = max(d.pruned, e.stamp)
		c.uncache(e)
		c.point(e, nil)
		c.used -= e.weight()
		d.absent--
	}
	d.entries, d.order = kept, nil
}

// collect forgets the inodes that have neither a name nor a node.
func (c *Cache) collect() {
	for len(c.loose) > 0 {
		last := len(c.loose) - 1
		n := c.loose[last]
		c.loose[last], c.loose = nil, c.loose[:last]
		if len(n.names) > 0 || n.Held() || n.Pending() {
			if n.dir != nil && n.dir.crowded() {
				c.prune(n, func(e *Entry) bool { return e.Inode == nil })
			}
			continue
		}
		c.dropContent(n)
		c.lru.remove(n)
		if n.dir != nil && n.Known() > 0 {
			c.prune(n, func(*Entry) bool { return true })
		}
		if c.inodes[n.Attr.ID] == n {
			c.forgotten = max(c.forgotten, n.changed)
			if delete(c.inodes, n.Attr.ID); n.dir != nil {
				c.strange.note(n.Attr.ID, max(n.stamp, n.dir.floor, n.dir.pruned))
			}
		}
	}
}
