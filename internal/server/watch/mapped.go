package watch

import (
	"maps"
	"os"
	"path"
	"strings"

	"github.com/sandmount/sandmount/internal/server/tree"
)

// reportMapped reports as changed the files that a process has mapped for
// writing, or had last time. Such stores raise no event until the file is closed,
// and only the first to each page moves the file's times.
func (h *Hub) reportMapped() {
	now := sharedMappings(strings.TrimSuffix(h.root.Path(), "/") + "/")
	suspects := maps.Clone(now)
	maps.Copy(suspects, h.mapped)
	h.mapped = now
	for name := range suspects {
		h.reportFile(path.Split(name))
	}
}

func (h *Hub) reportFile(dirPath, name string) {
	names, err := tree.Split(dirPath)
	if err != nil || tree.CheckName(name) != nil {
		return
	}
	fd, err := h.root.Resolve(names)
	if err != nil {
		return
	}
	defer tree.Close(fd)
	parent, err := h.root.Stat(fd, "")
	if err != nil {
		return
	}
	change := h.notice(fd, parent.ID, name, h.Stamp(), true)
	h.mu.Lock()
	defer h.mu.Unlock()
	if d := h.dirs[parent.ID]; d != nil && d.named {
		h.record(change, nil)
	}
}

// sharedMappings returns the paths below root that have a shared, writable
// mapping in any process that may be inspected.
func sharedMappings(root string) map[string]bool {
	found := map[string]bool{}
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		if first := process.Name()[0]; first < '1' || first > '9' {
			continue
		}
		text, _ := os.ReadFile("/proc/" + process.Name() + "/maps")
		for line := range strings.Lines(string(text)) {
			// A line is: range, permissions, offset, device, inode, path.
			_, rest, _ := strings.Cut(line, " ")
			start := strings.IndexByte(rest, '/')
			if start < 4 || rest[1] != 'w' || rest[3] != 's' {
				continue
			}
			file := strings.ReplaceAll(strings.TrimSuffix(rest[start:], "\n"), `\012`, "\n")
			if below, ok := strings.CutPrefix(file, root); ok {
				found[below] = true
			}
		}
	}
	return found
}
