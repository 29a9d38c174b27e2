package fusefs

import (
	"maps"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sandmount/sandmount/fusefs/internal/cache"
)

// LinkVerdict is what a mount that contains symbolic links does with one.
type LinkVerdict string

// The verdicts.
const (
	// LinkKept is read as it is.
	LinkKept LinkVerdict = "kept"
	// LinkRewritten leads into /workspace, and is read as leading into the mount.
	LinkRewritten LinkVerdict = "rewritten"
	// LinkRefused could lead out of the mount, and gives EACCES.
	LinkRefused LinkVerdict = "refused"
)

const workspace = "/workspace"

// JudgeLink returns the verdict on a link with the given path in the workspace.
// A target must be plain names, after /workspace or after at most as many ".." as
// the link's directory is deep. A ".." after a name could climb from wherever
// that name, as another link, had led.
func JudgeLink(path, target string) LinkVerdict {
	return judge(strings.Count(strings.Trim(path, "/"), "/"), target)
}

func judge(depth int, target string) LinkVerdict {
	verdict := LinkKept
	if inside, ok := cutWorkspace(target); ok {
		verdict, depth, target = LinkRewritten, 0, inside
	} else if strings.HasPrefix(target, "/") {
		return LinkRefused
	}
	for name := range strings.SplitSeq(target, "/") {
		switch name {
		case "", ".":
		case "..":
			if depth--; depth < 0 {
				return LinkRefused
			}
		default:
			depth = 0
		}
	}
	return verdict
}

func cutWorkspace(target string) (inside string, ok bool) {
	inside, ok = strings.CutPrefix(target, workspace)
	return inside, ok && (inside == "" || inside[0] == '/')
}

// rewrite returns the target as it is read, if it may be.
func (fs *filesystem) rewrite(target string) string {
	if judge(0, target) != LinkRewritten {
		return target
	}
	inside, _ := cutWorkspace(target)
	return fs.dir + inside
}

func (fs *filesystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	fs.cache.Lock()
	defer fs.cache.Unlock()
	// A link's text never changes, so there is nothing to ask.
	node := fs.cache.Node(in.NodeId)
	target := node.Inode.Attr.Target
	// Records of different ages can form a circle, which is no real depth.
	depth := node.Depth() % cache.MaxDepth
	switch {
	case fs.opts.RawSymlinks:
	case judge(depth-1, target) != LinkRefused:
		if target = fs.rewrite(target); len(target) >= unix.PathMax {
			return nil, fuse.Status(unix.ENAMETOOLONG)
		}
	case fs.ownLinks[pathOf(node.Parent, node.Name)] == target:
	case node.Made == target && node.Inode.Name() == nil:
		// It has been removed since the caller found it.
	default:
		return nil, fuse.EACCES
	}
	return []byte(target), fuse.OK
}

// ownLinks holds, by path, the targets of the links that were made through this
// mount and that could be refused. Their maker knows where they lead.
type ownLinks map[string]string

func pathOf(parent *cache.Node, name string) string {
	return strings.Join(append(parent.Path(), name), "/")
}

// set notes what has been made at a path. Only a link has a target.
func (own ownLinks) set(path, target string) {
	if judge(0, target) == LinkRefused {
		own[path] = target
	} else {
		delete(own, path)
	}
}

// rename follows a rename through the mount.
func (own ownLinks) rename(from, to string, moved *cache.Inode, exchange bool) {
	if !exchange && moved != nil && !moved.Attr.IsDir() {
		own.set(to, own[from])
		delete(own, from)
		return
	}
	renamed := ownLinks{}
	for path, target := range own {
		if rest, ok := strings.CutPrefix(path+"/", from+"/"); ok {
			renamed[strings.TrimSuffix(to+"/"+rest, "/")] = target
			delete(own, path)
		} else if rest, ok := strings.CutPrefix(path+"/", to+"/"); ok && exchange {
			renamed[strings.TrimSuffix(from+"/"+rest, "/")] = target
			delete(own, path)
		}
	}
	maps.Copy(own, renamed)
}
