// Package socket binds unix sockets at paths of any length.
package socket

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// Listen binds path, in place of whatever is there. Only its directory's mode guards the
// socket, and closing the listener leaves the name.
func Listen(path string) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// An address holds only 107 bytes; a descriptor's path always fits.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))})
	if err != nil {
		return nil, fmt.Errorf("make %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false) // by then that address means something else
	return listener, nil
}
