package wire

import (
	"crypto/ecdh"
	"crypto/hpke"
	"fmt"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/zstd"
)

// A relay shares its output with login banners and shell warnings, so what it
// says is on lines of their own: RelayPrefix, a word, and perhaps a value.
const (
	RelayPrefix = "sandmount-relay: "

	// RelayReady is followed by the server's side of an HTTP/2 connection.
	RelayReady = "ready"
	// RelayNeed asks for the binary. Its value is the output of "uname -sm".
	RelayNeed = "need"
	// RelayTerminal says that the shell's input is a terminal.
	RelayTerminal = "terminal"
	// RelayPath gives the path of the installed binary.
	RelayPath = "path"
	// RelayKey gives the public key for SealCalls, in base64.
	RelayKey = "key"
	// RelayAnswers gives the result of PackAnswers, in base64.
	RelayAnswers = "answers"
	// RelayUnsent says why no call of a batch reached the server.
	RelayUnsent = "unsent"
)

// Limits on a batch of relayed calls.
const (
	MaxRelayCalls = 32
	// MaxRelayBytes bounds the calls of a batch, and likewise its answers,
	// before compression.
	MaxRelayBytes = 128 << 20
)

// RelayCall is an HTTP request that travels in a command.
type RelayCall struct {
	Method string              `cbor:"1,keyasint"`
	Target string              `cbor:"2,keyasint"`
	Header map[string][]string `cbor:"3,keyasint,omitempty"`
	Body   []byte              `cbor:"4,keyasint,omitempty"`
}

// RelayAnswer is the server's whole response to a RelayCall, or the Failure
// that prevented one. The call may have had its effect all the same.
type RelayAnswer struct {
	Status  int                 `cbor:"1,keyasint,omitempty"`
	Header  map[string][]string `cbor:"2,keyasint,omitempty"`
	Body    []byte              `cbor:"3,keyasint,omitempty"`
	Failure string              `cbor:"4,keyasint,omitempty"`
}

// sealContext versions the format of a sealed batch.
const sealContext = "sandmount relay calls v1"

// RelayKEM is the kind of key that calls are sealed to.
func RelayKEM() hpke.KEM { return hpke.DHKEM(ecdh.X25519()) }

// SealCalls compresses and encrypts a batch. daiv-sandbox logs the text of
// every command, and calls hold file contents and environment variables.
func SealCalls(key hpke.PublicKey, calls []RelayCall) ([]byte, error) {
	packed, err := packBatch(calls)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES128GCM(), []byte(sealContext), packed)
}

// OpenCalls undoes SealCalls.
func OpenCalls(key hpke.PrivateKey, sealed []byte) ([]RelayCall, error) {
	packed, err := hpke.Open(key, hpke.HKDFSHA256(), hpke.AES128GCM(), []byte(sealContext), sealed)
	if err != nil {
		return nil, fmt.Errorf("decrypt batch: %w", err)
	}
	return unpackBatch[RelayCall](packed)
}

// PackAnswers compresses the answers to a batch.
func PackAnswers(answers []RelayAnswer) ([]byte, error) { return packBatch(answers) }

// UnpackAnswers undoes PackAnswers.
func UnpackAnswers(packed []byte) ([]RelayAnswer, error) { return unpackBatch[RelayAnswer](packed) }

func packBatch[T RelayCall | RelayAnswer](items []T) ([]byte, error) {
	plain, err := cbor.Marshal(items)
	if err != nil {
		return nil, fmt.Errorf("encode batch: %w", err)
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return nil, fmt.Errorf("compress batch: %w", err)
	}
	return encoder.EncodeAll(plain, nil), nil
}

func unpackBatch[T RelayCall | RelayAnswer](packed []byte) ([]T, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxRelayBytes), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, fmt.Errorf("decompress batch: %w", err)
	}
	defer decoder.Close()
	plain, err := decoder.DecodeAll(packed, nil)
	if err != nil {
		return nil, fmt.Errorf("decompress batch: %w", err)
	}
	mode, err := cbor.DecOptions{MaxArrayElements: MaxRelayCalls, MaxMapPairs: MaxRelayCalls}.DecMode()
	if err != nil {
		return nil, fmt.Errorf("decode batch: %w", err)
	}
	var items []T
	if err := mode.Unmarshal(plain, &items); err != nil {
		return nil, fmt.Errorf("decode batch: %w", err)
	}
	return items, nil
}
