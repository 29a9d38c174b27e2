package fusefs

import (
	"errors"
	"math"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sandmount/sandmount/sandboxclient"
)

// lockSlice is how long the server tries for a lock before the wait looks
// whether it has been interrupted.
const lockSlice = 200 * time.Millisecond

type lockKey struct {
	owner uint64
	flock bool
}

// heldLocks is what one owner holds on one file. The server decides who gets a
// lock; this only tells when a close has something to release, and which handles
// a lost tenure concerns.
type heldLocks struct {
	ranges []sandboxclient.Range
	via    map[*handle]bool
}

var everything = sandboxclient.Range{Type: sandboxclient.Unlocked, End: math.MaxInt64}

// with returns the ranges that are held once r has been applied.
func (l *heldLocks) with(r sandboxclient.Range) []sandboxclient.Range {
	var after []sandboxclient.Range
	if r.Type != sandboxclient.Unlocked {
		after = append(after, r)
	}
	for _, held := range l.ranges {
		if held.Start < r.Start {
			after = append(after, sandboxclient.Range{Type: held.Type, Start: held.Start, End: min(held.End, r.Start-1)})
		}
		if held.End > r.End {
			after = append(after, sandboxclient.Range{Type: held.Type, Start: max(held.Start, r.End+1), End: held.End})
		}
	}
	return after
}

func (l *heldLocks) exclusive() bool {
	for _, held := range l.ranges {
		if held.Type == unix.F_WRLCK {
			return true
		}
	}
	return false
}

func rangeOf(lk *fuse.FileLock) sandboxclient.Range {
	return sandboxclient.Range{Type: sandboxclient.LockType(lk.Typ), Start: int64(lk.Start), End: int64(min(lk.End, math.MaxInt64))}
}

func (fs *filesystem) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	op := &sandboxclient.TestLock{Owner: in.Owner, Range: rangeOf(&in.Lk)}
	return fs.status("getlk", fs.performOn(fs.life, fs.handle(in.Fh), &op.File, op, func(r *sandboxclient.Result) {
		// The holder has no process id on this machine.
		if out.Lk = (fuse.FileLock{Typ: unix.F_UNLCK}); r.Conflict != nil {
			out.Lk = fuse.FileLock{Typ: uint32(r.Conflict.Type), Start: uint64(r.Conflict.Start), End: uint64(r.Conflict.End)}
		}
	}))
}

func (fs *filesystem) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	h := fs.handle(in.Fh)
	fs.cache.Lock()
	releases := h.releases
	fs.cache.Unlock()
	err := fs.setLock(h, in, 0)
	fs.cache.Lock()
	// The kernel does not wait for a release, so this may have overtaken the end of the holder.
	overtook := errors.Is(err, sandboxclient.ErrLocked) && h.releases != releases
	fs.cache.Unlock()
	if overtook {
		err = fs.setLock(h, in, 0)
	}
	return fs.status("setlk", err)
}

func (fs *filesystem) SetLkw(interrupted <-chan struct{}, in *fuse.LkIn) fuse.Status {
	h, wait, pause := fs.handle(in.Fh), lockSlice, time.Duration(0)
	if fs.client.Traits().Polled {
		// A request that waited there would keep the holder's requests out.
		wait, pause = 0, lockSlice
	}
	for {
		if err := fs.setLock(h, in, wait); !errors.Is(err, sandboxclient.ErrLocked) {
			return fs.status("setlkw", err)
		}
		select {
		case <-interrupted:
			return fuse.EINTR
		case <-time.After(pause):
		}
	}
}

func (fs *filesystem) setLock(h *handle, in *fuse.LkIn, wait time.Duration) error {
	key, r := lockKey{in.Owner, in.LkFlags&fuse.FUSE_LK_FLOCK != 0}, rangeOf(&in.Lk)
	if r.Type == sandboxclient.Unlocked {
		if err := fs.writeBack(h, key); err != nil {
			return err
		}
		return fs.unlock(h, key, r)
	}
	op := &sandboxclient.Lock{Owner: key.owner, Flock: key.flock, Range: r, Wait: wait}
	var through uint64
	err := fs.performOn(fs.life, h, &op.File, op, func(granted *sandboxclient.Result) {
		held := h.locks[key]
		if held == nil {
			if held = (&heldLocks{via: map[*handle]bool{}}); h.locks == nil {
				h.locks = map[lockKey]*heldLocks{}
			}
			h.locks[key] = held
		}
		held.ranges, held.via[h], h.tenure, through = held.with(r), true, granted.Tenure, granted.Through
	})
	if errors.Is(err, sandboxclient.ErrUnanswered) {
		// It may have been granted. The handle fails, and its release unlocks.
		fs.cache.Lock()
		if h.fail(err); h.locks[key] == nil {
			if h.locks == nil {
				h.locks = map[lockKey]*heldLocks{}
			}
			h.locks[key] = &heldLocks{via: map[*handle]bool{h: true}}
		}
		fs.cache.Unlock()
	}
	if err != nil {
		return err
	}
	return fs.show(fs.life, through)
}

// writeBack sends what has been stored through mmap under an exclusive lock.
// Plain writes are in the queue already, ahead of the unlock.
func (fs *filesystem) writeBack(h *handle, key lockKey) error {
	fs.cache.Lock()
	dirty := h.locks[key] != nil && h.locks[key].exclusive() && h.mayBeMapped()
	if dirty {
		fs.cache.DropPages(h.inode)
	}
	fs.cache.Unlock()
	if !dirty {
		return nil
	}
	return fs.notices.finish(fs.life)
}

// unlock works on a handle that has failed, too.
func (fs *filesystem) unlock(h *handle, key lockKey, r sandboxclient.Range) error {
	fs.cache.Lock()
	held := h.locks[key]
	if held == nil {
		fs.cache.Unlock()
		return nil
	}
	op := &sandboxclient.Lock{Owner: key.owner, Flock: key.flock, Range: r}
	var failure error
	op.File, failure = fs.fileOfHandle(h)
	op.Tenure = 0
	if held.ranges = held.with(r); len(held.ranges) == 0 {
		// The server can then close the owner's descriptor.
		op.Range = everything
		fs.forgetLocks(h.openFile, key)
	}
	fs.cache.Unlock()
	results, err := fs.client.Do(fs.life, op)
	if err != nil {
		go fs.unlockLater(op)
		return err
	}
	return errors.Join(failure, results[0].Failure())
}

// unlockLater repeats an unlock that did not get through. If the tenure outlasts
// the outage, nothing else would end the lock.
func (fs *filesystem) unlockLater(op *sandboxclient.Lock) {
	for tenure := fs.client.Tenure(); tenure == fs.client.Tenure(); {
		select {
		case <-time.After(lockSlice):
		case <-fs.life.Done():
			return
		}
		if _, err := fs.client.Do(fs.life, op); err == nil {
			return
		}
	}
}

func (fs *filesystem) forgetLocks(f *openFile, key lockKey) {
	gone := f.locks[key]
	delete(f.locks, key)
	f.releases++
	for h := range gone.via {
		// A loss that has happened already still counts.
		_ = fs.failure(h)
		holds := false
		for _, held := range f.locks {
			holds = holds || held.via[h]
		}
		if !holds {
			h.tenure = 0
		}
	}
}

// unlockAll ends the locks on h's file of the owners that match.
func (fs *filesystem) unlockAll(h *handle, match func(lockKey, *heldLocks) bool) (err error) {
	var keys []lockKey
	fs.cache.Lock()
	for key, held := range h.locks {
		if match(key, held) {
			keys = append(keys, key)
		}
	}
	fs.cache.Unlock()
	for _, key := range keys {
		err = errors.Join(err, fs.unlock(h, key, everything))
	}
	return err
}
