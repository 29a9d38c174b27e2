// Package lastline keeps a program's last word on why it failed.
package lastline

import "bytes"

// A Writer keeps the end of what is written to it. Output that is at hand converts to one.
type Writer []byte

func (w *Writer) Write(p []byte) (int, error) {
	const keep = 1 << 10
	*w = append(*w, p...)
	*w = (*w)[max(0, len(*w)-keep):]
	return len(p), nil
}

// String returns the last line that is not blank.
func (w Writer) String() string {
	text := bytes.TrimSpace(w)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}
