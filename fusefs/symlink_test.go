package fusefs

import (
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sandmount/sandmount/fusefs/internal/cache"
	"github.com/sandmount/sandmount/sandboxclient"
)

func (r *rig) readlink(node uint64) fuse.Status {
	_, status := r.Readlink(nil, new(on(node)))
	return status
}

func TestALinkThatTheMountMadeIsExcusedOnlyWithItsTarget(t *testing.T) {
	r := newRig(t, "", sandboxclient.Options{})
	var out fuse.EntryOut
	r.want("symlink", r.Symlink(nil, new(on(cache.RootNode)), "/made", "link", &out), fuse.OK)
	r.Forget(out.NodeId, 1)
	out.NodeId = r.walk("link")
	r.want("unlink", r.Unlink(nil, new(on(cache.RootNode)), "link"), fuse.OK)
	r.want("readlink as made", r.readlink(out.NodeId), fuse.OK)

	r.cache.Lock()
	lie := r.cache.Node(out.NodeId).Inode.Attr
	lie.Target = "/elsewhere"
	r.cache.Learn(&lie, 1<<63)
	r.cache.Unlock()
	if target, _ := r.Readlink(nil, new(on(out.NodeId))); string(target) == lie.Target {
		t.Errorf("the server has made the link lead to %s", target)
	}
}

func TestALinkIsNotMovedUpUnnoticed(t *testing.T) {
	r := newRig(t, "mkdir d; ln -s ../x d/link", sandboxclient.Options{})
	dir, link := r.walk("d"), r.walk("d/link")
	// So many names that lead nowhere make the cache drop them all.
	r.onS("mv d/link d/away")
	for i := range 600 {
		r.want("lookup", r.Lookup(nil, new(on(dir)), strings.Repeat("x", 1+i%200)+string(rune('a'+i/200)), new(fuse.EntryOut)), fuse.OK)
	}
	r.onS("mv d/away d/link")

	// The kernel has not had its notice, and moves the node that it holds.
	rename := func() fuse.Status {
		return r.Rename(nil, &fuse.RenameIn{InHeader: on(dir), Newdir: cache.RootNode}, "link", "link")
	}
	status := rename()
	if status == fuse.Status(unix.ESTALE) {
		link, status = r.walk("d/link"), rename()
	}
	r.want("rename", status, fuse.OK)
	r.want("readlink", r.readlink(link), fuse.EACCES)
}

func TestARewrittenLinkCanBeTooLong(t *testing.T) {
	r := newRig(t, "ln -s /workspace"+strings.Repeat("/x", 2000)+" link", sandboxclient.Options{})
	r.want("readlink", r.readlink(r.walk("link")), fuse.OK)
	r.dir = strings.Repeat("/mnt", 30)
	r.want("readlink under a longer mount point", r.readlink(r.walk("link")), fuse.Status(unix.ENAMETOOLONG))
}
