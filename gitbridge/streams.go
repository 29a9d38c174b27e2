package gitbridge

import (
	"errors"
	"io"
	"sync/atomic"
	"time"
)

// meter returns a writer that reports how much has been written to it, out of total if that is known.
func (b *Bridge) meter(label string, total int64) io.Writer {
	return &meter{bridge: b, label: label, total: total}
}

type meter struct {
	bridge      *Bridge
	label       string
	done, total int64
	shown       time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	const interval, mebibyte = 100 * time.Millisecond, 1 << 20
	if m.done += int64(len(p)); time.Since(m.shown) >= interval {
		m.shown = time.Now()
		if m.total > 0 {
			m.bridge.progress("%s: %.1f of %.1f MiB", m.label, float64(m.done)/mebibyte, float64(m.total)/mebibyte)
		} else {
			m.bridge.progress("%s: %.1f MiB", m.label, float64(m.done)/mebibyte)
		}
	}
	return len(p), nil
}

// A watchedReader remembers why a command's input failed. The command's own failure would hide that.
type watchedReader struct {
	reader io.Reader
	err    atomic.Pointer[error]
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err.Store(&err)
	}
	return n, err
}

func (w *watchedReader) failure() error {
	if err := w.err.Load(); err != nil {
		return *err
	}
	return nil
}
