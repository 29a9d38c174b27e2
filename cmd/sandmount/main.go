// Sandmount makes sure that a coding agent's sandbox exists, mounts its
// workspace on this machine, and publishes the repository in it with
// credentials that never enter it. Run "sandmount help" for the commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks the command to wind up; a second one ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(newApp(os.Stdin, os.Stdout, os.Stderr).run(ctx, os.Args[1:]))
}
