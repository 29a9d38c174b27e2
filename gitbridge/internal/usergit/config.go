package usergit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func (g *Git) readConfig(ctx context.Context) error {
	out, err := g.Run(ctx, nil, "config", "--list", "-z")
	if err != nil {
		return fmt.Errorf("read your git configuration: %w", err)
	}
	g.config = ParseConfig(out)
	return nil
}

// ParseConfig reads the output of `git config -z`.
func ParseConfig(out []byte) []Setting {
	var settings []Setting
	for entry := range strings.SplitSeq(string(out), "\x00") {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		if key != "" {
			settings = append(settings, Setting{key, value})
		}
	}
	return settings
}

// Get returns the last value of key.
func (g *Git) Get(key string) string {
	value, _ := lookup(g.config, key)
	return value
}

// First returns the first value of key, which is the one that counts for a remote's URL.
func (g *Git) First(key string) string {
	if i := slices.IndexFunc(g.config, func(s Setting) bool { return s.Key == key }); i >= 0 {
		return g.config[i].Value
	}
	return ""
}

func lookup(settings []Setting, key string) (string, bool) {
	for _, s := range slices.Backward(settings) {
		if s.Key == key {
			return s.Value, true
		}
	}
	return "", false
}

// True reports whether git reads value as true.
func True(value string) bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(value))
}

// expand resolves a path from the configuration as git does.
func (g *Git) expand(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(g.Getenv("HOME"), rest)
	}
	if path != "" && !filepath.IsAbs(path) {
		return filepath.Join(g.dir, path)
	}
	return path
}

// FetchURL applies url.*.insteadOf.
func (g *Git) FetchURL(url string) string {
	return cmp.Or(g.rewrite(url, ".insteadof"), url)
}

// PushURL returns where a remote with these url and pushurl settings is pushed to.
func (g *Git) PushURL(url, pushURL string) string {
	if pushURL != "" {
		return g.FetchURL(pushURL)
	}
	return cmp.Or(g.rewrite(url, ".pushinsteadof"), g.FetchURL(url))
}

// rewrite applies the rule with the longest match, or returns "". git has no
// command that does this for pushes without a repository.
func (g *Git) rewrite(url, suffix string) (rewritten string) {
	longest := -1
	for _, s := range g.config {
		base, isURL := strings.CutPrefix(s.Key, "url.")
		base, isRule := strings.CutSuffix(base, suffix)
		if rest, matches := strings.CutPrefix(url, s.Value); isURL && isRule && matches && len(s.Value) > longest {
			longest, rewritten = len(s.Value), base+rest
		}
	}
	return rewritten
}

// Ignores returns the user's global ignore patterns.
func (g *Git) Ignores() (string, error) {
	path, set := lookup(g.config, "core.excludesfile")
	switch {
	case set:
	case g.Getenv("XDG_CONFIG_HOME") != "":
		path = filepath.Join(g.Getenv("XDG_CONFIG_HOME"), "git", "ignore")
	case g.Getenv("HOME") != "":
		path = "~/.config/git/ignore"
	}
	patterns, err := os.ReadFile(g.expand(path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("read your global git ignores: %w", err)
	}
	// git skips a byte order mark only at the start of a file, and these patterns will follow others.
	return string(bytes.TrimPrefix(patterns, []byte("\ufeff"))), nil
}

// SSHCommand returns the shell command that git would run as ssh, and its flag for a port.
func (g *Git) SSHCommand() (command, portFlag string) {
	command = cmp.Or(g.Getenv("GIT_SSH_COMMAND"), g.Get("core.sshcommand"))
	program, _, _ := strings.Cut(command, " ")
	if command == "" {
		program = cmp.Or(g.Getenv("GIT_SSH"), "ssh")
		command = Quote(program)
	}
	variant := cmp.Or(g.Getenv("GIT_SSH_VARIANT"), g.Get("ssh.variant"), filepath.Base(program))
	if slices.Contains([]string{"plink", "putty", "tortoiseplink"}, strings.TrimSuffix(variant, ".exe")) {
		return command, "-P"
	}
	return command, "-p"
}

// Quote makes s one word for a shell, in the only way that git-shell accepts.
func Quote(s string) string {
	return "'" + strings.NewReplacer("'", `'\''`, "!", `'\!'`).Replace(s) + "'"
}
