version: "2"

run:
  allow-parallel-runners: true

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/sandmount/sandmount]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  disable:
    - govet # `make lint` runs the toolchain's own vet

  settings:
    # The layers. internal/termtext is a leaf that any of them may use.
    depguard:
      rules:
        go-fuse:
          files: ["!**/fusefs/**", "!$test"]
          deny:
            - { pkg: github.com/hanwen/go-fuse, desc: only fusefs speaks to the kernel }
        go-git:
          files: ["!**/gitbridge/**", "!$test"]
          deny:
            - { pkg: github.com/go-git, desc: only gitbridge uses go-git }
        test-support:
          files: ["!$test", "!**/internal/harness/**", "!**/integration/**", "!**/*test/*.go"]
          deny:
            - { pkg: github.com/sandmount/sandmount/internal/harness, desc: the harness is for tests }
        wire:
          files: ["**/internal/wire/**", "!$test"]
          deny:
            - { pkg: github.com/sandmount/sandmount, desc: wire is the bottom layer }
        harness:
          list-mode: lax
          files: ["**/internal/harness/**"]
          allow: [github.com/sandmount/sandmount/internal/harness]
          deny:
            - { pkg: github.com/sandmount/sandmount, desc: every package's tests must be able to import the harness }
        sandboxclient:
          list-mode: lax
          files: ["**/sandboxclient/**", "!$test", "!**/*test/*.go"]
          allow:
            - github.com/sandmount/sandmount/internal/wire
            - github.com/sandmount/sandmount/sandboxclient
            - github.com/sandmount/sandmount/internal/termtext
          deny:
            - { pkg: github.com/sandmount/sandmount, desc: sandboxclient builds on wire alone }
        fusefs:
          list-mode: lax
          files: ["**/fusefs/**", "!$test"]
          allow:
            - github.com/sandmount/sandmount/fusefs
            - github.com/sandmount/sandmount/sandboxclient
            - github.com/sandmount/sandmount/internal/termtext
          deny:
            - { pkg: github.com/sandmount/sandmount, desc: fusefs builds on sandboxclient alone }
        gitbridge:
          list-mode: lax
          files: ["**/gitbridge/**", "!$test", "!**/*test/*.go"]
          allow:
            - github.com/sandmount/sandmount/gitbridge
            - github.com/sandmount/sandmount/sandboxclient
            - github.com/sandmount/sandmount/internal/termtext
          deny:
            - { pkg: github.com/sandmount/sandmount, desc: gitbridge builds on sandboxclient alone }
        mount:
          list-mode: lax
          files: ["**/mount/*.go", "**/mount/internal/**", "!$test"]
          allow:
            - github.com/sandmount/sandmount/fusefs
            - github.com/sandmount/sandmount/gitbridge
            - github.com/sandmount/sandmount/mount
            - github.com/sandmount/sandmount/sandboxclient
            - github.com/sandmount/sandmount/internal/termtext
          deny:
            - { pkg: github.com/sandmount/sandmount, desc: mount builds on the public packages alone }
        workspace:
          files: ["**/mount/workspace/**", "!$test"]
          deny:
            - { pkg: github.com/sandmount/sandmount/fusefs, desc: a service embeds this without FUSE }
            - { pkg: github.com/sandmount/sandmount/mount$, desc: dependencies point one way }
        server:
          list-mode: lax
          files: ["**/internal/server/**", "!$test", "!**/*test/*.go"]
          allow:
            - github.com/sandmount/sandmount/internal/server
            - github.com/sandmount/sandmount/internal/wire
          deny:
            - { pkg: github.com/sandmount/sandmount, desc: the server builds on wire alone }
        provision:
          files: ["**/mount/provision/**", "!$test"]
          deny:
            - { pkg: github.com/sandmount/sandmount/fusefs, desc: provisioning knows no FUSE }
            - { pkg: github.com/sandmount/sandmount/gitbridge, desc: provisioning knows no git }
            - { pkg: github.com/sandmount/sandmount/mount/workspace, desc: dependencies point one way }
            - { pkg: github.com/sandmount/sandmount/mount$, desc: dependencies point one way }

    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
        - syscall.Close

    forbidigo:
      analyze-types: true
      forbid:
        - { pattern: ^(panic|print|println)$, msg: "return an error: a panic is a dead mount" }
        - { pattern: ^(os\.Exit|log\.(Fatal|Panic).*)$, msg: only main exits }
        - { pattern: ^os\.(Getenv|LookupEnv)$, msg: public packages take their settings as arguments }

    gocritic:
      disabled-checks: [appendAssign, ifElseChain]

    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disableChecksOnConstants, disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration

  exclusions:
    presets: [std-error-handling]
    rules:
      - { path: _test\.go$, linters: [forbidigo, unparam] }
      - { path: ^cmd/sandmount/main\.go$, linters: [forbidigo], text: only main exits }
      - { path: ^(cmd|integration|internal)/, linters: [forbidigo], text: public packages take }
      # What is exported under internal/ is promised to nobody, and may speak for itself.
      - { path: (^|/)internal/, linters: [revive], text: "^exported: exported .* should have comment" }
