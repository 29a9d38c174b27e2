package activity

import "bytes"

// MaxRecord is the length of the longest line that is read. A longer one is
// stepped over and counted.
const MaxRecord = 16 << 20

const (
	byteOrderMark = "\ufeff"
	// framing is what a line may have beyond MaxRecord without being oversized.
	framing = len(byteOrderMark + "\r")
)

// A splitter cuts a stream into lines, wherever its pieces end.
type splitter struct {
	// partial is the line so far, unless that is already oversized.
	partial [][]byte
	size    int
}

// feed passes each line that data completes to line, without its framing, and
// nil for one that is oversized. Blank lines are dropped.
func (s *splitter) feed(data []byte, line func([]byte)) {
	for {
		piece, rest, complete := bytes.Cut(data, []byte("\n"))
		s.size += len(piece)
		switch {
		case s.size > MaxRecord+framing:
			s.partial = nil
		case !complete:
			s.partial = append(s.partial, bytes.Clone(piece))
		default:
			s.partial = append(s.partial, piece)
		}
		if !complete {
			return
		}
		s.flush(line)
		data = rest
	}
}

// flush ends the line so far.
func (s *splitter) flush(line func([]byte)) {
	text := bytes.TrimSuffix(bytes.TrimPrefix(bytes.Join(s.partial, nil), []byte(byteOrderMark)), []byte("\r"))
	oversized := s.size > MaxRecord+framing || len(text) > MaxRecord
	*s = splitter{}
	if oversized {
		line(nil)
	} else if text = bytes.TrimSpace(text); len(text) > 0 {
		line(text)
	}
}
