package via_test

import (
	"context"
	"fmt"
	"io"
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

// Any prefix that runs its arguments will do. This one stays on this machine.
func ExampleCommand() {
	shell, err := via.Command("env PLACE=here")(context.Background())
	if err != nil {
		fmt.Println(err)
		return
	}
	defer shell.Close()
	fmt.Fprintln(shell, `echo "a shell runs $PLACE"; exit`)
	output, err := io.ReadAll(shell)
	fmt.Printf("%q %v\n", output, err)
	// Output: "a shell runs here\n" <nil>
}
