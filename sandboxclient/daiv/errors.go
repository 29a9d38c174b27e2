package daiv

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/sandmount/sandmount/internal/wire"
)

// The two conflicts that are permanent. The third is [sandboxclient.ErrBusy].
var (
	ErrAlreadySeeded = errors.New("the session is already seeded")
	ErrNoEgress      = errors.New("the session has no egress proxy")
)

// StatusError is an HTTP failure. With errors.Is it matches [ErrAlreadySeeded],
// [ErrNoEgress], or the code [sandboxclient.ErrBusy], [sandboxclient.ErrUnauthorized],
// [sandboxclient.ErrWorkspaceGone] for a session that does not exist, or
// [sandboxclient.ErrUnavailable] for any other transient status.
type StatusError struct {
	Status int
	// Detail is daiv's own explanation, if it gave one.
	Detail string
}

func statusError(resp *http.Response) *StatusError {
	var body struct{ Detail json.RawMessage }
	_ = json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&body) // a 500 need not be JSON
	var detail string
	// A schema failure is a list, whose items also echo the input, secrets and all.
	var faults []struct {
		Loc []json.RawMessage
		Msg string
	}
	if json.Unmarshal(body.Detail, &detail) != nil && json.Unmarshal(body.Detail, &faults) == nil {
		var texts []string
		for _, fault := range faults {
			texts = append(texts, fmt.Sprintf("%s at %s", fault.Msg, fault.Loc))
		}
		detail = strings.Join(texts, "; ")
	}
	return &StatusError{Status: resp.StatusCode, Detail: (&wire.Error{Message: detail}).Cleaned().Message}
}

func (e *StatusError) Error() string {
	switch e.code() {
	case wire.CodeBusy:
		return "the daiv session is busy with another client's command"
	case wire.CodeUnauthorized:
		return fmt.Sprintf("daiv refused the API key (%d %s)", e.Status, e.Detail)
	case wire.CodeWorkspaceGone:
		return "the daiv session does not exist: the id is wrong, or it was removed or reaped, and its files with it"
	}
	text := fmt.Sprintf("daiv answered %d %s", e.Status, http.StatusText(e.Status))
	if e.Status == http.StatusNotFound || e.Status < http.StatusBadRequest {
		return text + "; check the URL"
	}
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}

// code goes by the detail, which alone tells the three 409s apart, and a missing
// session from a wrong URL.
func (e *StatusError) code() wire.Code {
	switch e.Status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return wire.CodeUnauthorized
	case http.StatusNotFound:
		if strings.HasPrefix(e.Detail, "Session not found") {
			return wire.CodeWorkspaceGone
		}
	case http.StatusConflict:
		if e.Detail == "Session is busy" {
			return wire.CodeBusy
		}
		if e.conflict() == nil {
			return wire.CodeUnavailable
		}
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return wire.CodeUnavailable
	}
	return wire.CodeProtocol
}

func (e *StatusError) conflict() error {
	switch {
	case e.Status != http.StatusConflict:
	case e.Detail == "Session already seeded":
		return ErrAlreadySeeded
	case strings.HasPrefix(e.Detail, "Session has no egress proxy"):
		return ErrNoEgress
	}
	return nil
}

// Unwrap returns the failure's structured form, and its conflict if it is one.
func (e *StatusError) Unwrap() []error {
	causes := []error{&wire.Error{Code: e.code(), Message: e.Error()}}
	if conflict := e.conflict(); conflict != nil {
		causes = append(causes, conflict)
	}
	return causes
}

// Transient reports whether a request that failed with err may succeed later:
// there was no whole response, or its status says so. Unless err is
// [sandboxclient.ErrBusy], the request may nevertheless have had its effect.
func Transient(err error) bool {
	if structured, ok := errors.AsType[*wire.Error](err); ok {
		return structured.Transient()
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, context.Canceled) {
		return false
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.ErrUnexpectedEOF)
}

func neverSent(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial" || errors.Is(err, wire.CodeBusy)
}

// checkText refuses what JSON would silently alter.
func checkText(code wire.Code, texts ...string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return wire.Errorf(code, "daiv's API takes only valid UTF-8")
		}
	}
	return nil
}
