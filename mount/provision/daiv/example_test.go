package daiv_test

import (
	"context"
	"fmt"
	"os"

	"github.com/sandmount/sandmount/mount/provision"
	"github.com/sandmount/sandmount/mount/provision/daiv"
	"github.com/sandmount/sandmount/mount/provision/sqlite"
	api "github.com/sandmount/sandmount/sandboxclient/daiv"
)

// Give a session a sandbox on a daiv-sandbox server.
func Example() {
	ctx := context.Background()
	client, err := api.New("http://localhost:8000", os.Getenv("DAIV_KEY"), api.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	store, err := sqlite.Open(ctx, "sandboxes.db")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer store.Close()
	provider := daiv.New(daiv.Config{Client: client, Server: "/usr/local/bin/sandmount"})
	core, err := provision.New(ctx, provision.Config{Store: store, DefaultProvider: "daiv", Providers: map[string]provision.Provider{"daiv": provider}})
	if err != nil {
		fmt.Println(err)
		return
	}
	result, err := core.Ensure(ctx, provision.Request{Holder: provision.Session(provision.DefaultTenant, "review")})
	fmt.Println(result.Outcome, result.Record.SandboxID, err)
}
