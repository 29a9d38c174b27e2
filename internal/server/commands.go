package server

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/sandmount/sandmount/internal/wire"
)

// commandEnv is the server's own environment, less its token.
func commandEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "SANDMOUNT_TOKEN=") })
}

func (*Server) process(ctx context.Context, c *call) error {
	var req wire.ProcessRequest
	if err := c.in.Expect(&req); err != nil {
		return err
	}
	input := c.in.Payload()
	if err := c.in.End(); err != nil {
		return err
	}
	return c.session.commands.Serve(ctx, &req, input, func(reply *wire.ProcessReply, output []byte) error {
		// The end of a reply flushes it.
		if err := c.send(reply, output); err != nil || req.Follow == nil || reply.Exit != nil {
			return err
		}
		return c.flush()
	})
}
