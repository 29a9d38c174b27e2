package fusefs

import (
	"context"
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sandmount/sandmount/fusefs/internal/cache"
	"github.com/sandmount/sandmount/sandboxclient"
)

// pollNameless is how long the attributes of an open file with no known name are
// believed. No watch covers such a file.
const pollNameless = time.Second

func (fs *filesystem) fillAttr(out *fuse.Attr, n *cache.Inode) {
	a, sandbox := n.Shown(), fs.client.Info()
	*out = fuse.Attr{
		Ino: inodeNumber(a.ID), Size: uint64(a.Size), Blocks: uint64(a.Blocks), Mode: a.Mode, Nlink: a.Nlink, Rdev: a.Rdev, Blksize: 128 << 10,
		Owner: fuse.Owner{Uid: swap(a.UID, sandbox.UID, fs.local.UID), Gid: swap(a.GID, sandbox.GID, fs.local.GID)},
	}
	out.Atime, out.Atimensec = splitTime(a.Atime)
	out.Mtime, out.Mtimensec = splitTime(a.Mtime)
	out.Ctime, out.Ctimensec = splitTime(a.Ctime)
	if a.IsSymlink() && !fs.opts.RawSymlinks {
		out.Size = uint64(len(fs.rewrite(a.Target)))
	}
}

// inodeNumber is the sandbox's own on its root's device. Other devices are spread
// over the upper bits, to keep their numbers apart.
func inodeNumber(id sandboxclient.ID) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	return id.Ino ^ (id.Dev*goldenRatio)>>1&^(1<<32-1)
}

func swap(id, from, to uint32) uint32 {
	if id == from {
		return to
	}
	return id
}

func splitTime(nanoseconds int64) (sec uint64, nsec uint32) {
	t := time.Unix(0, nanoseconds)
	return uint64(t.Unix()), uint32(t.Nanosecond())
}

// attrTimeout returns how long the kernel may keep n's attributes, or zero if it
// should not have them from the cache at all.
func (fs *filesystem) attrTimeout(n *cache.Inode) time.Duration {
	if n.Pending() {
		return 0
	}
	if fs.cache.Fresh(n) {
		return forever
	}
	if f := fs.open[n]; f != nil && n.Name() == nil && fs.cache.Live() {
		return max(pollNameless-time.Since(f.checked), 0)
	}
	return 0
}

func (fs *filesystem) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	fs.cache.Lock()
	n := fs.cache.Node(in.NodeId).Inode
	answer := func() error {
		fs.fillAttr(&out.Attr, n)
		out.SetTimeout(fs.attrTimeout(n))
		return nil
	}
	// Only the server knows where an append has landed.
	guessed := n.Pending() && fs.cache.Live() && !fs.open[n].appends()
	if guessed || fs.attrTimeout(n) > 0 || (fs.relay.is(&in.Caller) && in.NodeId != cache.RootNode) {
		defer fs.cache.Unlock()
		return fs.status("getattr", answer())
	}
	fs.cache.Unlock()

	ctx, done := fs.untilKilled(cancel, &in.Caller)
	defer done()
	if err := fs.refresh(ctx, n); err != nil {
		return fs.status("getattr", err)
	}
	return fs.status("getattr", fs.locked(answer))
}

var errNothingToAsk = errors.New("nothing to ask")

// refresh fetches n's attributes. A file that cannot be found keeps its last: the
// kernel has only just been told its name, or holds it open, and an error would
// make a name that is being replaced look stale.
func (fs *filesystem) refresh(ctx context.Context, n *cache.Inode) error {
	if err := fs.settle(ctx, n); err != nil {
		return err
	}
	err := fs.attempt(ctx, exchange{
		ask: func() (ops []sandboxclient.Op, _ error) {
			if fs.attrTimeout(n) > 0 {
				return nil, errNothingToAsk
			}
			if file, _ := fs.fileOf(n); file.Handle != 0 {
				ops, fs.open[n].checked = append(ops, &sandboxclient.Stat{File: file}), time.Now()
			}
			// Asking by name also has the server watch the name.
			if e := n.Name(); e != nil {
				if dir, found := fs.cache.File(e.Dir); found {
					ops = append(ops, &sandboxclient.Lookup{File: dir, Name: e.Name})
				}
			} else if root, found := fs.cache.File(n); found {
				ops = append(ops, &sandboxclient.Lookup{File: root, Siblings: fs.siblings(n)})
			}
			if len(ops) == 0 {
				return nil, errNothingToAsk
			}
			return ops, nil
		},
		use: func(*sandboxclient.Result, *cache.Inode) error { return nil },
	})
	if errors.Is(err, errNothingToAsk) {
		return nil
	}
	return err
}

func (fs *filesystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := fs.node(in.NodeId).Inode
	if !fs.relay.is(&in.Caller) {
		if err := fs.setAttr(n, in); err != nil {
			return fs.status("setattr", err)
		}
	}
	// The kernel takes this reply even if a notice has overtaken it, so it has no timeout.
	fs.cache.Lock()
	defer fs.cache.Unlock()
	fs.fillAttr(&out.Attr, n)
	return fuse.OK
}

func (fs *filesystem) setAttr(n *cache.Inode, in *fuse.SetAttrIn) error {
	if fs.opts.ReadOnly {
		return unix.EROFS
	}
	op := fs.attrChanges(in)
	fs.cache.Lock()
	h := fs.handles[in.Fh]
	if in.Valid&fuse.FATTR_FH == 0 || h == nil || h.remote == 0 {
		h = fs.open[n].writer()
	}
	deferrable := h != nil && h.err == nil && !fs.opts.NoCache && fs.boundToWork(n.Shown(), op)
	fs.cache.Unlock()
	if deferrable {
		return fs.deferChange(h, &op.File, op, func(a *sandboxclient.Attr, now int64) { guessAttr(a, op, now) })
	}
	return fs.perform(fs.life, exchange{ask: func() (_ []sandboxclient.Op, err error) {
		if h != nil && in.Valid&fuse.FATTR_FH != 0 {
			op.File, err = fs.fileOfHandle(h)
		} else {
			op.File, err = fs.fileOf(n)
		}
		return one(op, err)
	}})
}

func (fs *filesystem) attrChanges(in *fuse.SetAttrIn) *sandboxclient.SetAttr {
	op, sandbox := new(sandboxclient.SetAttr), fs.client.Info()
	if mode, ok := in.GetMode(); ok {
		op.Mode = &mode
	}
	if uid, ok := in.GetUID(); ok {
		op.UID = new(swap(uid, fs.local.UID, sandbox.UID))
	}
	if gid, ok := in.GetGID(); ok {
		op.GID = new(swap(gid, fs.local.GID, sandbox.GID))
	}
	if size, ok := in.GetSize(); ok {
		op.Size = new(int64(size))
	}
	if in.Valid&fuse.FATTR_ATIME != 0 {
		op.Atime = joinTime(in.Atime, in.Atimensec, in.Valid&fuse.FATTR_ATIME_NOW != 0)
	}
	if in.Valid&fuse.FATTR_MTIME != 0 {
		op.Mtime = joinTime(in.Mtime, in.Mtimensec, in.Valid&fuse.FATTR_MTIME_NOW != 0)
	}
	if op.Size != nil && op.Mtime != nil && *op.Mtime == sandboxclient.Now {
		// Truncating sets the time, and needs no right to set it.
		op.Mtime = nil
	}
	return op
}

func joinTime(sec uint64, nsec uint32, now bool) *int64 {
	if now {
		return new(int64(sandboxclient.Now))
	}
	const limit = 1<<63/1_000_000_000 - 1
	return new(min(max(int64(sec), -limit), limit)*1e9 + int64(nsec))
}

// boundToWork reports whether only a fault could make the sandbox refuse op. A
// refusal that the caller may be ready for must not be put off until close.
func (fs *filesystem) boundToWork(a *sandboxclient.Attr, op *sandboxclient.SetAttr) bool {
	const anyFilesystemAllows = 1 << 31
	if op.Size != nil && *op.Size >= anyFilesystemAllows {
		return false
	}
	sandbox := fs.client.Info()
	keepsOwner := (op.UID == nil || *op.UID == a.UID) && (op.GID == nil || *op.GID == a.GID)
	return sandbox.Privileged || (a.UID == sandbox.UID && keepsOwner)
}

func guessAttr(a *sandboxclient.Attr, op *sandboxclient.SetAttr, now int64) {
	if op.Mode != nil {
		a.Mode = a.Type() | *op.Mode
	}
	if op.UID != nil {
		a.UID = *op.UID
	}
	if op.GID != nil {
		a.GID = *op.GID
	}
	if op.Size != nil {
		a.Size, a.Mtime = *op.Size, now
	}
	for field, t := range map[*int64]*int64{&a.Atime: op.Atime, &a.Mtime: op.Mtime} {
		if t != nil {
			if *field = *t; *t == sandboxclient.Now {
				*field = now
			}
		}
	}
}

func (fs *filesystem) StatFs(cancel <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	ctx, done := fs.untilKilled(cancel, &in.Caller)
	defer done()
	results, err := fs.client.Do(ctx, &sandboxclient.StatFS{})
	if err == nil {
		err = results[0].Failure()
	}
	if err == nil {
		s := results[0].Space
		*out = fuse.StatfsOut{
			Blocks: s.Blocks, Bfree: s.Free, Bavail: s.Available, Files: s.Files, Ffree: s.FreeFiles,
			Bsize: s.BlockSize, Frsize: s.BlockSize, NameLen: unix.NAME_MAX,
		}
	}
	return fs.status("statfs", err)
}
