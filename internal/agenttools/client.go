package agenttools

import (
	"context"

	"github.com/sandmount/sandmount/internal/wire"
)

// Client calls the tools through a function that takes a request to an
// [Executor], such as a sandbox client's CallTool.
type Client func(ctx context.Context, request []byte) ([]byte, error)

// List returns a directory's entries by name, dotfiles included.
func (c Client) List(ctx context.Context, args ListArgs) (*Listing, error) {
	return call[Listing](ctx, c, request{List: &args})
}

// Read returns a page of a file.
func (c Client) Read(ctx context.Context, args ReadArgs) (*Page, error) {
	return call[Page](ctx, c, request{Read: &args})
}

// Grep returns matching lines, in the order of their paths.
func (c Client) Grep(ctx context.Context, args GrepArgs) (*Found[Match], error) {
	return call[Found[Match]](ctx, c, request{Grep: &args})
}

// Glob returns matching paths, in order.
func (c Client) Glob(ctx context.Context, args GlobArgs) (*Found[Entry], error) {
	return call[Found[Entry]](ctx, c, request{Glob: &args})
}

// Write creates a file, and its directory if need be. It never overwrites.
func (c Client) Write(ctx context.Context, args WriteArgs) (*Written, error) {
	if err := checkSize(len(args.Content)); err != nil {
		return nil, err
	}
	return call[Written](ctx, c, request{Write: &args})
}

// Append adds to a file that exists.
func (c Client) Append(ctx context.Context, args WriteArgs) (*Written, error) {
	if err := checkSize(len(args.Content)); err != nil {
		return nil, err
	}
	return call[Written](ctx, c, request{Append: &args})
}

// Edit replaces text in a file, atomically, and keeps the file's mode and line ends.
func (c Client) Edit(ctx context.Context, args EditArgs) (*Edited, error) {
	if err := checkSize(len(args.Old) + len(args.New)); err != nil {
		return nil, err
	}
	return call[Edited](ctx, c, request{Edit: &args})
}

// Delete removes a file or a link. It succeeds if there is none.
func (c Client) Delete(ctx context.Context, args DeleteArgs) (*Deleted, error) {
	return call[Deleted](ctx, c, request{Delete: &args})
}

func checkSize(size int) error {
	if size > MaxWriteBytes {
		return wire.Errorf(wire.CodeTooLarge, "the text is past the limit of %d bytes", MaxWriteBytes)
	}
	return nil
}

func call[T any](ctx context.Context, c Client, req request) (*T, error) {
	req.Version = version
	data, err := encode(req)
	if err != nil {
		return nil, err
	}
	if data, err = c(ctx, data); err != nil {
		return nil, err
	}
	answer, err := decode[reply[T]](data)
	switch {
	case err != nil:
		return nil, err
	case answer.Code != "":
		return nil, (&wire.Error{Code: answer.Code, Message: answer.Message}).Cleaned()
	case answer.Result == nil:
		return nil, wire.Errorf(wire.CodeProtocol, "a tool's reply is empty")
	}
	return answer.Result, nil
}
