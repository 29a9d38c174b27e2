package gitbridge

import (
	"fmt"
	"testing"
)

func (w *world) fetch() []RefUpdate {
	w.Helper()
	fetched, err := w.bridge.Fetch(w.Context(), FetchOptions{})
	w.ok(err)
	return fetched.Updates
}

func TestFetchMovesOnlyTrackingRefs(t *testing.T) {
	w := newProject(t)
	w.remote("branch topic main")
	w.seed(SeedOptions{Source: w.path("remote.git")})
	old := w.remote("rev-parse main")
	w.colleague("main", "theirs")
	w.user("cd remote.git; git branch -qD topic; git branch topic/new main; git tag -am release v1 main")
	tip := w.remote("rev-parse main")

	w.equal("updates", fmt.Sprint(w.fetch()), fmt.Sprintf("[{refs/remotes/origin/main %s %s} {refs/remotes/origin/topic/new  %[2]s}]", old, tip))
	w.equal("repository", w.agent("git fsck --strict; git status -sb; git tag; ls | xargs"), "## main...origin/main [behind 1]\nv1\na.txt b.txt")
	w.equal("again", fmt.Sprint(w.fetch()), "[]")
}

func TestShallowRepositoryWhoseBaseMoves(t *testing.T) {
	t.Parallel()
	const commits = `for i in $(seq %d %d); do echo $i >f$i; echo $i >a.txt; git add .; git commit -qm $i; done; `
	for _, c := range []struct {
		name, change string
		// most is how many commits the sandbox may end up with, its own included.
		most      int
		connected bool
	}{
		{"on", fmt.Sprintf(commits, 5, 7), 5, true},
		{"back by one", "git reset -q --hard HEAD~; ", 3, false},
		{"back and on", "git reset -q --hard HEAD~2; " + fmt.Sprintf(commits, 5, 6), 7, false},
		{"on by a merge of an old fork", "git checkout -qb old HEAD~3; touch old; git add .; git commit -qm Old; git checkout -q main; git merge -q --no-edit old; ", 8, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newProject(t)
			w.user("cd src; " + fmt.Sprintf(commits, 1, 4) + "git push -q")
			w.seed(SeedOptions{Source: w.path("remote.git"), Depth: 1})
			w.user("cd src; " + c.change + "git push -qf origin main")
			w.agent("touch ours")
			w.publishes(PublishOptions{Message: "Work"}, "published work")
			w.fetch()
			w.equal("tip", w.agent("git fsck --strict --no-dangling; git rev-parse origin/main"), w.remote("rev-parse main"))
			w.remote("fsck --strict")
			w.agent(fmt.Sprintf("test $(git rev-list --all --count) -le %d", c.most))
			if c.connected {
				w.agent("git merge-base HEAD origin/main")
			}
		})
	}
}

func TestRepositoriesThatLackObjectsPublishAndMerge(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"--depth=1", "--filter=blob:none", "--shared"} {
		t.Run(option, func(t *testing.T) {
			w := newProject(t)
			w.colleague("main", "a.txt")
			remote := w.path("remote.git")
			source := map[bool]string{true: remote, false: "file://" + remote}[option == "--shared"]
			w.user(fmt.Sprintf("git -C remote.git config uploadpack.allowFilter true; git clone -q %s %s ws/repo", option, source))
			// The sandbox has no credentials with which to fetch what it lacks.
			w.agent("git remote set-url origin /nowhere; touch ours")
			w.colleague("main", "moved-on")
			w.publishes(PublishOptions{Message: "Work", Remote: remote}, "published work")
			w.refuses(PublishOptions{Branch: "main"}, ErrStale, "--merge")
			w.publishes(PublishOptions{Branch: "main", Merge: true}, "published main")
			w.equal("files", w.remote("fsck --strict")+w.agent("ls | xargs"), "a.txt b.txt moved-on ours")
		})
	}
}

func TestRemoteThatHasDroppedWhatWasFetched(t *testing.T) {
	w := newProject(t)
	w.user("cd src; for i in 1 2; do echo $i >f$i; git add .; git commit -qm $i; done; git push -q")
	w.seed(SeedOptions{Source: w.path("remote.git"), Depth: 1})
	const rewind = "cd remote.git; git update-ref refs/heads/main main~; git branch -qD work 2>/dev/null || :; git gc -q --prune=now"
	w.user(rewind)
	w.agent("touch ours")
	w.publishes(PublishOptions{Message: "Work"}, "published work")
	w.remote("fsck --strict")

	// Now a commit is gone that the sandbox has, but not its parent either.
	w.user(rewind + "; cd ..; rm -rf ws/repo; git -C src push -q origin main:main")
	w.seed(SeedOptions{Source: w.path("remote.git"), Depth: 1})
	w.user(rewind + "; cd ..; " + rewind)
	w.agent("touch ours")
	w.refuses(PublishOptions{Message: "Work"}, ErrRejected, "full clone")
	w.user("git init -q --bare empty.git")
	w.refuses(PublishOptions{Remote: w.path("empty.git")}, ErrRejected, "full clone")
}
