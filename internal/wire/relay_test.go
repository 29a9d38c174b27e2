package wire_test

import (
	"reflect"
	"testing"

	"github.com/sandmount/sandmount/internal/wire"
)

func TestOnlyItsRelayOpensABatch(t *testing.T) {
	own, err := wire.RelayKEM().GenerateKey()
	if err != nil {
		t.Fatal(err)
	}
	other, err := wire.RelayKEM().GenerateKey()
	if err != nil {
		t.Fatal(err)
	}
	calls := []wire.RelayCall{{Method: "POST", Target: wire.RoutePing, Header: map[string][]string{"A": {"b"}}, Body: []byte{0xff}}}
	sealed, err := wire.SealCalls(own.PublicKey(), calls)
	if err != nil {
		t.Fatal(err)
	}
	if opened, err := wire.OpenCalls(own, sealed); err != nil || !reflect.DeepEqual(opened, calls) {
		t.Errorf("got %+v, %v", opened, err)
	}
	if _, err := wire.OpenCalls(other, sealed); err == nil {
		t.Error("another key opened the batch")
	}
}

func TestTooManyAnswersAreRefused(t *testing.T) {
	packed, err := wire.PackAnswers(make([]wire.RelayAnswer, wire.MaxRelayCalls+1))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := wire.UnpackAnswers(packed); err == nil {
		t.Error("they were accepted")
	}
}
