package forge

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// Kind is the software that a site runs.
type Kind string

// The forges that the package speaks to.
const (
	GitHub Kind = "GitHub"
	GitLab Kind = "GitLab"
)

const (
	publicGitHub = "https://github.com"
	publicGitLab = "https://gitlab.com"
)

// Site is one installation of a forge.
type Site struct {
	Kind Kind
	// URL is the root of the web interface, such as https://github.com or
	// https://example.com/gitlab.
	URL string
	// Token is sent to this site only. It may be empty.
	Token string `json:"-"`
}

// Sites returns the sites that the variables of the gh and glab programs name,
// each token bound to one host. Pass [os.Getenv] for the process's own.
//
//   - GH_TOKEN, or else GITHUB_TOKEN, is for github.com. It is for GH_HOST
//     instead if that is under ghe.com, and for GITHUB_SERVER_URL in a workflow.
//   - GH_ENTERPRISE_TOKEN, or else GITHUB_ENTERPRISE_TOKEN, is for any other GH_HOST.
//   - GITLAB_TOKEN is for GITLAB_HOST, or else CI_SERVER_URL, or else gitlab.com.
func Sites(getenv func(string) string) ([]Site, error) {
	get := func(name string) string { return strings.TrimSpace(getenv(name)) }
	roots := map[string]string{}
	for _, name := range []string{"GH_HOST", "GITHUB_SERVER_URL", "GITLAB_HOST", "CI_SERVER_URL"} {
		if get(name) == "" {
			continue
		}
		root, err := parseRoot(get(name))
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", name, err)
		}
		roots[name] = root.String()
	}

	var sites []Site
	home := cmp.Or(roots["GITHUB_SERVER_URL"], publicGitHub)
	enterpriseToken := cmp.Or(get("GH_ENTERPRISE_TOKEN"), get("GITHUB_ENTERPRISE_TOKEN"))
	token := cmp.Or(get("GH_TOKEN"), get("GITHUB_TOKEN"))
	switch named := roots["GH_HOST"]; {
	case named == "" || named == publicGitHub:
	case strings.HasSuffix(named, ".ghe.com"):
		home = named
	case named == home:
		token = cmp.Or(enterpriseToken, token)
	default:
		sites = append(sites, Site{GitHub, named, enterpriseToken})
	}
	return append(sites,
		Site{GitHub, home, token},
		Site{GitLab, cmp.Or(roots["GITLAB_HOST"], roots["CI_SERVER_URL"], publicGitLab), get("GITLAB_TOKEN")},
	), nil
}

// parseRoot reads a site's URL, or a bare host, into its canonical form.
func parseRoot(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || !isWeb(u) {
		// The text is not quoted: a token pasted into the wrong variable would be printed.
		return nil, errors.New("not a host or an http(s) URL; give one such as https://git.example.com")
	}
	return &url.URL{Scheme: u.Scheme, Host: authority(u), Path: strings.TrimRight(u.Path, "/")}, nil
}

func isWeb(u *url.URL) bool { return u.Scheme == "https" || u.Scheme == "http" }

// authority is u's host in lower case, with its port unless that is the default.
func authority(u *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}

// Repo is a repository on a site.
type Repo struct {
	Site
	// Path is "owner/name"; on GitLab it may include subgroups.
	Path string
}

// Locate returns the repository behind a git remote given as an HTTP(S), SSH or
// scp-style URL. The first site on the remote's host wins. Failing that, a host
// whose first label is "github" or "gitlab", or that is under ghe.com, gives a
// repository with no token. The result is false for a path or any other host.
func Locate(remoteURL string, sites []Site) (Repo, bool) {
	remote, ok := parseRemote(remoteURL)
	if !ok {
		return Repo{}, false
	}
	for _, site := range sites {
		if repo, ok := site.hosts(remote); ok {
			return repo, true
		}
	}

	guess := Site{URL: remote.Hostname()}
	if isWeb(remote) {
		guess.URL = remote.Scheme + "://" + remote.Host
	}
	switch host := remote.Hostname(); {
	case strings.HasPrefix(host, "github."), strings.HasSuffix(host, ".ghe.com"):
		guess.Kind = GitHub
	case strings.HasPrefix(host, "gitlab."):
		guess.Kind = GitLab
	default:
		return Repo{}, false
	}
	return guess.hosts(remote)
}

func parseRemote(text string) (*url.URL, bool) {
	if !strings.Contains(text, "://") {
		// As for git, a colon makes it scp syntax only if no slash comes first.
		host, path, ok := strings.Cut(text, ":")
		if !ok || strings.Contains(host, "/") {
			return nil, false
		}
		text = "ssh://" + host + "/" + path
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return nil, false
	}
	u.Host = authority(u)
	// Both public forges have a second name, for SSH on port 443.
	switch u.Hostname() {
	case "ssh.github.com", "www.github.com":
		u.Host = "github.com"
	case "altssh.gitlab.com", "www.gitlab.com":
		u.Host = "gitlab.com"
	}
	return u, true
}

func (s Site) hosts(remote *url.URL) (Repo, bool) {
	root, err := parseRoot(s.URL)
	if err != nil {
		return Repo{}, false
	}
	// SSH has its own port, and its paths lack the web interface's prefix.
	path, ok := remote.Path, remote.Hostname() == root.Hostname()
	if isWeb(remote) {
		path, ok = strings.CutPrefix(remote.Host+remote.Path, root.Host+root.Path+"/")
	}
	path = strings.TrimSuffix(strings.Trim(path, "/"), ".git")
	if depth := strings.Count(path, "/"); !ok || depth == 0 || s.Kind == GitHub && depth > 1 {
		return Repo{}, false
	}
	s.URL = root.String()
	return Repo{s, path}, true
}

// ManualURL is the page on which a person opens a request to merge the branch
// head into base.
func (r Repo) ManualURL(head, base string) string {
	if r.Kind == GitLab {
		query := url.Values{"merge_request[source_branch]": {head}, "merge_request[target_branch]": {base}}
		return r.URL + escapePath("/"+r.Path+"/-/merge_requests/new") + "?" + query.Encode()
	}
	return r.URL + escapePath("/"+r.Path+"/compare/"+base+"..."+head) + "?expand=1"
}

func escapePath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// tokenHint says how to supply a token for the site.
func (s Site) tokenHint() string {
	switch {
	case s.URL == publicGitLab:
		return "GITLAB_TOKEN"
	case s.Kind == GitLab:
		return "GITLAB_TOKEN and GITLAB_HOST=" + s.URL
	case s.URL == publicGitHub:
		return "GH_TOKEN"
	case strings.HasSuffix(s.URL, ".ghe.com"):
		return "GH_TOKEN and GH_HOST=" + s.URL
	default:
		return "GH_ENTERPRISE_TOKEN and GH_HOST=" + s.URL
	}
}
