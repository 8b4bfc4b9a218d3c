package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"
)

// A Command is a program to run on a node, as root.
type Command struct {
	Args  []string
	Stdin string
	// Env holds further NAME=VALUE pairs.
	Env []string
	// Dir defaults to /work, which Reset empties.
	Dir string
}

// A Result is what a command left behind. Signal N shows as exit code 128+N.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\nstdout:\n%s\nstderr:\n%s", r.ExitCode, r.Stdout, r.Stderr)
}

// Run runs a program to its end. A non-zero exit code is not an error.
func (n *Node) Run(ctx context.Context, args ...string) (Result, error) {
	return n.Exec(ctx, Command{Args: args})
}

// Exec is Run with input, environment and folder.
func (n *Node) Exec(ctx context.Context, command Command) (Result, error) {
	p, err := n.Start(ctx, command)
	if err != nil {
		return Result{}, err
	}
	return p.Wait(ctx)
}

// Output runs a program that must exit with 0, and returns its standard output.
func (n *Node) Output(ctx context.Context, args ...string) (string, error) {
	result, err := n.Run(ctx, args...)
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("%s on %s: %s", strings.Join(args, " "), n.Name, result)
	}
	return result.Stdout, err
}

// Pipe runs a command line with conn as its standard input and output, until either ends.
func (n *Node) Pipe(ctx context.Context, conn io.ReadWriteCloser, line string) {
	defer conn.Close()
	command := n.lab.machine.command(ctx, "docker", "exec", "-i", n.Container, "sh", "-c", line)
	command.Stdin, command.Stdout, command.WaitDelay = conn, conn, time.Millisecond
	_ = command.Run() // the other end sees it close
}

// WriteFile writes a file with mode 0600, making its folders. A relative path is under /work.
func (n *Node) WriteFile(ctx context.Context, path string, data []byte) error {
	_, err := n.labnode(ctx, string(data), "write", path)
	return err
}

// labnode runs one of the entry point's verbs.
func (n *Node) labnode(ctx context.Context, stdin string, args ...string) (string, error) {
	p, err := n.attach(ctx, Command{Args: append([]string{"labnode"}, args...), Stdin: stdin})
	if err != nil {
		return "", err
	}
	result, err := p.Wait(ctx)
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("%s on %s: %s", args[0], n.Name, strings.TrimSpace(result.Stderr+result.Stdout))
	}
	return result.Stdout, err
}

// A Process runs on a node until it ends, is signalled or the lab is reset.
type Process struct {
	// PID is the process's ID inside the node.
	PID int

	node           *Node
	execID         string
	stdout, stderr transcript
	done           chan struct{}
	streamErr      error
}

// Start starts a command in the background. The context bounds only the start.
func (n *Node) Start(ctx context.Context, command Command) (*Process, error) {
	command.Args = append([]string{"labnode", "run"}, command.Args...)
	p, err := n.attach(ctx, command)
	if err != nil {
		return nil, err
	}
	// labnode prints the process's ID before it becomes the command.
	if err := p.WaitOutput(ctx, "\n"); err != nil {
		return nil, err
	}
	line := p.stdout.cutLine()
	if p.PID, err = strconv.Atoi(line); err != nil {
		return nil, fmt.Errorf("start %v on %s: %s", command.Args, n.Name, line)
	}
	return p, nil
}

func (n *Node) attach(ctx context.Context, command Command) (*Process, error) {
	engine := n.lab.machine.engine
	created, err := engine.ExecCreate(ctx, n.Container, client.ExecCreateOptions{
		Cmd: command.Args, Env: command.Env, WorkingDir: command.Dir,
		AttachStdin: command.Stdin != "", AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return nil, fmt.Errorf("run %v on %s: %w", command.Args, n.Name, err)
	}
	stream, err := engine.ExecAttach(ctx, created.ID, client.ExecAttachOptions{})
	if err != nil {
		return nil, fmt.Errorf("run %v on %s: %w", command.Args, n.Name, err)
	}
	if command.Stdin != "" {
		go func() {
			// A command may end without reading its input; its exit code tells the rest.
			_, _ = io.WriteString(stream.Conn, command.Stdin)
			_ = stream.CloseWrite()
		}()
	}
	p := &Process{node: n, execID: created.ID, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer stream.Close()
		_, p.streamErr = stdcopy.StdCopy(&p.stdout, &p.stderr, stream.Reader)
	}()
	return p, nil
}

// Signal signals the process. It is an error if the process has ended.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	_, err := p.node.labnode(ctx, "", "signal", strconv.Itoa(p.PID), strconv.Itoa(int(signal)))
	return err
}

// Kill sends SIGKILL and waits for the end.
func (p *Process) Kill(ctx context.Context) error {
	if err := p.Signal(ctx, syscall.SIGKILL); err != nil {
		return err
	}
	_, err := p.Wait(ctx)
	return err
}

// Wait waits for the process to end. If the context ends first, the process runs on.
func (p *Process) Wait(ctx context.Context) (Result, error) {
	select {
	case <-p.done:
	case <-ctx.Done():
		return p.printed(), fmt.Errorf("process %d on %s is still running: %w", p.PID, p.node.Name, ctx.Err())
	}
	result := p.printed()
	if p.streamErr != nil {
		return result, p.streamErr
	}
	err := Wait(ctx, "an exit code from "+p.node.Name, func(ctx context.Context) error {
		state, err := p.node.lab.machine.engine.ExecInspect(ctx, p.execID, client.ExecInspectOptions{})
		if err != nil {
			return finalError{err}
		}
		if state.Running {
			return errors.New("the process is running")
		}
		result.ExitCode = state.ExitCode
		return nil
	})
	return result, err
}

// WaitOutput waits until the process has printed text on standard output.
func (p *Process) WaitOutput(ctx context.Context, text string) error {
	return poll(ctx, fmt.Sprintf("%q from a process on %s", text, p.node.Name), memoryPollInterval, func(context.Context) error {
		// Look at the end first, so that a last line is not missed.
		ended := p.ended()
		switch printed := p.printed(); {
		case strings.Contains(printed.Stdout, text):
			return nil
		case ended:
			return finalError{fmt.Errorf("it ended with %q", printed.Stdout+printed.Stderr)}
		default:
			return fmt.Errorf("it printed %q", printed.Stdout+printed.Stderr)
		}
	})
}

func (p *Process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *Process) printed() Result {
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String()}
}

// A transcript can be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text []byte
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data...)
	return len(data), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}

func (t *transcript) cutLine() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	line, rest, _ := strings.Cut(string(t.text), "\n")
	t.text = []byte(rest)
	return line
}

// A Load is what Hold takes from a node.
type Load struct {
	CPUs        float64
	MemoryBytes int64
}

// Hold puts a load on the node outside Swarm, and returns once the memory is resident.
// It lasts until the process is killed or the lab is reset.
func (n *Node) Hold(ctx context.Context, load Load) (*Process, error) {
	p, err := n.Start(ctx, Command{Args: []string{
		"workload", "--listen=", fmt.Sprint("--cpus=", load.CPUs), fmt.Sprint("--memory=", load.MemoryBytes),
	}})
	if err != nil {
		return nil, err
	}
	return p, p.WaitOutput(ctx, "ready\n")
}
