package sandboxclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/sandmount/sandmount/internal/wire"
)

// silenceError says for how long nothing was heard.
type silenceError time.Duration

func (e silenceError) Error() string { return fmt.Sprintf("no answer for %s", time.Duration(e)) }

// watchdog ends a request whose reply goes silent. A server that is at work
// sends heartbeats, so silence means a link that broke without saying so.
type watchdog struct {
	client *Client
	// open exempts the reply from the limit on its whole duration.
	open bool
}

func (w watchdog) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	body := &watchedBody{ctx: ctx, cancel: cancel, client: w.client, limit: w.client.silence()}
	if IsHandshake(req) {
		// The first request may have to wait for a carrier to log in.
		body.limit = max(body.limit, min(w.client.opts.IOTimeout, 30*time.Second))
	}
	if !w.open {
		// A server that only ever sends heartbeats must not hold a call for ever.
		body.deadline = time.Now().Add(max(10*w.client.Patience(), time.Minute))
	}
	body.timer = time.AfterFunc(body.limit, func() { cancel(silenceError(body.limit)) })
	resp, err := w.client.carrier.RoundTrip(req.WithContext(ctx))
	body.timer.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, body.explain(err)
	}
	body.ReadCloser, resp.Body = resp.Body, body
	return resp, nil
}

type watchedBody struct {
	io.ReadCloser
	client   *Client
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	limit    time.Duration
	deadline time.Time
}

// Read counts only the time spent waiting, so a slow caller is not a silent link.
func (b *watchedBody) Read(p []byte) (int, error) {
	if !b.deadline.IsZero() && time.Now().After(b.deadline) {
		return 0, wire.Errorf(ErrUnanswered, "the server did not finish its answer")
	}
	b.timer.Reset(b.limit)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	b.client.bytesReceived.Add(int64(n))
	return n, b.explain(err)
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

func (b *watchedBody) explain(err error) error {
	switch {
	case err == nil || b.ctx.Err() == nil:
		return err
	case errors.Is(err, ErrNotSent):
		return fmt.Errorf("%w: %w", ErrNotSent, context.Cause(b.ctx))
	}
	return context.Cause(b.ctx)
}
