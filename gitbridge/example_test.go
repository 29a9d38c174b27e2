package gitbridge_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandmount/sandmount/gitbridge"
)

// Publishing a plain clone. For a sandbox, gitbridge.New(client, opts) gives the same Bridge.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	setup := exec.Command("sh", "-ec", "git init -q --bare remote.git; git clone -q remote.git work; echo hello >work/greeting")
	setup.Dir = dir
	if err := setup.Run(); err != nil {
		log.Print(err)
		return
	}

	ctx := context.Background()
	bridge, err := gitbridge.OpenClone(ctx, filepath.Join(dir, "work"), gitbridge.Options{
		Env:    []string{"PATH=" + os.Getenv("PATH")},
		Author: gitbridge.Identity{Name: "Ada", Email: "ada@example.com"},
	})
	if err != nil {
		log.Print(err)
		return
	}
	for range 2 {
		result, err := bridge.Publish(ctx, gitbridge.PublishOptions{Message: "Add a greeting"})
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(result.Outcome, result.Branch)
	}
	// Output:
	// published add-a-greeting
	// unchanged add-a-greeting
}
