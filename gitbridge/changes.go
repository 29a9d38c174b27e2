package gitbridge

import (
	"slices"
	"strings"

	"github.com/sandmount/sandmount/gitbridge/internal/objects"
	"github.com/sandmount/sandmount/gitbridge/internal/script"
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

// A changeSet is the answer of the scripts' report_changes.
type changeSet struct {
	changes []Change
	// lfs and gitlinks are the paths that now point to something that a pack does not hold.
	lfs, gitlinks []string
}

func parseChanges(out script.Sections) (changeSet, error) {
	set := changeSet{changes: []Change{}}
	entries, filters := out.List("changes"), out.List("filters")
	if len(entries)%2 != 0 || len(filters)%3 != 0 {
		return set, malformed("list of changes")
	}
	inLFS := map[string]bool{}
	for attribute := range slices.Chunk(filters, 3) {
		inLFS[attribute[0]] = attribute[2] == "lfs"
	}
	for entry := range slices.Chunk(entries, 2) {
		// A colon for each parent, their modes, the new mode, as many ids, and status letters.
		header, path := strings.TrimLeft(entry[0], ":"), entry[1]
		parents, fields := len(entry[0])-len(header), strings.Fields(header)
		if len(fields) != 2*(parents+1)+1 {
			return set, malformed("list of changes")
		}
		set.changes = append(set.changes, Change{Path: path, Kind: kindOf(fields[len(fields)-1][:1])})
		switch mode := fields[parents]; {
		case mode == gitlinkMode:
			set.gitlinks = append(set.gitlinks, path)
		case inLFS[path] && strings.HasPrefix(mode, "100"):
			set.lfs = append(set.lfs, path)
		}
	}
	return set, nil
}

// refusePointers keeps a push from leaving references that nobody can follow.
func (s changeSet) refusePointers() error {
	var found []string
	for label, paths := range map[string][]string{"Git LFS files": s.lfs, "submodules or nested repositories": s.gitlinks} {
		if len(paths) > 0 {
			found = append(found, label+" ("+nameList(slices.Compact(slices.Sorted(slices.Values(paths))))+")")
		}
	}
	if len(found) == 0 {
		return nil
	}
	slices.Sort(found)
	return errorf(ErrPointers, "a push cannot carry the contents of %s; ignore or revert them, or upload them yourself and pass --allow-pointers",
		strings.Join(found, " or of "))
}

// A CommitSummary names a commit.
type CommitSummary struct {
	ID      string `json:"id"`
	Subject string `json:"subject"`
}

func summarise(commits []objects.Commit) []CommitSummary {
	summaries := make([]CommitSummary, len(commits))
	for i, c := range commits {
		summaries[i] = CommitSummary{ID: c.ID, Subject: objects.Subject(c.Message)}
	}
	return summaries
}
