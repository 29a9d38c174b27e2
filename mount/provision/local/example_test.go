package local_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandmount/sandmount/mount/provision"
	"github.com/sandmount/sandmount/mount/provision/local"
)

// With no bubblewrap, and no leave to do without, the provider refuses before it starts anything.
func Example() {
	provider, err := local.New(local.Config{Dir: "/var/lib/agents/local", Server: "/bin/true"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(provider.Prepare(context.Background(), provision.Spec{Network: provision.NetworkOpen}))
	// Output: the sandbox cannot be isolated: bubblewrap is not installed; install or allow it, or use the docker provider
}
