// Package logfile is a log that never outgrows a bound, and keeps its newest lines.
package logfile

import (
	"errors"
	"os"
	"sync"
)

// A File is written at its path until it is full, and then moves to that path
// plus ".1", in place of the one before. It is safe for concurrent use.
type File struct {
	path  string
	limit int64

	mu   sync.Mutex
	file *os.File // nil until the first write, and after a failure to open
	size int64
}

// New returns the log at path. Each of its two files holds at most limit bytes.
func New(path string, limit int64) *File { return &File{path: path, limit: limit} }

// Write appends p, which is never split between the files.
func (f *File) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	kept := p[:min(int64(len(p)), f.limit)]
	if err := f.open(); err != nil {
		return 0, err
	}
	if f.size+int64(len(kept)) > f.limit {
		if err := errors.Join(f.close(), os.Rename(f.path, f.path+".1")); err != nil {
			return 0, err
		}
		if err := f.open(); err != nil {
			return 0, err
		}
	}
	n, err := f.file.Write(kept)
	f.size += int64(n)
	if err != nil {
		return n, err
	}
	return len(p), nil
}

// Close closes the file. A later write opens it again.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.close()
}

func (f *File) open() error {
	if f.file != nil {
		return nil
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	f.file, f.size = file, info.Size()
	return nil
}

func (f *File) close() error {
	if f.file == nil {
		return nil
	}
	defer func() { f.file = nil }()
	return f.file.Close()
}
