package sandboxclient

import (
	"cmp"
	"time"
)

// The bounds of a window, and its size before anything has been measured.
const (
	leastWindow = 256 << 10
	firstWindow = 4 << 20
	mostWindow  = 32 << 20
)

// The bounds of a window's portion.
const (
	leastPortion = leastWindow / 4
	mostPortion  = 1 << 20
)

// window keeps enough bytes in flight to fill the link, and few enough that they
// do not queue in front of other calls. It aims for a small multiple of the
// measured rate times the round trip. Its owner guards it.
type window struct {
	size, inFlight int64
	trips          int
	// delivered counts all bytes that have arrived.
	delivered int64
}

// trip is one request within a window.
type trip struct {
	bytes, deliveredBefore int64
	started                time.Time
}

// admits lets two requests travel whatever their size, or the link would rest for
// a round trip after each.
func (w *window) admits(bytes int64) bool {
	if w.size == 0 {
		w.size = firstWindow
	}
	return w.trips < 2 || w.inFlight+bytes <= w.size
}

// portion is the size of request of which enough fit to keep the link evenly full.
func (w *window) portion() int64 {
	return min(max(cmp.Or(w.size, firstWindow)/4&^(leastPortion-1), leastPortion), mostPortion)
}

func (w *window) begin(bytes int64) trip {
	w.inFlight, w.trips = w.inFlight+bytes, w.trips+1
	return trip{bytes: bytes, deliveredBefore: w.delivered, started: time.Now()}
}

func (w *window) end(t trip, arrived bool, roundTrip time.Duration) {
	full := 2*w.inFlight > w.size
	w.inFlight, w.trips = w.inFlight-t.bytes, w.trips-1
	if !arrived {
		return
	}
	w.delivered += t.bytes
	// The allowance covers the time that both ends need to handle a request.
	const gain, allowance = 2.5, 10 * time.Millisecond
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
