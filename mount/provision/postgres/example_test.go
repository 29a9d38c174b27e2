package postgres_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandmount/sandmount/mount/provision/postgres"
)

// Every replica opens the same database, and passes the store to provision.New.
func Example() {
	ctx := context.Background()
	store, err := postgres.Open(ctx, "postgres://agents@db.example/agents?sslmode=verify-full")
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()
	records, err := store.List(ctx, "acme")
	fmt.Println(len(records), err)
}
