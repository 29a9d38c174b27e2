package docker_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandmount/sandmount/mount/provision"
	"github.com/sandmount/sandmount/mount/provision/docker"
)

// A service pulls its image as it starts, so that no first ensure waits for that.
func Example() {
	provider, err := docker.New(docker.Config{
		Host:        "ssh://agents@builder.example",
		Server:      "/usr/lib/agents/sandmount-linux-arm64",
		Image:       "docker.io/library/golang:1.26",
		MemoryBytes: 4 << 30,
		CPUs:        2,
	})
	if err != nil {
		log.Panic(err)
	}
	defer provider.Close()
	if err := provider.Prepare(context.Background(), provision.Spec{Progress: func(line string) { fmt.Println(line) }}); err != nil {
		log.Panic(err)
	}
}
