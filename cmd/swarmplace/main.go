// Command swarmplace places Docker Swarm services by live load.
package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/internal/badinput"
)

// The exit codes.
const (
	exitOK = iota
	exitFailed
	exitBadInput
	exitNoFit
)

// noFit ends a command whose plan, already printed, has a refused service.
type noFit struct{ error }

var errNoFit = noFit{errors.New("the stack does not fit, so none of it was deployed")}

func main() {
	// With SIGPIPE caught, a closed pipe cannot kill a deploy while a service is narrowed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, out: render.NewOutput(stdout), err: render.NewOutput(stderr)}
	a.args = a.asPlugin(args)
	root := a.rootCommand()
	root.SetArgs(a.args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	a.err.Error(err)
	switch {
	case !a.started:
		a.err.Line("See `%s --help`.", command.CommandPath())
		return exitBadInput
	case errors.As(err, &noFit{}):
		return exitNoFit
	case badinput.Is(err):
		return exitBadInput
	}
	return exitFailed
}
