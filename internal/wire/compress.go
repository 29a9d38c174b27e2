package wire

import (
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// Setting a coder up costs more than most replies do.
var encoders, decoders sync.Pool

// Compressor writes one zstd stream.
type Compressor struct{ *zstd.Encoder }

// Compress starts a stream on w.
func Compress(w io.Writer) (Compressor, error) {
	if e, ok := encoders.Get().(*zstd.Encoder); ok {
		e.Reset(w)
		return Compressor{e}, nil
	}
	e, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(Window), zstd.WithEncoderCRC(false))
	return Compressor{e}, err
}

// Close ends the stream.
func (c Compressor) Close() error {
	defer encoders.Put(c.Encoder)
	return c.Encoder.Close()
}

type decompressor struct{ *zstd.Decoder }

// Decompress reads the stream in r, in memory that the stream cannot enlarge.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	if d, ok := decoders.Get().(*zstd.Decoder); ok {
		return decompressor{d}, d.Reset(r)
	}
	d, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(Window))
	return decompressor{d}, err
}

func (d decompressor) Close() error {
	defer decoders.Put(d.Decoder)
	return d.Reset(nil)
}
