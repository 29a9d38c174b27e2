package sandboxclient_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandmount/sandmount/internal/wire"
	"github.com/sandmount/sandmount/sandboxclient"
)

func TestOversizedCallsAreNotSent(t *testing.T) {
	r := newRig(t, sandboxclient.Options{})
	full := &sandboxclient.Write{Data: make([]byte, wire.MaxPayload)}
	for name, ops := range map[string][]sandboxclient.Op{
		"a batch":   slices.Repeat([]sandboxclient.Op{&sandboxclient.Stat{}}, wire.MaxBatch+1),
		"a request": {full, full},
		"a payload": {&sandboxclient.Write{Data: make([]byte, wire.MaxPayload+1)}},
		"a header":  {&sandboxclient.Remove{Name: strings.Repeat("n", wire.MaxHeader)}},
	} {
		_, err := r.client.Do(t.Context(), ops...)
		wantError(t, name, err, sandboxclient.ErrTooLarge, syscall.EFBIG)
	}
	if sent := r.client.Link().Requests; sent != 0 {
		t.Errorf("%d requests were made", sent)
	}
	must(t, r.client.WriteFile(t.Context(), "f", nil, 0o644))
}

func TestQueuedXattrsNeverOverfillARequest(t *testing.T) {
	r := newRig(t, sandboxclient.Options{})
	value := make([]byte, 512<<10)
	var answers sync.WaitGroup
	for range wire.MaxRequest/len(value) + 1 {
		answers.Add(1)
		r.client.Defer(&sandboxclient.SetXattr{Name: "other.x", Value: value}, func(result *sandboxclient.Result, err error) {
			defer answers.Done()
			if result == nil {
				t.Errorf("the server was not asked: %v", err)
			}
		})
	}
	answers.Wait()
}

func TestAChangeOutlivesItsContext(t *testing.T) {
	r := newRig(t, sandboxclient.Options{})
	r.inject(refuseToConnect)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := r.client.MkdirAll(ctx, "d", 0o755); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	r.mend()
	must(t, r.client.Flush(t.Context()))
	_, err := os.Stat(r.root + "/d")
	must(t, err)
}

func TestCloseAnswersEveryQueuedChange(t *testing.T) {
	r := newRig(t, sandboxclient.Options{})
	r.inject(refuseToConnect)
	waiting := r.later(&sandboxclient.Remove{Name: "f"})
	r.awaitLink(sandboxclient.LinkDown)
	must(t, r.client.Close())
	for _, outcome := range []<-chan error{waiting, r.later(&sandboxclient.Remove{Name: "f"})} {
		wantError(t, "a change", <-outcome, sandboxclient.ErrUnavailable, syscall.EIO)
	}
}
