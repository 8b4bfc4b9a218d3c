package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const labSmokeStack = `
version: "3.8"
services:
  server:
    image: registry:5000/workload:v2
    volumes: [data:/data]
    deploy:
      placement: {constraints: [node.hostname == big]}
  client:
    image: registry:5000/workload:v1
    secrets: [token]
    configs: [motd]
    healthcheck: {test: [CMD, /workload, health], interval: 2s}
    deploy:
      placement: {constraints: [node.hostname == small-1]}
secrets:
  token: {file: token.txt}
configs:
  motd: {file: token.txt}
volumes:
  data:
`

// TestLab checks the lab itself, using nothing of swarmplace but its agent.
func TestLab(t *testing.T) {
	long(t)
	l := freshLab(t)
	small := l.Node("small-1")
	output := func(t *testing.T, n *lab.Node, args ...string) string {
		t.Helper()
		printed, err := n.Output(t.Context(), args...)
		must(t, err)
		return strings.TrimSpace(printed)
	}

	t.Run("a command has input, outputs and an exit code", func(t *testing.T) {
		got, err := small.Exec(t.Context(), lab.Command{
			Args: []string{"sh", "-c", `cat; echo "$WORD" >&2; exit 3`}, Stdin: "in\n", Env: []string{"WORD=err"},
		})
		must(t, err)
		if want := (lab.Result{Stdout: "in\n", Stderr: "err\n", ExitCode: 3}); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	})

	t.Run("held memory is resident until a signal", func(t *testing.T) {
		const heldKiB = 200 << 10
		held, err := small.Hold(t.Context(), lab.Load{MemoryBytes: heldKiB << 10})
		must(t, err)
		var residentKiB int
		_, err = fmt.Sscanf(output(t, small, "grep", "VmRSS", fmt.Sprintf("/proc/%d/status", held.PID)), "VmRSS: %d", &residentKiB)
		must(t, err)
		if residentKiB < heldKiB {
			t.Errorf("%d KiB are resident, want at least %d", residentKiB, heldKiB)
		}
		must(t, held.Signal(t.Context(), syscall.SIGTERM))
		result, err := held.Wait(t.Context())
		must(t, err)
		if result.ExitCode != 0 {
			t.Errorf("after SIGTERM: %v", result)
		}
	})

	t.Run("a task reads its secret and reaches another node", func(t *testing.T) {
		ctx := t.Context()
		must(t, l.Manager.WriteFile(ctx, "stack.yml", []byte(labSmokeStack)))
		must(t, l.Manager.WriteFile(ctx, "token.txt", []byte("sesame")))
		output(t, l.Manager, "docker", "stack", "deploy", "-c", "stack.yml", "smoke")
		got, err := l.WaitStack(ctx, "smoke")
		must(t, err)
		if want := map[string]int{"big": 1, "small-1": 1}; !maps.Equal(got, want) {
			t.Fatalf("tasks run on %v, want %v", got, want)
		}
		task := output(t, small, "docker", "ps", "-q")
		if got := output(t, small, "docker", "exec", task, "/workload", "cat", "/run/secrets/token"); got != "sesame" {
			t.Errorf("the secret reads %q", got)
		}
		must(t, lab.Wait(ctx, "an answer over the overlay network", func(ctx context.Context) error {
			answer, err := small.Output(ctx, "docker", "exec", task, "/workload", "get", "http://tasks.server:8080/healthz")
			if err == nil && answer != "ok v2\n" {
				err = fmt.Errorf("the answer is %q", answer)
			}
			return err
		}))
	})

	t.Run("a stopped node comes back", func(t *testing.T) {
		must(t, small.Stop(t.Context()))
		must(t, small.WaitState(t.Context(), swarm.NodeStateDown))
		_, err := l.WaitRunning(t.Context(), "smoke_client", 0)
		must(t, err)
		must(t, small.Boot(t.Context()))
		_, err = l.WaitRunning(t.Context(), "smoke_client", 1)
		must(t, err)
	})

	t.Run("reset leaves nothing", func(t *testing.T) {
		held, err := l.Manager.Hold(t.Context(), lab.Load{})
		must(t, err)
		output(t, l.Manager, "docker", "node", "update", "--availability=pause", "--label-add=zone=a", "small-2")
		output(t, l.Node("small-2"), "docker", "run", "-d", lab.WorkloadV1)
		must(t, l.Node("big").Stop(t.Context()))
		configs := strings.Fields(output(t, l.Manager, "docker", "config", "ls", "-q"))

		must(t, l.Reset(t.Context()))

		result, err := held.Wait(t.Context())
		must(t, err)
		if result.ExitCode != 128+int(syscall.SIGKILL) {
			t.Errorf("the held load was not killed: %v", result)
		}
		if left := output(t, l.Manager, "sh", "-ec", "docker service ls -q; docker secret ls -q; ls /work"); left != "" {
			t.Errorf("left in the Swarm: %s", left)
		}
		// The new agent starts a log of events at once, so configs are told by their IDs.
		for id := range strings.FieldsSeq(output(t, l.Manager, "docker", "config", "ls", "-q")) {
			if slices.Contains(configs, id) {
				t.Errorf("the config %s is left in the Swarm", id)
			}
		}
		for _, n := range l.Nodes {
			if left := output(t, n, "sh", "-ec", "docker ps -aq; docker volume ls -q; docker network ls -qf name=smoke"); left != "" {
				t.Errorf("left on %s: %s", n.Name, left)
			}
			state := output(t, l.Manager, "docker", "node", "inspect", "-f", "{{.Status.State}} {{.Spec.Availability}} {{len .Spec.Labels}}", n.ID)
			if state != "ready active 0" {
				t.Errorf("%s: state, availability and label count are %q", n.Name, state)
			}
		}
	})
}
