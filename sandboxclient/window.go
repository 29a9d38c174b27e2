package sandboxclient

import "time"

// The bounds of a window, and its size before anything has been measured.
const (
	leastWindow = 2 << 20
	firstWindow = 4 << 20
	mostWindow  = 32 << 20
)

// window keeps enough bytes in flight to fill the link, and few enough that they
// do not queue in front of other calls. It aims for a small multiple of the
// measured rate times the round trip. Its owner guards it.
type window struct {
	size, inFlight int64
	// delivered counts all bytes that have arrived.
	delivered int64
}

// trip is one request within a window.
type trip struct {
	bytes, deliveredBefore int64
	started                time.Time
}

func (w *window) admits(bytes int64) bool {
	if w.size == 0 {
		w.size = firstWindow
	}
	return w.inFlight == 0 || w.inFlight+bytes <= w.size
}

func (w *window) begin(bytes int64) trip {
	w.inFlight += bytes
	return trip{bytes: bytes, deliveredBefore: w.delivered, started: time.Now()}
}

func (w *window) end(t trip, arrived bool, roundTrip time.Duration) {
	full := 2*w.inFlight > w.size
	w.inFlight -= t.bytes
	if !arrived {
		return
	}
	w.delivered += t.bytes
	// The allowance covers the time that both ends need to handle a request.
	const gain, allowance = 3, 3 * time.Millisecond
	rate := float64(w.delivered-t.deliveredBefore) / max(time.Since(t.started), time.Microsecond).Seconds()
	want := min(max(int64(gain*rate*(roundTrip+allowance).Seconds()), leastWindow), mostWindow)
	switch {
	case want > w.size:
		w.size = want
	case full:
		// A window that was not used says nothing about the link.
		w.size -= (w.size - want) / 8
	}
}
