package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sync/errgroup"

	"github.com/sandmount/sandmount/fusefs/internal/cache"
)

// notify tells the kernel what to drop, and then passes the events on, so that a
// watcher finds what it is told of.
func (fs *filesystem) notify() {
	fs.cache.Lock()
	notices, events := fs.cache.TakeNotices()
	fs.cache.Unlock()

	// A notice about names or pages waits for the requests that hold them, each of
	// which may take a round trip.
	var blocking errgroup.Group
	blocking.SetLimit(16)
	for _, notice := range notices {
		if !notice.Pages && len(notice.Names) == 0 && fs.dropAttrs(notice) {
			continue
		}
		blocking.Go(func() error {
			fs.deliver(notice)
			return nil
		})
	}
	_ = blocking.Wait()
	fs.enqueueEvents(events)
}

// dropAttrs reports whether the kernel knew all the nodes.
func (fs *filesystem) dropAttrs(notice *cache.Notice) bool {
	known := true
	for _, node := range notice.Nodes {
		known = fs.kernel.InodeNotify(node.ID, -1, 0) != fuse.ENOENT && known
	}
	return known
}

// deliver ignores most failures: they say that the kernel has nothing to drop.
func (fs *filesystem) deliver(notice *cache.Notice) {
	offset := int64(-1)
	if notice.Pages {
		offset = 0
	}
	for _, node := range notice.Nodes {
		if fs.kernel.InodeNotify(node.ID, -1, 0) == fuse.ENOENT {
			// The reply that introduces the node may be on its way, with the old attributes.
			fs.awaitRequestsIn(node.Parent)
		}
		for _, name := range notice.Names {
			fs.kernel.EntryNotify(node.ID, name)
		}
		if notice.IsDir && notice.Pages && len(notice.Names) == 0 {
			// So may the first page of a listing, which would be cached after the notice.
			fs.awaitRequestsIn(node.ID)
		}
		fs.kernel.InodeNotify(node.ID, offset, 0)
	}
}

// awaitRequestsIn returns once the kernel has taken in the lookups and listings
// that are under way in a directory. They hold its lock, which a notice about any
// name must take.
func (fs *filesystem) awaitRequestsIn(dir uint64) {
	if dir != 0 {
		fs.kernel.EntryNotify(dir, ".")
	}
}

// dropAttrsNow is for a link count that the mount itself has changed. The kernel
// adjusts that of the node it used, but a symbolic link has a node for each name.
// A notice about attributes alone never blocks.
func (fs *filesystem) dropAttrsNow(n *cache.Inode) {
	for _, node := range n.Nodes() {
		fs.kernel.InodeNotify(node.ID, -1, 0)
	}
}
