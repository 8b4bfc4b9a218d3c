package coordinator_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/keys"
)

// complaints returns a line for each finding that is not OK, all of which must have a remedy.
func (c *cluster) complaints(findings []coordinator.Finding) string {
	c.t.Helper()
	var text strings.Builder
	for _, f := range findings {
		if f.Severity == coordinator.OK {
			continue
		}
		if fmt.Fprintf(&text, "%s %s: %s\n", f.Check, f.Severity, f.Message); f.Remedy == "" {
			c.t.Errorf("%+v has no remedy", f)
		}
	}
	return text.String()
}

func (c *cluster) examine(port int) string {
	c.t.Helper()
	return c.complaints(ask(c, func(co *coordinator.Coordinator, ctx context.Context) ([]coordinator.Finding, error) {
		return co.Examine(ctx, port)
	}))
}

func TestDoctorExaminesTheAgents(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port, nodes := listener.Addr().(*net.TCPAddr).Port, slices.Clone(evenNodes)
	for i := range nodes {
		nodes[i].Address = "127.0.0.1"
	}
	withAgents(t, nodes, func(c *cluster) {
		c.run(deploy("s", database, app("web", "", 2)))
		c.wantNoWrites(func() { wantEqual(c, "the complaints", c.examine(port), "") })

		c.agents.silence("n2")
		c.agents.on("n1", func(h *hostScript) { h.keys = "new" })
		c.agents.on("n3", func(h *hostScript) { h.keys = "old" })
		c.agents.on("n4", func(h *hostScript) { h.hasNoAgent = true })
		c.agents.with(func(s *agentScript) { s.strangers = []string{"192.0.2.1"} })
		c.wantPhrases(c.examine(port),
			"samples warning: the sample is stale, or lacks CPU or memory, from n2 (1m0s old)",
			"keys fault: the agent runs with other keys than the agent on n1 has, on n3\n",
			"agents warning: an agent listens but does not report on n4\n",
			"agents fault: the cluster mixes Swarm nodes and plain engines, at 192.0.2.1")
		c.must(listener.Close())
		c.wantPhrases(c.examine(port), fmt.Sprintf("no agent answers on TCP port %d of n4\n", port))
	})
}

func TestDoctorFindsAndFixes(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("a host's keys are checked on Linux alone")
	}
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		dir := c.t.TempDir()
		config := coordinator.Config{
			Docker: c.docker, AgentSocket: filepath.Join(dir, "absent.sock"), OperatorKeyPath: filepath.Join(dir, keys.OperatorFile),
		}
		doctor := func(options coordinator.DoctorOptions) string {
			return c.complaints(coordinator.Doctor(c.t.Context(), config, options))
		}
		c.wantPhrases(doctor(coordinator.DoctorOptions{}), "keys warning: there is no", "agents warning: no agent answers")

		c.must(keys.Init(dir))
		c.must(os.Chmod(config.OperatorKeyPath, 0o644))
		c.run(deploy("s", database, app("web", "", 2)))
		c.editNode("n2", func(spec *swarm.NodeSpec) { spec.Labels["swarmplace.gate.s_web"] = "abc" })
		c.must(c.dockerUpdate("s_db", "", func(spec *swarm.ServiceSpec) { spec.TaskTemplate.Placement = &swarm.Placement{} }))
		c.wantNoWrites(func() {
			c.wantPhrases(doctor(coordinator.DoctorOptions{}), "keys fault", "gates fault", "data fault: s_db is not held")
		})

		c.must(os.Chmod(config.OperatorKeyPath, 0o600))
		c.succeed(adopt("s_db", c.nodeOf("s_db")))
		for line := range strings.Lines(doctor(coordinator.DoctorOptions{Fix: true})) {
			if !strings.HasPrefix(line, "agent") {
				c.t.Error("doctor still says:", line)
			}
		}
		c.must(c.atRest())

		cut := c.Connect()
		cut.Cut()
		config.Docker = cut.Client
		c.wantPhrases(doctor(coordinator.DoctorOptions{}), "engine fault")
		_, err := coordinator.Connect(c.t.Context(), config)
		c.wantPhrases(fmt.Sprint(err), "cannot reach the Docker engine")
	})
}
