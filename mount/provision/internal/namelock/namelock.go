// Package namelock locks names against other goroutines and processes of one machine. Each name is
// one byte of a single empty file, so no lock leaves anything to clean up, and a lock ends with its
// process.
package namelock

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Number turns a name into a number that is fit for a file offset, and for a database's lock.
func Number(name string) int64 {
	sum := sha256.Sum256([]byte(name))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 2)
}

// Lock waits for a name in the file at path.
func Lock(path, name string) (unlock func(), err error) { return lock(path, name, unix.F_OFD_SETLKW) }

// Try is like Lock, but fails with EAGAIN if the name is taken.
func Try(path, name string) (unlock func(), err error) { return lock(path, name, unix.F_OFD_SETLK) }

func lock(path, name string, command int) (unlock func(), err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.FcntlFlock(f.Fd(), command, &unix.Flock_t{Type: unix.F_WRLCK, Start: Number(name), Len: 1})
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return func() {
		// Closing is not enough while a child that another goroutine forked has yet to exec.
		_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
		f.Close()
	}, nil
}
