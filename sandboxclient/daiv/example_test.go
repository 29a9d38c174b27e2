package daiv_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"

	"github.com/sandmount/sandmount/sandboxclient"
	"github.com/sandmount/sandmount/sandboxclient/daiv"
)

// Run a command, in a session that another client is using at first.
func Example() {
	var asked atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !asked.Swap(true) {
			http.Error(w, `{"detail": "Session is busy"}`, http.StatusConflict)
			return
		}
		fmt.Fprint(w, `{"results": [{"output": "2 passed", "exit_code": 0}]}`)
	}))
	defer server.Close()

	api, err := daiv.New(server.URL, "the key", daiv.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(api.Run(context.Background(), "4f0c", daiv.Commands{Lines: []string{"pytest -q"}}))
	// Output: [{2 passed 0}] <nil>
}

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
