package cache

import (
	"errors"
	"fmt"
	"slices"
)

// check returns what is wrong with the cache's structure. It holds whenever the
// lock is free, whatever the sandbox has said.
func (c *Cache) check() error {
	var faults []error
	require := func(holds bool, format string, args ...any) {
		if !holds {
			faults = append(faults, fmt.Errorf(format, args...))
		}
	}
	listed := map[*Inode]bool{}
	var previous *Inode
	for n := c.lru.oldest; n != nil; previous, n = n, n.newer {
		require(n.older == previous, "the LRU list is broken at %v", n.Attr.ID)
		listed[n] = true
	}
	require(c.lru.newest == previous, "the LRU list does not end at its newest")
	require(len(c.loose) == 0, "%d inodes await collection", len(c.loose))

	for id, n := range c.inodes {
		require(n.Attr.ID == id, "%v is filed under %v", n.Attr.ID, id)
	}
	for id, node := range c.nodes {
		require(node.ID == id && node.lookups > 0 && slices.Contains(node.Inode.nodes, node), "node %d is not held by the kernel, or not its inode's", id)
	}

	var used int64
	for n := range c.everyInode() {
		id := n.Attr.ID
		require(len(n.names) > 0 || n.Held() || n.Pending(), "nothing needs %v", id)
		require((n.dir != nil) == n.Attr.IsDir(), "%v has the wrong type", id)
		for _, e := range n.names {
			require(e.Inode == n && e.Dir.dir.entries[e.Name] == e, "%v has the name %q, which does not lead to it", id, e.Name)
		}
		for _, node := range n.nodes {
			require(c.nodes[node.ID] == node, "%v has the forgotten node %d", id, node.ID)
		}
		if x := n.extra; x != nil {
			used += x.weight()
			require(x.data == nil || (int64(len(x.data)) == n.Attr.Size && !n.Pending()), "%v has bytes of another version", id)
			require(x.weight() == 0 || listed[n], "the content of %v cannot be evicted", id)
		}
		if n.dir == nil {
			continue
		}
		absent := 0
		for name, e := range n.dir.entries {
			used += e.weight()
			require(e.Dir == n && e.Name == name && e.busy >= 0, "the entry %q is misplaced", name)
			require(e.Inode == nil || (!e.Unknown && slices.Contains(e.Inode.names, e)), "%q leads to a file that does not have that name", name)
			require(!c.Listed(n) || c.EntryFresh(e), "%q is not fresh, in a listing that is", name)
			if e.Inode == nil {
				absent++
			}
		}
		require(absent == n.dir.absent, "%v counts %d absent names, and has %d", id, n.dir.absent, absent)
	}
	require(used == c.used, "%d bytes are counted, and %d in use", c.used, used)
	for n := range listed {
		require(c.charged() <= c.budget || n.beingRead(), "%d bytes are past the budget of %d, yet %v stays", c.charged(), c.budget, n.Attr.ID)
	}
	return errors.Join(faults...)
}

// everyInode includes those whose identity has passed to a file of another type.
func (c *Cache) everyInode() map[*Inode]bool {
	all := map[*Inode]bool{}
	var visit func(*Inode)
	visit = func(n *Inode) {
		if all[n] {
			return
		}
		all[n] = true
		for _, e := range n.names {
			visit(e.Dir)
		}
		if n.dir != nil {
			for e := range n.Children() {
				visit(e.Inode)
			}
		}
	}
	for _, n := range c.inodes {
		visit(n)
	}
	for _, node := range c.nodes {
		visit(node.Inode)
	}
	for n := c.lru.oldest; n != nil; n = n.newer {
		visit(n)
	}
	return all
}
