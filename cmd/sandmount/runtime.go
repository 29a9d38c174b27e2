package main

import (
	"runtime"
	"runtime/debug"
)

// paceCollector suits the garbage collector to a process that moves file data in
// buffers of a megabyte, and may hold a large cache. It lets the heap grow by a
// small share only, to keep within the cache's budget, but counts slack more bytes
// than there are, so that a small heap is not collected every few buffers. Those
// bytes are never touched, and so take no memory. They count until done is called.
func paceCollector(slack int64) (done func()) {
	debug.SetGCPercent(30)
	ballast := make([]byte, slack)
	return func() { runtime.KeepAlive(ballast) }
}

// makeRoomForFUSE is called once a mount is being served. Its readers, one for each
// processor and one more, wait in read(2), where each holds its processor until the
// runtime takes it back. Replies from the sandbox would wait as long for one.
func makeRoomForFUSE() { runtime.GOMAXPROCS(2*runtime.GOMAXPROCS(0) + 2) }
