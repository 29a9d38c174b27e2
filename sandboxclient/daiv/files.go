package daiv

import (
	"context"
	"encoding/base64"
	"io/fs"
	"net/http"

	"github.com/sandmount/sandmount/internal/wire"
)

// fileRequest has the fields of all the file routes, each of which reads only
// its own. None is ever null, which daiv refuses.
type fileRequest struct {
	Path       string   `json:"path"`
	Offset     int      `json:"offset,omitempty"`
	Limit      int      `json:"limit,omitempty"`
	Content    []byte   `json:"content,omitzero"`
	Mode       *uint32  `json:"mode,omitempty"`
	Old        *string  `json:"old,omitempty"`
	New        *string  `json:"new,omitempty"`
	ReplaceAll bool     `json:"replace_all,omitempty"`
	Pattern    *string  `json:"pattern,omitempty"`
	Glob       string   `json:"glob,omitempty"`
	Exclude    []string `json:"exclude,omitempty"`
}

// fileReply is part of every file route's reply: they fail with status 200.
type fileReply struct {
	Error *wire.Error `json:"error"`
}

func (r *fileReply) failure() error {
	if r.Error == nil {
		return nil
	}
	return r.Error.Cleaned()
}

func (c *Client) file(ctx context.Context, session, op string, request fileRequest, reply interface{ failure() error }) error {
	path, err := sessionPath(session, "fs/"+op)
	if err != nil {
		return err
	}
	if err := checkText(wire.CodeInvalidPath, request.Path); err != nil {
		return err
	}
	mutates := op == "write" || op == "edit" || op == "delete"
	if err := c.sendJSON(ctx, call{method: http.MethodPost, path: path, repeatable: !mutates}, request, reply); err != nil {
		return err
	}
	return reply.failure()
}

// Entry is a name in the workspace. Like every path in the file routes, its
// Path is absolute and under /workspace.
type Entry struct {
	Path  string `json:"path"`
	IsDir bool   `json:"is_dir"`
}

// List returns the entries of a directory.
func (c *Client) List(ctx context.Context, session, path string) ([]Entry, error) {
	var reply struct {
		fileReply
		Entries []Entry
	}
	err := c.file(ctx, session, "ls", fileRequest{Path: path}, &reply)
	return reply.Entries, err
}

// Page is some of a file.
type Page struct {
	// Content is the file's exact bytes if Binary is set. Otherwise it is lines
	// joined by LF, whatever ended them, with no LF after the last.
	Content []byte
	Binary  bool
	// TotalLines and EndLine, the last whole line counting from 1, are for text.
	TotalLines, EndLine int
	// Truncated says that the text was cut at 512,000 bytes, and ends in a
	// notice from daiv that says so.
	Truncated bool
}

// Read returns up to limit lines of a file, skipping offset of them. A limit of
// zero is 2,000. A file that is not UTF-8 comes whole, or is too large.
func (c *Client) Read(ctx context.Context, session, path string, offset, limit int) (Page, error) {
	var reply struct {
		fileReply
		Content, Encoding string
		TotalLines        *int `json:"total_lines"`
		EndLine           int  `json:"end_line"`
		Truncated         bool
	}
	if err := c.file(ctx, session, "read", fileRequest{Path: path, Offset: offset, Limit: limit}, &reply); err != nil {
		return Page{}, err
	}
	switch {
	case reply.Encoding == "base64":
		content, err := base64.StdEncoding.DecodeString(reply.Content)
		if err != nil {
			return Page{}, wire.Errorf(wire.CodeProtocol, "decode the file from daiv: %v", err)
		}
		return Page{Content: content, Binary: true}, nil
	case reply.TotalLines == nil:
		return Page{}, nil // the content is daiv's remark that the file is empty
	}
	return Page{Content: []byte(reply.Content), TotalLines: *reply.TotalLines, EndLine: reply.EndLine, Truncated: reply.Truncated}, nil
}

// Write creates a file and its parents; it never replaces one. The file's time
// is zero, and its mode is widened to be readable by all.
func (c *Client) Write(ctx context.Context, session, path string, content []byte, mode fs.FileMode) error {
	if content == nil {
		content = []byte{}
	}
	return c.file(ctx, session, "write", fileRequest{Path: path, Content: content, Mode: new(uint32(mode.Perm()))}, new(fileReply))
}

// Edit replaces the one occurrence of before in a text file, or all of them, and
// returns how many there were. The file is left with mode 0644 and time zero.
func (c *Client) Edit(ctx context.Context, session, path, before, after string, all bool) (int, error) {
	if err := checkText(wire.CodeNotATextFile, before, after); err != nil {
		return 0, err
	}
	var reply struct {
		fileReply
		Occurrences int
	}
	err := c.file(ctx, session, "edit", fileRequest{Path: path, Old: &before, New: &after, ReplaceAll: all}, &reply)
	return reply.Occurrences, err
}

// Delete removes a file, and reports whether there was one.
func (c *Client) Delete(ctx context.Context, session, path string) (removed bool, err error) {
	var reply struct {
		fileReply
		Removed bool
	}
	err = c.file(ctx, session, "delete", fileRequest{Path: path}, &reply)
	return reply.Removed, err
}

// Search says what Grep or Glob looks for, and where.
type Search struct {
	Pattern, Path string
	// Exclude names directories to skip, besides .git, caches and build output.
	Exclude []string
}

func (s Search) request() (fileRequest, error) {
	return fileRequest{Path: s.Path, Pattern: &s.Pattern, Exclude: s.Exclude}, checkText(wire.CodeInvalidPattern, s.Pattern)
}

// Match is a line that Grep found.
type Match struct {
	Path string `json:"path"`
	Line int    `json:"line"`
	Text string `json:"text"`
}

// Grep returns up to 200 lines that match a POSIX extended regular expression.
// If glob is not empty, it searches only files whose base name matches that.
func (c *Client) Grep(ctx context.Context, session string, search Search, glob string) (matches []Match, truncated bool, err error) {
	request, err := search.request()
	if err != nil {
		return nil, false, err
	}
	request.Glob = glob
	var reply struct {
		fileReply
		Matches   []Match
		Truncated bool
	}
	err = c.file(ctx, session, "grep", request, &reply)
	return reply.Matches, reply.Truncated, err
}

// Glob returns the entries whose paths, relative to the search's, match a
// pattern of *, ?, [...] and **.
func (c *Client) Glob(ctx context.Context, session string, search Search) ([]Entry, error) {
	request, err := search.request()
	if err != nil {
		return nil, err
	}
	var reply struct {
		fileReply
		Matches []Entry
	}
	err = c.file(ctx, session, "glob", request, &reply)
	return reply.Matches, err
}
