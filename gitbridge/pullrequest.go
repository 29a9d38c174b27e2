package gitbridge

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/sandmount/sandmount/gitbridge/forge"
)

// A forgeLink is the forge behind a remote.
type forgeLink struct {
	repo forge.Repo
	// client is nil if there is no token, and noClient says so.
	client   *forge.Client
	noClient error
	// borrowed is set if the token is git's password, which the API may well refuse.
	borrowed bool
}

// openForge returns nil if the remote is on no known forge.
func (t *target) openForge(ctx context.Context) *forgeLink {
	for _, address := range []string{t.pushURL, t.fetchURL, t.address} {
		if repo, ok := forge.Locate(address, t.bridge.opts.Forges); ok {
			link := &forgeLink{repo: repo}
			link.noClient = t.connectForge(ctx, link)
			return link
		}
	}
	return nil
}

func (t *target) connectForge(ctx context.Context, link *forgeLink) error {
	opts := t.bridge.opts
	u, err := url.Parse(link.repo.URL)
	if err != nil {
		return fmt.Errorf("parse forge address: %w", err)
	}
	if u = u.JoinPath("/", link.repo.Path+".git"); link.repo.Token == "" {
		link.borrowed = true
		// Having no password is having no token, which NewClient words.
		if opts.Credentials != nil {
			_, link.repo.Token, _ = opts.Credentials(ctx, u.String())
		} else if credential, err := t.user.Credential(ctx, u, false); err == nil {
			link.repo.Token = credential.Password
		}
	}
	transport := opts.Transport
	if transport == nil {
		if transport, _, err = t.user.HTTP(ctx, u); err != nil {
			return err
		}
	}
	link.client, err = forge.NewClient(link.repo, &http.Client{Transport: transport})
	return err
}

// tokenMinter returns the client whose project tokens are to be used for address, or nil.
func (t *target) tokenMinter(ctx context.Context, address string) *forge.Client {
	if t.bridge.opts.ProjectTokens == nil || !strings.HasPrefix(address, "http") {
		return nil
	}
	repo, ok := forge.Locate(address, t.bridge.opts.Forges)
	if !ok || repo.Kind != forge.GitLab {
		return nil
	}
	link := &forgeLink{repo: repo}
	if err := t.connectForge(ctx, link); err != nil {
		t.bridge.notify("Cannot make a project token, so your git's credentials are used: %v", err)
	}
	return link.client
}
