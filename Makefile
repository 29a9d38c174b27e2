LINT_VERSION := v2.12.2

# gcc and libc6-dev are for the race detector alone.
TEST_PACKAGES := attr bubblewrap busybox-static ca-certificates fuse3 gcc git git-lfs gnupg libc6-dev \
	openssh-client openssh-server podman postgresql procps ripgrep rsync runc sqlite3 tmux
BENCH_PACKAGES := openssh-sftp-server rclone socat sshfs

# The binary copies itself into sandboxes, so it must be static. Lint, vet and the
# binary under test all share this one compilation of the dependencies.
export CGO_ENABLED := 0

TOOLS := $(CURDIR)/bin/tools
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: build test test-packages lint bench clean
.NOTPARALLEL:

build:
	go build -o bin/sandmount ./cmd/sandmount

# Go's test cache cannot see the binary that tests build and run, hence -count=1.
test: test-packages lint
	CGO_ENABLED=1 go test -race -vet=off -count=1 -timeout=30m ./...

test-packages:
	@.ci/install-packages $(TEST_PACKAGES)

lint: $(LINT)
	$(LINT) run ./...
	go vet ./...

$(TOOLS)/golangci-lint-%/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*

# docs/performance.md lists the variables that narrow a run.
BENCH ?= .
bench:
	@.ci/install-packages $(TEST_PACKAGES) $(BENCH_PACKAGES)
	cd integration/bench && go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0

clean:
	rm -rf bin dist
