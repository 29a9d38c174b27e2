package daiv

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/sandmount/sandmount/internal/wire"
)

// SessionSpec describes a new session. It has no CPU limit, because the server
// fails on any.
type SessionSpec struct {
	Image       string            `json:"base_image"`
	Environment map[string]string `json:"environment,omitempty"`
	MemoryBytes int64             `json:"memory_bytes,omitempty"`
	// Egress is what the session may reach. Nil gives it no network.
	Egress *Egress `json:"egress,omitempty"`
}

// Egress configures the proxy through which a session reaches the network.
type Egress struct {
	Policy EgressPolicy `json:"policy"`
	// Secrets are added to requests by the proxy, and never enter the session.
	Secrets map[string]EgressSecret `json:"secrets,omitempty"`
}

// EgressPolicy must permit something.
type EgressPolicy struct {
	// Default is "deny" (the default) or "allow", for hosts that no rule names.
	Default string `json:"default,omitempty"`
	// Intercept is "all" (the default) or "credentialed".
	Intercept string       `json:"intercept,omitempty"`
	Rules     []EgressRule `json:"rules,omitempty"`
}

// EgressRule permits the hosts that match a glob.
type EgressRule struct {
	Host string `json:"host"`
	// Methods are the HTTP methods permitted; by default, all.
	Methods []string `json:"methods,omitempty"`
	// Inject names the secret to add, if any.
	Inject string `json:"inject,omitempty"`
}

// EgressSecret is a header and its value.
type EgressSecret struct {
	Header string `json:"header"`
	Value  string `json:"value"`
}

// Health succeeds if the server can reach its container engine.
func (c *Client) Health(ctx context.Context) error {
	return c.send(ctx, call{method: http.MethodGet, path: "/-/health/", repeatable: true}, nil)
}

// Version returns the server's version.
func (c *Client) Version(ctx context.Context) (string, error) {
	var reply struct{ Version string }
	err := c.send(ctx, call{method: http.MethodGet, path: "/-/version/", repeatable: true}, &reply)
	return reply.Version, err
}

// Create starts a session and returns its id. An image that cannot be pulled
// gives a bare 500.
func (c *Client) Create(ctx context.Context, spec SessionSpec) (session string, err error) {
	var reply struct {
		ID string `json:"session_id"`
	}
	if err := c.sendJSON(ctx, call{method: http.MethodPost, path: "/session/"}, spec, &reply); err != nil {
		return "", err
	}
	if _, err := sessionPath(reply.ID, ""); err != nil {
		return "", wire.Errorf(wire.CodeProtocol, "the reply names no session; check daiv's URL")
	}
	return reply.ID, nil
}

// Resume checks that a session exists, and restarts it if it was stopped. The
// API has no way to look without restarting.
func (c *Client) Resume(ctx context.Context, session string) error {
	return c.manage(ctx, http.MethodGet, session, "")
}

// Stop ends a session's processes. Its files stay until daiv reaps it, and any
// later request restarts it. A session that does not exist is no error.
func (c *Client) Stop(ctx context.Context, session string) error {
	return c.manage(ctx, http.MethodDelete, session, "")
}

// Remove destroys a session and its files, if it exists.
func (c *Client) Remove(ctx context.Context, session string) error {
	return c.manage(ctx, http.MethodDelete, session, "?force=true")
}

func (c *Client) manage(ctx context.Context, method, session, query string) error {
	path, err := sessionPath(session, query)
	if err != nil {
		return err
	}
	return c.send(ctx, call{method: method, path: path, repeatable: true}, nil)
}

// SetEgress replaces the policy and secrets of a session that was created with
// some; for any other it gives [ErrNoEgress].
func (c *Client) SetEgress(ctx context.Context, session string, egress Egress) error {
	path, err := sessionPath(session, "egress/")
	if err != nil {
		return err
	}
	return c.sendJSON(ctx, call{method: http.MethodPut, path: path, repeatable: true}, egress, nil)
}

// Archives are tar files, plain or compressed. Either may be nil.
type Archives struct {
	Repo, Skills *io.SectionReader
}

// Seed unpacks archives over /workspace/repo and /workspace/skills. It works
// once, and then gives [ErrAlreadySeeded]. daiv zeroes times and widens modes,
// and silently skips hard links and symlinks that leave the archive.
func (c *Client) Seed(ctx context.Context, session string, archives Archives) error {
	path, err := sessionPath(session, "seed/")
	if err != nil {
		return err
	}
	if archives.Repo == nil && archives.Skills == nil {
		return errors.New("seed: no archive is given")
	}
	form := multipart.NewWriter(io.Discard)
	body := retryablehttp.ReaderFunc(func() (io.Reader, error) { return archives.form(form.Boundary()) })
	return c.send(ctx, call{method: http.MethodPost, path: path, body: body, contentType: form.FormDataContentType()}, nil)
}

// form streams the archives as multipart files.
func (a Archives) form(boundary string) (io.Reader, error) {
	var framing bytes.Buffer
	form := multipart.NewWriter(&framing)
	if err := form.SetBoundary(boundary); err != nil {
		return nil, err
	}
	var parts []io.Reader
	for field, archive := range map[string]*io.SectionReader{"repo_archive": a.Repo, "skills_archive": a.Skills} {
		if archive == nil {
			continue
		}
		if _, err := form.CreateFormFile(field, field+".tar"); err != nil {
			return nil, err
		}
		parts = append(parts, bytes.NewReader(bytes.Clone(framing.Bytes())), io.NewSectionReader(archive, 0, archive.Size()))
		framing.Reset()
	}
	err := form.Close()
	return io.MultiReader(append(parts, &framing)...), err
}

// maxCommand is the longest argument that Linux passes to a program.
const maxCommand = 128<<10 - 1

// Commands are shell lines, each run by a shell of its own in /workspace/repo.
// daiv logs their text, so it must hold no secret.
type Commands struct {
	Lines []string
	// FailFast skips the lines after one that fails.
	FailFast bool
	// Timeout applies to each line, in whole seconds; zero takes the server's.
	// On expiry the exit code is 124 and the output is lost, but the process
	// goes on running.
	Timeout time.Duration
}

// Result is the outcome of one line.
type Result struct {
	// Output is stdout and stderr together, with invalid UTF-8 replaced.
	Output   string `json:"output"`
	ExitCode int    `json:"exit_code"`
}

// Run runs commands in order. There may be fewer results than lines, after a
// timeout or with FailFast. The session is locked until the last one ends.
func (c *Client) Run(ctx context.Context, session string, commands Commands) ([]Result, error) {
	return c.run(ctx, session, commands, false)
}

func (c *Client) run(ctx context.Context, session string, commands Commands, once bool) ([]Result, error) {
	path, err := sessionPath(session, "")
	if err != nil || len(commands.Lines) == 0 {
		return nil, err
	}
	if err := checkText(wire.CodeExecFailed, commands.Lines...); err != nil {
		return nil, err
	}
	for _, line := range commands.Lines {
		if len(line) > maxCommand {
			return nil, wire.Errorf(wire.CodeTooLarge, "a command may have %d bytes; send more with Write", maxCommand)
		}
	}
	request := struct {
		Commands []string `json:"commands"`
		FailFast bool     `json:"fail_fast"`
		Timeout  int64    `json:"timeout,omitempty"`
	}{commands.Lines, commands.FailFast, int64((max(commands.Timeout, 0) + time.Second - 1) / time.Second)}
	var reply struct{ Results []Result }
	if err := c.sendJSON(ctx, call{method: http.MethodPost, path: path, once: once}, request, &reply); err != nil {
		return nil, err
	}
	if len(reply.Results) == 0 {
		return nil, wire.Errorf(wire.CodeProtocol, "the reply holds no result; check daiv's URL")
	}
	return reply.Results, nil
}
