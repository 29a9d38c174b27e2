// Package wire defines, once for both ends, the messages between a client and
// the server in a sandbox.
//
// Every call is an HTTP POST whose request and reply are sequences of frames.
// A request opens with a [Head] that names its session; the handshake alone has
// none. A reply with a status other than 200 is one [Error] as JSON.
//
// Names, paths and contents are bytes. Paths are slash-separated and relative
// to the root, which is "". Times are nanoseconds since the Unix epoch.
//
// # Stamps
//
// The server numbers what it sees from one counter. It takes a stamp before it
// looks at a file, and after it learns of a change. So of two statements about
// the same thing, the one with the higher stamp is to be believed, whichever
// arrives first; if it is wrong, a change with a higher stamp is on its way.
package wire
