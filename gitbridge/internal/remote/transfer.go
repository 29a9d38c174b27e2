package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
)

// A Request says what to fetch, and what the receiver already has.
type Request struct {
	Wants, Haves, Shallows []string
	// Depth, if positive, limits the history behind each want.
	Depth int
}

// A Pack is an answer to a Request. It may be thin.
type Pack struct {
	// Shallows are commits whose parents were left out; Unshallows, those whose parents have now come.
	Shallows, Unshallows []string
	// Tags are the remote's tags, of which the pack holds those that point into it.
	Tags map[string]string

	data io.Reader
	link link
	err  error
}

// Fetch asks for a pack, which can be read until the connection is closed.
func (c *Conn) Fetch(ctx context.Context, r Request) (*Pack, error) {
	if r.Depth > 0 && !c.refs.Capabilities.Supports(capability.Shallow) {
		return nil, &Error{Unsupported, "it does not serve shallow histories"}
	}
	req := packp.NewUploadPackRequest()
	req.Capabilities = c.agree(capability.Sideband64k, capability.OFSDelta, capability.ThinPack,
		capability.IncludeTag, capability.Shallow, capability.NoProgress)
	req.Wants, req.Haves, req.Shallows, req.Depth = hashes(r.Wants), hashes(r.Haves), hashes(r.Shallows), packp.DepthCommits(r.Depth)
	var message bytes.Buffer
	err := errors.Join(req.UploadRequest.Encode(&message), req.UploadHaves.Encode(&message, false), pktline.NewEncoder(&message).EncodeString("done\n"))
	if err != nil {
		return nil, fmt.Errorf("encode fetch: %w", err)
	}
	reply, err := c.link.exchange(ctx, func() io.Reader { return bytes.NewReader(message.Bytes()) }, int64(message.Len()))
	if err != nil {
		return nil, err
	}
	resp := packp.NewUploadPackResponse(req)
	if err := resp.Decode(io.NopCloser(reply)); err != nil {
		if line, ok := errors.AsType[*pktline.ErrorLine](err); ok {
			return nil, &Error{Rejected, line.Text}
		}
		return nil, c.link.explain(err)
	}
	pack := &Pack{Shallows: ids(resp.Shallows), Unshallows: ids(resp.Unshallows), Tags: c.Refs("refs/tags/"), data: resp, link: c.link}
	if r.Depth == 0 {
		pack.Shallows = ids(c.refs.Shallows) // the remote may be shallow itself
	}
	if req.Capabilities.Supports(capability.Sideband64k) {
		pack.data = sideband.NewDemuxer(sideband.Sideband64k, resp)
	}
	return pack, nil
}

func (p *Pack) Read(b []byte) (int, error) {
	if p.err != nil {
		return 0, p.err
	}
	n, err := p.data.Read(b)
	if err != nil && !errors.Is(err, io.EOF) {
		err = p.link.explain(err)
	}
	p.err = err // a stream has nothing after its end, and would wait for it
	return n, err
}

// An Update moves one branch. The caller has proved that New descends from what was advertised.
type Update struct {
	Branch, New string
	// Pack returns the pack from its start.
	Pack     func() io.Reader
	PackSize int64
}

// AcceptsThin reports whether a pushed pack may hold deltas against the remote's objects.
func (c *Conn) AcceptsThin() bool { return !c.refs.Capabilities.Supports("no-thin") }

// Push makes the update if the branch is still as advertised, and returns what the remote's hooks said.
func (c *Conn) Push(ctx context.Context, u Update) (string, error) {
	if !c.refs.Capabilities.Supports(capability.ReportStatus) {
		return "", &Error{Unsupported, "it would not report whether a push succeeded"}
	}
	name := plumbing.NewBranchReferenceName(u.Branch)
	req := packp.NewReferenceUpdateRequest()
	req.Capabilities = c.agree(capability.ReportStatus, capability.Sideband64k, capability.Quiet)
	req.Commands = []*packp.Command{{Name: name, Old: c.refs.References[name.String()], New: plumbing.NewHash(u.New)}}
	var commands bytes.Buffer
	if err := req.Encode(&commands); err != nil {
		return "", fmt.Errorf("encode push: %w", err)
	}
	reply, err := c.link.exchange(ctx, func() io.Reader {
		return io.MultiReader(bytes.NewReader(commands.Bytes()), u.Pack())
	}, int64(commands.Len())+u.PackSize)
	if err != nil {
		return "", err
	}

	var said, status headBuffer
	if req.Capabilities.Supports(capability.Sideband64k) {
		demuxer := sideband.NewDemuxer(sideband.Sideband64k, reply)
		demuxer.Progress = &said
		// Read to the end: the text of a post-receive hook follows the report.
		_, err = io.Copy(&status, demuxer)
		reply = bytes.NewReader(status.data)
	}
	report := packp.NewReportStatus()
	if decodeErr := report.Decode(reply); decodeErr != nil {
		if text := said.String(); text != "" {
			return "", classify(text, Rejected)
		}
		return "", c.link.explain(errors.Join(err, decodeErr))
	}
	return said.String(), verdict(report, said.String())
}

func verdict(report *packp.ReportStatus, said string) error {
	status := "the reply does not mention the branch"
	if report.UnpackStatus != "ok" {
		status = report.UnpackStatus
	} else if len(report.CommandStatuses) == 1 {
		status = report.CommandStatuses[0].Status
	}
	if status == "ok" {
		return nil
	}
	text := strings.TrimSpace(status + "\n" + said)
	mentions := func(marker string) bool { return strings.Contains(text, marker) }
	switch {
	case mentions("hook declined"):
		return &Error{Rejected, text}
	case mentions("missing necessary objects") || mentions("unresolved delta") || mentions("failed to read delta"):
		return &Error{Incomplete, text}
	case mentions(" but expected ") || mentions("reference already exists") || mentions("incorrect old value"):
		return &Error{Raced, text}
	case mentions("insufficient permission") || mentions("unable to create temporary object directory"):
		return &Error{Permission, text}
	}
	return &Error{Rejected, text}
}

func hashes(ids []string) []plumbing.Hash {
	out := make([]plumbing.Hash, len(ids))
	for i, id := range ids {
		out[i] = plumbing.NewHash(id)
	}
	return out
}

func ids(hashes []plumbing.Hash) []string {
	out := make([]string, len(hashes))
	for i, h := range hashes {
		out[i] = h.String()
	}
	return out
}
