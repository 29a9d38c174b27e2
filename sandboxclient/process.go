package sandboxclient

import (
	"io"
	"time"
)

// Command describes a program to run in the sandbox.
type Command struct {
	// Args is the program and its arguments. No shell reads them. A program
	// named without a slash is looked up in the command's own PATH.
	Args []string
	// Dir is the working directory, relative to the workspace root.
	Dir string
	// Env holds NAME=VALUE pairs that are added to the server's environment.
	// Neither end logs or stores them.
	Env []string

	// Stdin is the command's input; nil is empty. The contents of a small
	// *bytes.Reader, *bytes.Buffer or *strings.Reader travel with the request
	// that starts the command.
	Stdin io.Reader
	// Stdout and Stderr receive the command's output; nil discards it. They
	// are never called at the same time, and a slow writer slows the command.
	Stdout, Stderr io.Writer

	// TTY, if set, runs the command on a new terminal of that size, whose
	// output all goes to Stdout.
	TTY *WindowSize
	// Timeout, if positive, is how long the command may run before its whole
	// process group is killed.
	Timeout time.Duration
}

// WindowSize is the size of a terminal, in characters.
type WindowSize struct {
	Rows, Cols uint16
}
