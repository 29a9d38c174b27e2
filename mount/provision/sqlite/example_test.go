package sqlite_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sandmount/sandmount/mount/provision"
	"github.com/sandmount/sandmount/mount/provision/sqlite"
)

// Of two writers that read the same version, one wins. A Core does this for its caller.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(ctx, filepath.Join(dir, "store.db"))
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()

	for range 2 {
		fmt.Println(store.Put(ctx, &provision.Record{Holder: provision.Session("acme", "chat")}, provision.Unlimited))
	}
	// Output:
	// <nil>
	// stale record version
}
