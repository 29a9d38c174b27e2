package gitbridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandmount/sandmount/gitbridge/internal/objects"
	"github.com/sandmount/sandmount/gitbridge/internal/remote"
	"github.com/sandmount/sandmount/gitbridge/internal/script"
	"github.com/sandmount/sandmount/internal/termtext"
)

// SeedOptions say what a new repository starts from.
type SeedOptions struct {
	// Source is a URL or a path. If it is empty, so is the repository. A path to
	// a clone gives its current branch with its uncommitted work, and its origin
	// becomes the remote.
	Source string
	// Ref is the branch, tag or commit to check out. With it, only commits are copied.
	Ref string
	// Depth, if positive, limits the history to that many commits of one branch.
	Depth int
	// MinimalStat sets core.checkStat=minimal. It is for a sandbox whose user is
	// not the local one, where each side's git would otherwise hash every file
	// again after the other has run.
	MinimalStat bool
}

// Seeded is the result of Seed.
type Seeded struct {
	// Existed is set if the workspace already had a repository, which was left alone.
	Existed bool   `json:"existed"`
	Branch  string `json:"branch,omitempty"`
	Commit  string `json:"commit,omitempty"`
	// Notices tell the user what was copied and what was left out.
	Notices []string `json:"notices,omitempty"`
}

// ResolveSource returns the form of a SeedOptions.Source that can be stored and
// compared: a URL without its trailing slash, or a path that is absolute.
func ResolveSource(source string) (string, error) {
	if source == "" || !remote.IsPath(source) {
		return strings.TrimRight(source, "/"), nil
	}
	resolved, err := filepath.Abs(source)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return "", errorf(ErrNotFound, "there is no repository at %s (%v); give the path of a clone, or a URL", source, err)
	}
	return resolved, nil
}

// Seed makes the repository, unless its directory already holds anything. The
// directory appears whole or not at all, so a seed that was cut short can be
// run again. Only one may run at a time in a workspace.
func (b *Bridge) Seed(ctx context.Context, opts SeedOptions) (*Seeded, error) {
	staging := path.Join(path.Dir(b.opts.Dir), "."+path.Base(b.opts.Dir)+".seeding")
	out, err := b.run(ctx, call{scripts: []string{"seed_begin"}, vars: script.Vars{"staging": staging, "allow_no_git": script.Flag(opts.Source == "")}})
	switch {
	case err != nil:
		return nil, err
	case out.Has("existed"):
		return &Seeded{Existed: true}, nil
	case out.Has("no_git"):
		return &Seeded{Notices: []string{"The sandbox has no git, so " + b.opts.Dir + " is a plain directory."}}, nil
	}
	seeded, err := b.fill(ctx, staging, opts)
	if err != nil {
		b.discard(ctx, staging)
	}
	return seeded, err
}

// A seeding is a source that has been reached, and what is to be taken from it.
type seeding struct {
	*target
	record *record
	// conn is to url, the source itself. It is nil for an empty repository.
	conn *remote.Conn
	url  string

	// start is the commit to check out, on branch if there is one.
	start, branch string
	defaultBranch string
	refs          map[string]string
	notices       []string
}

func (s *seeding) close() {
	if s.conn != nil {
		s.conn.Close()
	}
	s.target.close()
}

func (s *seeding) notice(format string, args ...any) {
	s.notices = append(s.notices, termtext.Line(fmt.Sprintf(format, args...)))
}

func (b *Bridge) planSeed(ctx context.Context, opts SeedOptions) (_ *seeding, err error) {
	if opts.Depth < 0 || opts.Source == "" && (opts.Ref != "" || opts.Depth > 0) {
		return nil, errorf(ErrInvalid, "a ref or a depth needs a repository to take it from, and a depth cannot be negative")
	}
	source, err := ResolveSource(opts.Source)
	if err != nil {
		return nil, err
	}
	s := &seeding{record: &record{Version: recordVersion, Remote: source}, refs: map[string]string{}}
	if source == "" {
		user, err := b.openUser(ctx, s.record, "")
		if err != nil {
			return nil, err
		}
		s.target, s.branch = &target{bridge: b, user: user}, cmp.Or(user.Get("init.defaultbranch"), "main")
		return s, nil
	}
	var origin cloneOrigin
	if remote.IsPath(source) {
		// A path that is no working tree may still be a bare repository, which is a remote like any other.
		if s.record.Source, _, err = locateClone(ctx, b.opts.Env, source); err == nil {
			origin, err = readClone(ctx, b.opts.Env, s.record.Source)
			s.record.Remote, s.record.PushRemote = cmp.Or(origin.url, s.record.Source), origin.pushURL
		} else if _, statErr := os.Stat(filepath.Join(source, ".git")); errors.Is(err, ErrNoRepository) && statErr != nil {
			err = nil
		}
		if err != nil {
			return nil, err
		}
	}
	if s.target, err = b.openTarget(ctx, s.record, ""); err != nil {
		return nil, err
	}
	s.url = cmp.Or(s.record.Source, s.fetchURL)
	if s.conn, err = s.dial(ctx, s.url, remote.UploadPack); err == nil {
		err = s.choose(ctx, opts, origin)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

var abbreviatedID = regexp.MustCompile(`^[0-9a-f]{4,40}$`)

// choose decides what to check out and which references to copy.
func (s *seeding) choose(ctx context.Context, opts SeedOptions, origin cloneOrigin) error {
	heads, tags := s.conn.Refs(headsPrefix), s.conn.Refs("refs/tags/")
	current, head := s.conn.Head()
	// upstream is the remote's branches, as far as the source knows them.
	upstream := heads
	s.defaultBranch = current
	if origin.url != "" {
		upstream = s.conn.Refs(originPrefix)
		ref, _ := s.user.Run(ctx, nil, "symbolic-ref", "-q", originPrefix+"HEAD") // not every clone knows
		s.defaultBranch = strings.TrimPrefix(strings.TrimSpace(string(ref)), originPrefix)
	}

	name := strings.TrimPrefix(branchOf(opts.Ref), "origin/")
	tag := strings.TrimPrefix(opts.Ref, "refs/tags/")
	switch {
	case opts.Ref == "" || opts.Ref == "HEAD":
		if s.start, s.branch = head, current; head == "" && s.record.Source == "" {
			s.branch = likelyDefault(heads)
			s.start = heads[s.branch]
		}
		if s.start == "" {
			s.branch = cmp.Or(origin.branch, s.user.Get("init.defaultbranch"), "main")
		}
		s.record.Base = origin.base
	case heads[branchOf(opts.Ref)] != "":
		s.start, s.branch = heads[branchOf(opts.Ref)], branchOf(opts.Ref)
	case tags[tag] != "":
		s.start = tags[tag]
	case upstream[name] != "":
		s.start, s.branch = upstream[name], name
	case s.record.Source != "":
		id, err := s.user.Run(ctx, nil, "rev-parse", "-q", "--verify", "--end-of-options", opts.Ref+"^{commit}")
		if s.start = strings.TrimSpace(string(id)); err != nil {
			return s.noSuchRef(opts.Ref)
		}
	case objects.IsSHA1(opts.Ref) || abbreviatedID.MatchString(opts.Ref) && opts.Depth == 0:
		s.start = opts.Ref
	default:
		return s.noSuchRef(opts.Ref)
	}
	if upstream[s.branch] != "" && s.record.Base == "" {
		s.record.Base = s.branch
	}

	for name, id := range upstream {
		wanted := name == s.record.Base || opts.Depth == 0 && (s.record.Source == "" || name == s.defaultBranch)
		if wanted && validBranch(name) {
			s.refs[originPrefix+name] = id
		}
	}
	if s.refs[originPrefix+s.defaultBranch] == "" {
		s.defaultBranch = ""
	}
	return nil
}

// likelyDefault picks a branch of a remote whose HEAD names none that exists.
func likelyDefault(heads map[string]string) string {
	for _, name := range slices.Concat([]string{"main", "master"}, slices.Sorted(maps.Keys(heads))) {
		if heads[name] != "" {
			return name
		}
	}
	return ""
}

func (s *seeding) noSuchRef(ref string) error {
	return errorf(ErrNotFound, "%s has no branch, tag or commit %q; `git ls-remote` lists what it has", remote.Redact(s.url), ref)
}

// fill turns the empty repository in staging into the seeded one.
func (b *Bridge) fill(ctx context.Context, staging string, opts SeedOptions) (*Seeded, error) {
	s, err := b.planSeed(ctx, opts)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if err := s.copyCommits(ctx, staging, opts); err != nil {
		return nil, err
	}
	end := call{scripts: []string{"seed_end"}, dir: staging, args: s.settings(opts), vars: script.Vars{
		"final": b.opts.Dir, "branch": s.branch, "start": s.start, "mark": upstreamRef,
		"default_branch": s.defaultBranch, "exclude": "", "work": "",
	}}
	var archive watchedReader
	if s.record.Source != "" {
		end.vars["mark"], end.vars["exclude"] = seededRef, s.localExcludes(ctx)
		work, err := s.findWork(ctx, opts)
		if err != nil {
			return nil, err
		}
		if work != nil {
			stream := work.archive()
			defer stream.Close()
			archive.reader = io.TeeReader(stream, b.meter("Copying uncommitted work", 0))
			end.vars["work"], end.stdin = script.Flag(true), &archive
		}
	}
	// The record comes first: once the repository is in place, nothing would write it.
	if err := b.save(ctx, s.record); err != nil {
		return nil, err
	}
	b.progress("Checking out files")
	out, err := b.run(ctx, end)
	if out.Text("failure") == "no_ref" {
		return nil, s.noSuchRef(opts.Ref)
	} else if err != nil {
		return nil, cmp.Or(archive.failure(), err)
	}
	if n, _ := strconv.Atoi(out.Text("lfs")); n > 0 {
		s.notice("Git LFS: %s left as pointers, without the contents.", count(n, "file is", "files are"))
	}
	if n, _ := strconv.Atoi(out.Text("submodules")); n > 0 {
		s.notice("%s left uninitialised.", count(n, "submodule is", "submodules are"))
	}
	return &Seeded{Branch: s.branch, Commit: termtext.Line(out.Text("head")), Notices: s.notices}, nil
}

func (s *seeding) copyCommits(ctx context.Context, staging string, opts SeedOptions) error {
	if s.conn == nil {
		return nil
	}
	wants := slices.Collect(maps.Values(s.refs))
	switch {
	case s.conn.Advertises(s.start) || objects.IsSHA1(s.start) && (opts.Depth > 0 || s.record.Source != ""):
		wants = append(wants, s.start)
	case s.start != "":
		// Few remotes give out a commit that is no tip, so look for it in all of the history.
		wants = slices.AppendSeq(wants, maps.Values(s.conn.Refs("refs/tags/")))
	}
	if len(wants) == 0 {
		return nil
	}
	return s.relay(ctx, s.url, s.conn, remote.Request{Wants: wants, Depth: opts.Depth}, delivery{dir: staging, refs: s.refs})
}

// settings returns the keys and values of the new repository's configuration.
func (s *seeding) settings(opts SeedOptions) []string {
	var pairs []string
	set := func(key, value string) {
		if value != "" {
			pairs = append(pairs, key, value)
		}
	}
	// The bridge never reads these back. They are for the agent's git, and the user's on the mount.
	author := s.bridge.opts.Author
	set("user.name", cmp.Or(author.Name, s.user.Get("user.name")))
	set("user.email", cmp.Or(author.Email, s.user.Get("user.email")))
	if s.record.Remote != "" {
		set("remote.origin.url", remote.Redact(s.record.Remote))
		set("remote.origin.fetch", "+"+headsPrefix+"*:"+originPrefix+"*")
	}
	if opts.MinimalStat {
		set("core.checkStat", "minimal")
	}
	return pairs
}
