package gitbridge

import (
	"strings"
)

const (
	gitlinkMode = "160000"
	// emptyTree is known to every SHA-1 repository.
	emptyTree = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
)

// A Change is a path that differs. An untracked directory is one change, whose path ends in a slash.
type Change struct {
	Path string     `json:"path"`
	Kind ChangeKind `json:"kind"`
}

// A ChangeKind says how a path differs.
type ChangeKind string

// The kinds of change. Only Status tells Untracked from Added, or reports Conflicted.
const (
	Added      ChangeKind = "added"
	Modified   ChangeKind = "modified"
	Deleted    ChangeKind = "deleted"
	Untracked  ChangeKind = "untracked"
	Conflicted ChangeKind = "conflicted"
)

// kindOf reads git's status letters: one from a diff, or two from status.
func kindOf(letters string) ChangeKind {
	switch {
	case letters == "??":
		return Untracked
	case strings.Contains(letters, "U") || letters == "AA" || letters == "DD":
		return Conflicted
	case strings.Contains(letters, "D"):
		return Deleted
	case strings.Contains(letters, "A"):
		return Added
	}
	return Modified
}
