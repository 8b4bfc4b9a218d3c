// Labctl starts and removes the lab and runs the demo. The Makefile calls it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

var errUsage = errors.New("usage: labctl up|down|demo")

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "labctl:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errUsage
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch args[0] {
	case "up":
		return up(ctx)
	case "down":
		return lab.Down(ctx, os.Stderr)
	case "demo":
		return demo(ctx)
	}
	return errUsage
}

func up(ctx context.Context) error {
	options, err := lab.OptionsFromEnv()
	if err != nil {
		return err
	}
	l, err := lab.Up(ctx, options)
	if err != nil {
		return err
	}
	fmt.Printf("Open a shell on the manager: docker exec -it %s sh\n", l.Manager.Container)
	fmt.Printf("Or reach its engine from here: export DOCKER_HOST=%s\n", l.Manager.Engine.DaemonHost())
	return l.Detach()
}
