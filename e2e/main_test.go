// Package e2e tests swarmplace on a real Swarm; see docs/internals/lab.md.
// The tests share one lab, so none of them may call t.Parallel.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// shared is the lab, which the first test that needs it brings up.
var shared struct {
	lab *lab.Lab
	err error
}

func TestMain(m *testing.M) {
	code := m.Run()
	if errors.Is(shared.err, lab.ErrNoEngine) {
		fmt.Fprintf(os.Stderr, "\n*** THE LAB TESTS DID NOT RUN: %v\n\n", shared.err)
	}
	if shared.lab != nil {
		if err := shared.lab.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "take the lab down:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// freshLab returns the lab as a Swarm, empty and ready. If the test fails, the agents' logs are printed.
func freshLab(tb testing.TB) *lab.Lab {
	tb.Helper()
	return freshLabAs(tb, false)
}

func freshLabAs(tb testing.TB, noSwarm bool) *lab.Lab {
	tb.Helper()
	if testing.Short() {
		tb.Skip("-short skips the lab tests")
	}
	switch {
	case shared.lab != nil:
		must(tb, shared.lab.ResetAs(tb.Context(), noSwarm))
	case shared.err == nil:
		var options lab.Options
		if options, shared.err = lab.OptionsFromEnv(); shared.err == nil {
			options.NoSwarm = noSwarm
			shared.lab, shared.err = lab.Up(tb.Context(), options)
		}
	}
	if errors.Is(shared.err, lab.ErrNoEngine) && os.Getenv("CI") == "" {
		tb.Skip("NOT RUN:", shared.err)
	}
	must(tb, shared.err)
	tb.Cleanup(func() {
		if tb.Failed() {
			logAgents(context.WithoutCancel(tb.Context()), tb)
		}
	})
	return shared.lab
}

func runsAll() bool { return os.Getenv("SWARMPLACE_LAB_TESTS") == "all" }

// long marks a test that CI has no time for.
func long(tb testing.TB) {
	tb.Helper()
	if !runsAll() {
		tb.Skip("make chaos runs this")
	}
}

// need returns the path of a program, without which a test is skipped, except in CI.
func need(tb testing.TB, program string) string {
	tb.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") == "" {
		tb.Skip("NOT RUN: there is no", program, "command")
	}
	must(tb, err)
	return path
}

func logAgents(ctx context.Context, tb testing.TB) {
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	if shared.lab.IsSwarm() {
		const describe = `for s in $(docker service ls -q); do docker service inspect -f '{{.Spec.Name}} {{json .UpdateStatus}}' $s; docker service ps $s; done`
		services, _ := shared.lab.Manager.Run(ctx, "sh", "-c", describe) // the manager may be what has failed
		tb.Logf("services:\n%s", services.Stdout)
	}
	for _, n := range shared.lab.Nodes {
		log, err := n.AgentLog(ctx)
		if err != nil {
			log = err.Error()
		}
		tb.Logf("agent of %s:\n%s", n.Name, log)
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func equal[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}
