package sandboxclient

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandmount/sandmount/internal/harness"
	"github.com/sandmount/sandmount/internal/wire"
)

const asked = 64

var questions = []Op{
	&Stat{}, &Lookup{}, &List{}, &Walk{}, &Open{Prefix: asked}, &Read{Size: asked}, &Seek{}, &Xattrs{}, &StatFS{},
	&Create{}, &Rename{}, &Write{}, &Copy{Size: asked}, &Lock{}, &TestLock{}, &wire.Tool{},
}

// FuzzReply reads any bytes as the reply to an operation, as changes and as a
// command's output. Whatever reaches a caller must be safe to use.
func FuzzReply(f *testing.F) {
	dir, file := Attr{ID: ID{Ino: 1}, Mode: syscall.S_IFDIR}, Attr{ID: ID{Ino: 2}, Mode: syscall.S_IFREG, Size: 9}
	link := Attr{ID: ID{Ino: 3}, Mode: syscall.S_IFLNK, Target: "f"}
	for _, messages := range [][]wire.Message{
		{&Result{Attr: &file, Size: 9, Offset: 2, Held: true}},
		{&Result{Attr: &file, Xattrs: []Xattr{{Name: "user.x", Value: []byte("v")}}}},
		{&Result{Space: &wire.Space{}, Conflict: &Range{End: 1}, Tenure: 1, Through: 1}},
		{&Result{Err: &Error{Code: ErrNotFound, Message: "gone", Errno: syscall.ENOENT}}},
		{&Error{Code: ErrBusy}},
		{
			&Listing{Dir: dir, Entries: []Entry{{Name: "f", Attr: &file}}, Complete: true, Continued: true},
			&Listing{Dir: dir, Entries: []Entry{{Name: "l", Attr: &link}}, Complete: true}, &Result{},
		},
		{&Changes{Stamp: 1, List: []Change{{Event: Moved, Name: "f", Attr: &file, From: &wire.Place{Name: "e"}}, {Event: Self, Attr: &dir}}}},
		{&wire.ProcessReply{Stderr: true}, &wire.ProcessReply{Exit: &wire.ProcessExit{Code: 1}}},
	} {
		for _, payload := range [][]byte{nil, []byte("data")} {
			var b wire.Buffer
			b.AddHeartbeat()
			for _, m := range messages {
				harness.Check(f, b.Add(m, payload))
			}
			var plain, squeezed bytes.Buffer
			compressor, err := wire.Compress(&squeezed)
			harness.Check(f, err)
			harness.Check(f, errors.Join(b.Drain(io.MultiWriter(&plain, compressor)), compressor.Close()))
			f.Add(plain.Bytes(), false)
			f.Add(squeezed.Bytes(), true)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, compressed bool) {
		if compressed {
			stream, err := wire.Decompress(struct{ io.Reader }{bytes.NewReader(data)})
			harness.Check(t, err)
			// What comes before an error is read as a reply that broke off.
			data, _ = io.ReadAll(io.LimitReader(stream, 1<<16))
			harness.Check(t, stream.Close())
		}
		s := &session{number: 1}
		reply := func() *wire.Reader { return wire.NewReader(bytes.NewReader(data)) }
		for _, op := range questions {
			_ = readResults(s, reply(), []Op{op}, receiver{result: func(_ int, r *Result) { checkResult(t, op, r) }})
		}

		w := &watcher{follow: true, deliver: func(run *Changes) {
			for _, change := range run.List {
				if change.Event < Self || change.Name != "" {
					checkFile(t, change.Name, change.Attr)
				}
			}
		}}
		if w.read(s, reply()) == nil {
			t.Error("a stream of changes ended without an error")
		}

		p := &Process{started: make(chan struct{})}
		p.changed = sync.NewCond(&p.mu)
		if p.receive(s, reply(), false) == nil && (p.exit == nil || p.exit.Code < 0 || p.exit.Code > 255) {
			t.Errorf("a command ended with %+v", p.exit)
		}
	})
}

func checkResult(t *testing.T, op Op, r *Result) {
	for _, listing := range r.Listings {
		for _, entry := range listing.Entries {
			checkFile(t, entry.Name, entry.Attr)
		}
	}
	checkFile(t, "result", r.Attr)
	if r.Err != nil {
		if errno := Errno(r.Err); errno == 0 || errno > 133 || strings.ContainsAny(r.Err.Error(), "\x1b\n") {
			t.Errorf("a failure is %q, with errno %d", r.Err, errno)
		}
		return
	}
	switch op.(type) {
	case *Open, *Read:
		if data := r.Bytes(); len(data) > asked || int64(len(data)) != r.Size || r.Attr == nil {
			t.Errorf("%T gave %+v", op, r)
		}
	}
}

func checkFile(t *testing.T, name string, attr *Attr) {
	if name == "" || name == "." || name == ".." || len(name) > 255 || strings.ContainsAny(name, "/\x00") ||
		attr != nil && (attr.Size < 0 || attr.Type() == 0 || strings.Contains(attr.Target, "\x00")) {
		t.Errorf("a caller was given %q, %+v", name, attr)
	}
}
