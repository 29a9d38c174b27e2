package sandboxclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/sandmount/sandmount/internal/wire"
)

// request describes one exchange with the server. Its functions are called for
// each attempt, so a retry can resume where the last one stopped.
type request struct {
	route string
	// write adds the frames that follow the head, and may fill the head in. An
	// error from it ends the exchange.
	write func(s *session, head *wire.Head, b *wire.Buffer) error
	// read consumes the reply. An error from it is retried, unless it is an
	// *Error that is not transient.
	read func(s *session, r *wire.Reader) error
	// missed is told of each failed attempt that the server may have acted on.
	missed func(s *session)

	// bulk keeps the request out of the way of the others.
	bulk bool
	// compress asks for a compressed reply, if the link is slow enough to gain.
	compress bool
	// open says that the reply may go on for ever. Each attempt that the server
	// accepts starts the I/O timeout anew.
	open bool
	// housekeeping requests are not made on a caller's behalf.
	housekeeping bool
}

// exchange performs req in the current session, through a busy server and a
// broken link.
func (c *Client) exchange(ctx context.Context, req *request) error {
	if !req.housekeeping {
		c.use()
	}
	ctx, cancel := c.within(ctx)
	defer cancel()
	return (&attempts{client: c, req: req}).run(ctx)
}

// probe performs req in the given session, or in none, whatever the state of
// the link. It retries only a busy server.
func (c *Client) probe(ctx context.Context, s *session, req *request) error {
	req.housekeeping = true
	return (&attempts{client: c, req: req, session: s, probing: true}).run(ctx)
}

// attempts is the state of one exchange.
type attempts struct {
	client  *Client
	req     *request
	probing bool

	session *session
	body    *wire.Buffer
	// compressed says that the latest attempt asked for that.
	compressed bool
	// troubled is when the present run of failures began, and broken when the
	// first of them came that was not a busy server.
	troubled, broken time.Time
	failures         int
}

func (a *attempts) run(ctx context.Context) error {
	req, err := retryablehttp.NewRequestWithContext(ctx, http.MethodPost, a.req.route, nil)
	if err != nil {
		return err
	}
	if a.req.bulk {
		req.Header.Set(wire.BulkHeader, "1")
	}
	if err := a.prepare(req.Request); err != nil {
		return err
	}
	if err := req.SetBody(func() (io.Reader, error) { return a.body.Reader(), nil }); err != nil {
		return err
	}
	req.ContentLength = int64(a.body.Len())
	req.SetResponseHandler(a.receive)
	retrier := &retryablehttp.Client{
		HTTPClient: &http.Client{
			Transport:     watchdog{client: a.client, open: a.req.open},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		RetryWaitMin: 2 * time.Millisecond,
		RetryWaitMax: 500 * time.Millisecond,
		RetryMax:     math.MaxInt,
		Backoff: func(least, most time.Duration, _ int, _ *http.Response) time.Duration {
			return backoff(least, most, a.failures-1)
		},
		PrepareRetry: a.prepare,
		CheckRetry:   a.judge,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	_, err = retrier.Do(req) //nolint:bodyclose // receive has closed it.
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// prepare waits for the link, and encodes the next attempt.
func (a *attempts) prepare(req *http.Request) (err error) {
	c := a.client
	if !a.probing {
		if a.session, err = c.link.await(req.Context()); err != nil {
			return err
		}
	}
	const slowLink = 3 * time.Millisecond
	a.compressed = a.req.compress && c.link.roundTrip() > slowLink
	head := wire.Head{Compress: a.compressed}
	var frames wire.Buffer
	if a.req.write != nil {
		if err := a.req.write(a.session, &head, &frames); err != nil {
			return err
		}
	}
	a.body = new(wire.Buffer)
	if a.session != nil {
		head.Session, head.Ack = a.session.Session, c.queue.ack()
		if err := a.body.Add(&head, nil); err != nil {
			return err
		}
	}
	a.body.Join(&frames)
	if a.body.Len() > wire.MaxRequest {
		return wire.Errorf(ErrTooLarge, "a request of %d bytes is past the limit of %d", a.body.Len(), wire.MaxRequest)
	}
	req.ContentLength = int64(a.body.Len())
	c.bytesSent.Add(req.ContentLength)
	if !a.req.housekeeping {
		c.requests.Add(1)
	}
	return nil
}

func (a *attempts) receive(resp *http.Response) error {
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return refusal(a.req.route, resp)
	}
	if a.req.open {
		a.troubled, a.broken = time.Time{}, time.Time{}
		defer func(accepted time.Time) {
			// A stream that has served for a while is resumed without delay.
			if time.Since(accepted) > time.Second {
				a.failures = 0
			}
		}(time.Now())
	}
	body := io.Reader(resp.Body)
	if resp.Header.Get("Content-Encoding") == "zstd" {
		if !a.compressed {
			return wire.Errorf(ErrProtocol, "the reply is compressed, which was not asked for")
		}
		decompressed, err := wire.Decompress(body)
		if err != nil {
			return err
		}
		defer decompressed.Close()
		body = decompressed
	}
	if a.req.read != nil {
		if err := a.req.read(a.session, wire.NewReader(body)); err != nil {
			return err
		}
	}
	if !a.req.open {
		// Only a reply that was read to its end leaves its connection fit for reuse.
		_, _ = io.CopyN(io.Discard, resp.Body, 4096)
	}
	return nil
}

// refusedError is a reply from the server that says that it did nothing.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// requestCodes are those with which a server refuses a whole request. Another
// comes from a gateway, whose "not_found" must not pass for a missing file.
var requestCodes = []Code{
	ErrBusy, ErrUnauthorized, ErrVersion, ErrProtocol, ErrLimit, ErrTooLarge, wire.CodeSessionLost, ErrWorkspaceGone, ErrUnavailable,
}

func refusal(route string, resp *http.Response) error {
	var stated Error
	err := json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(&stated)
	// A command's request may also fail as its program or its directory does.
	ofCommand := route == wire.RouteProcess && resp.StatusCode == http.StatusBadRequest && stated.Code != ""
	if err == nil && (ofCommand || slices.Contains(requestCodes, stated.Code)) {
		if stated.Code != ErrExecFailed {
			stated.Errno = 0
		}
		if stated.Code == ErrUnavailable {
			return stated.Cleaned()
		}
		return refusedError{stated.Cleaned()}
	}
	// Something in between has answered, such as a proxy.
	switch code := resp.StatusCode; code {
	case http.StatusConflict, http.StatusTooManyRequests:
		return refusedError{wire.Errorf(ErrBusy, "the server is busy")}
	case http.StatusUnauthorized, http.StatusForbidden:
		return refusedError{wire.Errorf(ErrUnauthorized, "the server refused the token")}
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return wire.Errorf(ErrUnavailable, "the server answered %d %s", code, http.StatusText(code))
	default:
		return wire.Errorf(ErrProtocol, "the answer was %d %s: is that a sandmount server?", code, http.StatusText(code))
	}
}

// judge decides whether to try again, and if not, what the exchange's error is.
func (a *attempts) judge(ctx context.Context, _ *http.Response, err error) (bool, error) {
	if err == nil {
		return false, nil
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok && wrapped.URL == a.req.route {
		err = wrapped.Err
	}
	_, refused := errors.AsType[refusedError](err)
	if !refused && !errors.Is(err, ErrNotSent) && a.req.missed != nil {
		a.req.missed(a.session)
	}
	if errors.Is(err, ErrWorkspaceGone) && !a.probing {
		// On a polled carrier, the ping that would tell of it may be minutes away.
		a.client.link.fail(a.session, err)
	}
	if ctx.Err() != nil || permanent(err) {
		return false, err
	}
	if a.failures++; a.troubled.IsZero() {
		a.troubled = time.Now()
	}
	c := a.client
	if errors.Is(err, ErrBusy) {
		a.broken = time.Time{}
		if time.Since(a.troubled) < c.Patience() {
			return true, nil
		}
		return false, fmt.Errorf("gave up after %s: %w", c.Patience(), err)
	}
	if a.probing {
		if errors.Is(err, wire.CodeSessionLost) {
			return false, err
		}
		return false, unavailableError{err}
	}
	c.link.fail(a.session, err)
	if a.broken.IsZero() {
		a.broken = time.Now()
	}
	if time.Since(a.broken) < c.opts.IOTimeout {
		return true, nil
	}
	return false, unavailableError{err}
}

// unavailableError keeps a transport fault's text, but hides its errno: a
// missing socket must not pass for a missing file.
type unavailableError struct{ cause error }

func (e unavailableError) Error() string { return "reach the sandbox: " + e.cause.Error() }

func (e unavailableError) Unwrap() []error {
	found := []error{&Error{Code: ErrUnavailable, Message: e.Error()}}
	if errors.Is(e.cause, ErrNotSent) {
		found = append(found, ErrNotSent)
	}
	if quiet, ok := errors.AsType[silenceError](e.cause); ok {
		found = append(found, quiet)
	}
	return found
}

// backoff doubles from least to most, and picks at random from the upper half.
func backoff(least, most time.Duration, attempt int) time.Duration {
	wait := min(least<<min(attempt, 20), most)
	return wait/2 + rand.N(wait/2+1)
}
