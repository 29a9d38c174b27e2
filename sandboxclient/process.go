package sandboxclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/sandmount/sandmount/internal/wire"
)

// ErrCommandTimeout says that a command was killed at its Timeout.
var ErrCommandTimeout = errors.New("the command timed out")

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
	// that starts the command. A Read that is blocked when the command ends is
	// not waited for, and its bytes are dropped.
	Stdin io.Reader
	// Stdout and Stderr receive the command's output; nil discards it. They
	// are never called at the same time, and a slow writer slows the command.
	Stdout, Stderr io.Writer

	// TTY, if set, runs the command on a new terminal of that size, whose
	// output all goes to Stdout.
	TTY *WindowSize
	// Timeout, if positive, is how long the command may run before it is
	// killed, with all its children but those that called setsid.
	Timeout time.Duration
}

// WindowSize is the size of a terminal, in characters.
type WindowSize struct {
	Rows, Cols uint16
}

// Run starts a command and waits for it; see [Client.Start] and [Process.Wait].
// A short command with small input costs one round trip.
func (c *Client) Run(ctx context.Context, cmd Command) (exitCode int, err error) {
	p, err := c.Start(ctx, cmd)
	if err != nil {
		return -1, err
	}
	return p.Wait()
}

// Start settles the client's queued writes, and returns once the command is
// running. A program that cannot be run gives [ErrExecFailed], with the errno
// that says why.
//
// The command starts at most once, and goes on through a broken link with no
// byte lost or doubled. It is hung up, by SIGHUP and two seconds later SIGKILL,
// if ctx ends, if one of its streams fails on this side, if the client is
// closed, or if the link stays down for the I/O timeout.
func (c *Client) Start(ctx context.Context, cmd Command) (*Process, error) {
	if err := c.Flush(ctx); err != nil {
		return nil, err
	}
	id, err := c.commands.add()
	if err != nil {
		return nil, err
	}
	p := &Process{client: c, id: id, cmd: cmd, started: make(chan struct{}), done: make(chan struct{}), news: make(chan struct{}, 1)}
	p.changed = sync.NewCond(&p.mu)
	p.life, p.end = context.WithCancelCause(ctx)
	go p.run()
	select {
	case <-p.started:
	case <-p.done:
	}
	if !p.hasStarted() {
		return nil, p.err
	}
	return p, nil
}

// Process is a command that has started. It is safe for concurrent use.
type Process struct {
	client *Client
	id     uint64
	cmd    Command
	// life ends when nothing more is to be said to the server about the command.
	life context.Context
	end  context.CancelCauseFunc
	// started is closed by the server's first reply, and done once err is set.
	started, done chan struct{}
	err           error
	// news cuts short the pause between two polls.
	news chan struct{}

	// controlling keeps signals and resizes in order. It is taken before mu.
	controlling sync.Mutex
	controls    uint64

	mu sync.Mutex
	// changed is broadcast on any change to the fields below, and when life ends.
	changed *sync.Cond
	// session is the one in which the command may have started, if any.
	session *session
	input   processInput
	output  processOutput
	exit    *wire.ProcessExit
}

// Wait returns once the command has ended and all its output has been written.
// Children that it left in the background are not waited for: they go on, and
// what they print is dropped.
//
// A command that fails is not an error. Its exit code is its status, or 128 plus
// the number of the signal that killed it; with an error other than
// [ErrCommandTimeout], it is -1.
func (p *Process) Wait() (exitCode int, err error) {
	<-p.done
	switch {
	case p.err != nil:
		return -1, p.err
	case p.exit.TimedOut:
		return p.exit.Code, fmt.Errorf("%w after %s", ErrCommandTimeout, p.cmd.Timeout)
	}
	return p.exit.Code, nil
}

// Signal sends a signal to the command's process group, once. It does nothing
// if the command has ended.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	return p.control(ctx, wire.ProcessControl{Signal: int(signal)})
}

// Resize changes the size of the command's terminal.
func (p *Process) Resize(ctx context.Context, size WindowSize) error {
	return p.control(ctx, wire.ProcessControl{Resize: (*wire.WindowSize)(&size)})
}

func (p *Process) control(ctx context.Context, control wire.ProcessControl) error {
	p.controlling.Lock()
	defer p.controlling.Unlock()
	if p.life.Err() != nil {
		return nil
	}
	p.controls++
	control.Seq = p.controls
	if err := p.tell(ctx, wire.ProcessRequest{Control: &control}, nil); p.life.Err() == nil {
		return err
	}
	return nil
}

func (p *Process) hasStarted() bool {
	select {
	case <-p.started:
		return true
	default:
		return false
	}
}

// run is the life of a command. Its output is written by a goroutine apart from
// the one that receives it, so that a slow writer holds up no connection.
func (p *Process) run() {
	defer close(p.done)
	context.AfterFunc(p.life, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.changed.Broadcast()
	})
	input, whole := smallInput(p.cmd.Stdin)
	if !whole {
		go p.readInput()
		go p.sendInput()
	}
	if !p.client.traits.Polled {
		go p.acknowledge()
	}
	written := make(chan error, 1)
	go func() { written <- p.writeOutput() }()

	p.end(p.follow(input, whole))
	p.mu.Lock()
	p.output.ended = true
	p.changed.Broadcast()
	p.mu.Unlock()
	if p.exit == nil {
		p.err = context.Cause(p.life)
	}
	mayRun := p.exit == nil && p.session != nil && !errors.Is(p.err, ErrExecFailed)
	p.client.release(p.life, p.id, mayRun)
	if err := <-written; err != nil {
		p.err = err
	}
}

// await waits until ready holds, and reports false if life ended first. The
// caller holds mu.
func (p *Process) await(ready func() bool) bool {
	for p.life.Err() == nil && !ready() {
		p.changed.Wait()
	}
	return p.life.Err() == nil
}
