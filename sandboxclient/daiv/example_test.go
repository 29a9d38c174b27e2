package daiv_test

import (
	"context"
	"fmt"
	"os"

	"github.com/sandmount/sandmount/sandboxclient"
	"github.com/sandmount/sandmount/sandboxclient/daiv"
)

// Read a file's exact bytes from a session that daiv made.
func ExampleClient_Carrier() {
	ctx := context.Background()
	api, err := daiv.New("http://localhost:8000", os.Getenv("DAIV_KEY"), daiv.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	carrier, err := api.Carrier(os.Getenv("DAIV_SESSION"), "/usr/local/bin/sandmount")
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
	fmt.Println(client.ReadFile(ctx, "repo/logo.png"))
}
