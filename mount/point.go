package mount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sandmount/sandmount/mount/internal/logfile"
	"github.com/sandmount/sandmount/mount/internal/mounttable"
)

// logLimit bounds each of the two files of a mount's log.
const logLimit = 1 << 20

// A Point is an empty directory that this process alone may mount.
type Point struct {
	dir    string
	folder folder
	lock   *os.File

	log    *logfile.File
	logger *slog.Logger
	// made lists the directories that Reserve made, deepest first.
	made    []string
	mounted bool

	mu      sync.Mutex
	notices []string
}

// Reserve makes sure that this user can mount at dir, and keeps it for this
// process. It makes dir, clears a dead mount from it, and refuses one that holds
// files. If another process is mounting dir, Reserve waits to see how that
// ends; a live mount gives [ErrMounted].
func (r Registry) Reserve(ctx context.Context, dir string) (*Point, error) {
	table, dir, err := resolve(dir)
	if err != nil {
		return nil, err
	}
	if outer, ok := table.Containing(filepath.Dir(dir)); ok {
		return nil, errorf(ErrBadDir, "%s is inside the mount at %s; choose a directory outside it", dir, outer)
	}
	if own, err := table.Resolve(string(r)); err == nil && mounttable.Within(dir, own) {
		return nil, errorf(ErrBadDir, "%s holds sandmount's own state; choose an empty or a new directory", dir)
	}
	p := &Point{dir: dir, folder: r.folder(dir)}
	if p.lock, err = p.folder.await(ctx); err != nil {
		return nil, err
	}
	p.log = logfile.New(p.folder.path(logFile), logLimit)
	p.logger = slog.New(slog.NewTextHandler(p.log, nil))
	if err = clearDead(dir); err == nil {
		err = CheckFUSE()
	}
	if err == nil {
		err = p.makeEmpty()
	}
	if err != nil {
		p.Release()
		return nil, err
	}
	return p, nil
}

// await locks the folder once no other process is starting or ending a mount with it.
func (f folder) await(ctx context.Context) (*os.File, error) {
	var detachedSince time.Time
	for {
		lock, err := f.lock()
		if !errors.Is(err, errLocked) {
			return lock, err
		}
		table, err := mounttable.Read()
		if err != nil {
			return nil, err
		}
		if e, err := f.load(table); err == nil {
			mounted := e.State == Live
			e.State = Live // whoever has the lock may answer, mounted or not
			_, err := e.Status(ctx)
			switch {
			case errors.Is(err, errSilent):
				return nil, err
			case err != nil: // it is not listening yet, or no longer
			case mounted:
				return nil, errorf(ErrMounted, "%s is mounted already", e.Dir)
			default:
				// The mount may have appeared since the table was read, and a file may be about to close.
				err := e.call(ctx, routeLetGo, nil)
				if detachedSince = cmp.Or(detachedSince, time.Now()); time.Since(detachedSince) > answerTime {
					return nil, errorf(ErrBusy, "%s", cmp.Or(err, fmt.Errorf("process %d has not let go of %s; end that process", e.PID, e.Dir)))
				}
			}
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
}

// pause is the wait between two looks at something that raises no event.
func pause(ctx context.Context) error {
	select {
	case <-time.After(5 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *Point) makeEmpty() error {
	for dir := p.dir; ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		p.made = append(p.made, dir)
	}
	names, err := firstName(p.dir)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return errorf(ErrBadDir, "cannot mount at %s (%w); choose an empty or a new directory that you can write", p.dir, pathErr.Err)
	}
	if len(names) > 0 {
		return errorf(ErrBadDir, "%s holds files, such as %q, which a mount would hide; choose an empty or a new directory", p.dir, names[0])
	}
	return checkMountable(p.dir)
}

func firstName(dir string) ([]string, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(1)
}

// Dir returns the directory: absolute, and without symbolic links.
func (p *Point) Dir() string { return p.dir }

// Logger writes to the mount's log, which keeps its last one to two MiB.
func (p *Point) Logger() *slog.Logger { return p.logger }

// Echo has the log written to w too. It is called before Logger and Mount.
func (p *Point) Echo(w io.Writer) {
	p.logger = slog.New(slog.NewMultiHandler(p.logger.Handler(), slog.NewTextHandler(w, nil)))
}

// Notify logs something that the user should learn, and keeps it for the mount's [Status].
func (p *Point) Notify(text string) {
	p.logger.Warn(text)
	p.mu.Lock()
	defer p.mu.Unlock()
	const kept = 5
	p.notices = append(p.notices[max(0, len(p.notices)-kept+1):], time.Now().Format(time.DateTime)+": "+text)
}

func (p *Point) latestNotices() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.notices)
}

// CrashLog opens a file beside the log, for the standard error of a process
// that has left its terminal. The runtime writes there when it crashes.
func (p *Point) CrashLog() (*os.File, error) {
	path, flags := p.folder.path("crash.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND
	if info, err := os.Stat(path); err == nil && info.Size() > logLimit {
		flags |= os.O_TRUNC
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the crash log: %w", err)
	}
	return file, nil
}

// Release gives the directory up, after its mount has ended. If it was never
// mounted, all that Reserve made is removed.
func (p *Point) Release() {
	// What cannot be tidied away does no harm.
	_ = p.log.Close()
	if !p.mounted {
		for _, dir := range p.made {
			_ = os.Remove(dir)
		}
		if _, err := os.Stat(p.folder.path(infoFile)); errors.Is(err, fs.ErrNotExist) {
			_ = os.RemoveAll(string(p.folder))
		}
	}
	_ = p.lock.Close()
}
