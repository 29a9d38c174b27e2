package tree

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandmount/sandmount/internal/wire"
)

// linkTexts remembers the texts of some symbolic links. A text never changes, and
// reading it again would move an access time that has just been set.
type linkTexts struct {
	mu    sync.Mutex
	texts map[wire.ID]string
}

func (l *linkTexts) known(id wire.ID) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.texts[id]
}

// read returns the text of the link that fd is open on.
func (l *linkTexts) read(fd int, id wire.ID) (string, error) {
	var buf [wire.MaxLinkTarget]byte
	n, err := unix.Readlinkat(fd, "", buf[:])
	if err != nil {
		return "", err
	}
	text := string(buf[:n])
	if id.Gen&exactGeneration != 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		const most = 1024
		if l.texts == nil || len(l.texts) == most {
			l.texts = map[wire.ID]string{}
		}
		l.texts[id] = text
	}
	return text, nil
}
