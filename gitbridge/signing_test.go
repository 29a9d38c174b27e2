package gitbridge

import (
	"os"
	"testing"

	"github.com/sandmount/sandmount/internal/harness"
)

const signWithSSH = `ssh-keygen -q -t ed25519 -N '' -f ~/key; echo "ada@example.com $(cat ~/key.pub)" >~/signers
	git config --global gpg.format ssh; git config --global user.signingKey '~/key'
	git config --global gpg.ssh.allowedSignersFile ~/signers; git config --global commit.gpgSign true`

func TestOurCommitsVerifyAndTheAgentsAreReported(t *testing.T) {
	t.Parallel()
	for program, setup := range map[string]string{
		"ssh-keygen": signWithSSH,
		"gpg":        "gpg -q --batch --passphrase '' --quick-gen-key 'Ada User <ada@example.com>' ed25519; git config --global commit.gpgSign true",
	} {
		t.Run(program, func(t *testing.T) {
			harness.Require(t, program)
			w := newSeeded(t)
			// gpg's agent has a socket in its home, whose path must be short.
			home, err := os.MkdirTemp("", "gpg")
			w.ok(err)
			w.user("ln -s " + home + " ~/.gnupg")
			t.Cleanup(func() { w.user("gpgconf --kill gpg-agent || :; rm -r " + home) })
			w.user(setup)

			w.colleague("main", "theirs")
			agents := w.agent("git commit -qm Agent --allow-empty; touch further; git rev-parse --short=8 HEAD")
			w.before("pack", func() { w.notified("1 commit to be pushed is unsigned: " + agents + " (Agent)") })
			w.publishes(PublishOptions{Message: "Ours", Branch: "main", Merge: true}, "published main")
			w.equal("signatures", w.remote("log --first-parent -3 --format=%G? main | xargs"), "G G N")
			w.remote("fsck --strict")
		})
	}
}

func TestSignatureInASHA256Repository(t *testing.T) {
	w := newWorld(t)
	w.user(signWithSSH + "; git init -q --object-format=sha256 ws/repo; touch ws/repo/new")
	w.commit("Signed")
	w.user("git -C ws/repo verify-commit HEAD")
	_, err := w.bridge.Publish(t.Context(), PublishOptions{Remote: w.path("remote.git")})
	w.fails(err, ErrInvalid, "SHA-256")
}

func TestNoCommitIsMadeIfItCannotBeSigned(t *testing.T) {
	w := newSeeded(t)
	w.user(signWithSSH + "; rm ~/key")
	w.agent("touch new")
	w.refuses(PublishOptions{Message: "Work"}, ErrIdentity, "cannot sign")
	w.equal("repository", w.agent("git status -s; ls .git | grep sandmount || :"), "?? new")
}
