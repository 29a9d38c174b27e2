package via_test

import (
	"context"
	"fmt"
	"os"

	"github.com/sandmount/sandmount/sandboxclient"
	"github.com/sandmount/sandmount/sandboxclient/via"
)

// Run a command in a workspace that ssh reaches.
func Example() {
	ctx := context.Background()
	carrier, err := via.Dial(ctx, via.Command("ssh box"), via.Options{Root: "/srv/workspace", Binary: "/usr/local/bin/sandmount"})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer carrier.Close()
	client, err := sandboxclient.Connect(ctx, carrier, sandboxclient.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer client.Close()
	fmt.Println(client.Run(ctx, sandboxclient.Command{Args: []string{"make", "test"}, Dir: "repo", Stdout: os.Stdout, Stderr: os.Stderr}))
}
