// Package proxy lends a carrier to other processes, so that they share a
// mount's link and need neither its credentials nor a login of their own.
package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync/atomic"

	"github.com/sandmount/sandmount/sandboxclient"
)

// faultHeader marks a reply that stands for an error of the lent carrier.
const faultHeader = "Sandmount-Carrier-Fault"

// A fault keeps all that a client asks of a carrier's error when it decides
// whether to retry, and whether a mutation may have happened.
type fault struct {
	Message string               `json:"message"`
	NotSent bool                 `json:"not_sent"`
	Cause   *sandboxclient.Error `json:"cause"`
}

func (f *fault) Error() string { return f.Message }

func (f *fault) Unwrap() (causes []error) {
	if f.NotSent {
		causes = append(causes, sandboxclient.ErrNotSent)
	}
	if f.Cause != nil {
		causes = append(causes, f.Cause)
	}
	return causes
}

// A Handler passes requests to a carrier, and streams the replies back.
type Handler struct {
	proxy    httputil.ReverseProxy
	requests atomic.Int64
}

// NewHandler lends carrier.
func NewHandler(carrier http.RoundTripper) *Handler {
	return &Handler{proxy: httputil.ReverseProxy{
		Rewrite:       func(*httputil.ProxyRequest) {},
		Transport:     carrier,
		FlushInterval: -1,
		// A reply that breaks off is the borrower's to report.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		ModifyResponse: func(resp *http.Response) error {
			resp.Header.Del(faultHeader)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			f := fault{Message: err.Error(), NotSent: errors.Is(err, sandboxclient.ErrNotSent)}
			errors.As(err, &f.Cause)
			w.Header().Set(faultHeader, "1")
			w.WriteHeader(http.StatusBadGateway)
			_ = json.NewEncoder(w).Encode(f) // the borrower has gone
		},
	}}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	h.requests.Add(1)
	// The server sends heartbeats while it still reads a long request.
	_ = http.NewResponseController(w).EnableFullDuplex()
	h.proxy.ServeHTTP(w, req)
}

// Requests counts the requests so far.
func (h *Handler) Requests() int64 { return h.requests.Load() }

// Borrow returns the carrier that a Handler lends at the end of socket.
func Borrow(socket sandboxclient.Carrier, traits sandboxclient.Traits) sandboxclient.Carrier {
	return borrowed{socket, traits}
}

type borrowed struct {
	sandboxclient.Carrier
	traits sandboxclient.Traits
}

func (b borrowed) Traits() sandboxclient.Traits { return b.traits }

func (b borrowed) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := b.Carrier.RoundTrip(req)
	if err != nil || resp.Header.Get(faultHeader) == "" {
		return resp, err
	}
	defer resp.Body.Close()
	f := new(fault)
	if err := json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(f); err != nil {
		return nil, fmt.Errorf("read the mount's answer: %w", err)
	}
	return nil, f
}
