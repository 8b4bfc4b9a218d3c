package e2e

import (
	"archive/tar"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// shuttle moves the writer to and fro, with a fault on each way.
type shuttle struct {
	cluster
	from, to string
}

func newShuttle(c cluster) *shuttle {
	c.deployWriter()
	c.fill(func(archive *tar.Writer) error { return addNoise(archive, "kept/noise", 8*lab.MiB) })
	return &shuttle{c, "big", "small-1"}
}

func (s *shuttle) arguments() string { return "data move s_db " + s.to + " --apply" }

// survive has fault make a first try. The writer must come back unasked, and the same command must end the move.
func (s *shuttle) survive(t *testing.T, name string, fault func(t *testing.T, c cluster)) {
	isSound := t.Run(name, func(t *testing.T) {
		c := s.in(t)
		web := c.taskIDs("s_web")
		c.wantOneWriter(func() {
			fault(t, c)
			c.wantAtRestInTime()
			_, err := c.WaitRunning(t.Context(), "s_db", 1)
			must(t, err)
			must(t, c.WaitAgents(t.Context()))
			c.wait("every node to be up", func(context.Context) error {
				return equal(strings.Contains(c.run(0, "swarmplace nodes").Stdout, "down"), false)
			})
			c.run(0, "swarmplace "+s.arguments()+" --settle 0s")
		})
		c.wantNoRowLost(s.from, s.to)
		c.wantSameFiles(s.from, s.to, "kept", 2)
		c.run(0, "swarmplace data prune --apply", "removed")
		must(t, equal(c.survivors(web), 1))
		s.from, s.to = s.to, s.from
	})
	if !isSound {
		t.FailNow()
	}
}

func TestADataMoveSurvivesAKillAtAnyWrite(t *testing.T) {
	long(t)
	s := newShuttle(freshCluster(t))
	for step, wasKilled := 1, true; wasKilled; step++ {
		wasKilled = false
		s.survive(t, fmt.Sprint(step), func(t *testing.T, c cluster) {
			var wire tripwire
			wire.afterWrite = func(number int, path string) {
				if number == step {
					t.Log("killed after", path)
					wasKilled = wire.command.Process.Kill() == nil
				}
			}
			if result := wire.run(t, c, s.arguments(), ""); !wasKilled && result.ExitCode != 0 {
				t.Error(result)
			}
		})
	}
}

func TestADataMoveSurvivesFaults(t *testing.T) {
	long(t)
	t.Run("Swarm", func(t *testing.T) { injectFaults(t, freshCluster(t)) })
	t.Run("engines", func(t *testing.T) { injectFaults(t, freshEngines(t)) })
}

func injectFaults(t *testing.T, c cluster) {
	s := newShuttle(c)
	killAgent := func(node *string) func(context.Context, *lab.Process) (func(context.Context) error, error) {
		return func(ctx context.Context, _ *lab.Process) (func(context.Context) error, error) {
			n := c.Node(*node)
			return func(ctx context.Context) error { return n.StartAgent(ctx) }, n.KillAgent(ctx)
		}
	}
	for _, fault := range []struct {
		name   string
		inject func(context.Context, *lab.Process) (heal func(context.Context) error, err error)
	}{
		{"the command", func(ctx context.Context, command *lab.Process) (func(context.Context) error, error) {
			return func(context.Context) error { return nil }, command.Kill(ctx)
		}},
		{"the source's agent", killAgent(&s.from)},
		{"the destination's agent", killAgent(&s.to)},
		{"the link", func(ctx context.Context, _ *lab.Process) (func(context.Context) error, error) {
			return c.Node(s.to).CutOff(ctx)
		}},
	} {
		// Each step is known by what the command says as it begins.
		for _, step := range []string{"copying", "stopping", "verified"} {
			s.survive(t, fault.name+" at "+step, func(t *testing.T, c cluster) {
				command := c.startIn(c.Manager, "swarmplace "+s.arguments()+" --bandwidth 30Mbit --settle 1s --start-timeout 10s 2>&1")
				must(t, command.WaitOutput(t.Context(), step))
				if step == "copying" {
					c.wait("a part to arrive", func(ctx context.Context) error {
						_, err := c.Node(s.to).Output(ctx, "sh", "-c", "[ -s "+volumeRoot+"/kept/noise ]")
						return err
					})
				}
				heal, err := fault.inject(t.Context(), command)
				must(t, err)
				result, err := command.Wait(t.Context())
				must(t, err)
				if t.Log(strings.TrimSpace(result.Stdout)); step != "verified" && result.ExitCode == 0 {
					t.Error("the fault came too late")
				}
				must(t, heal(t.Context()))
			})
		}
	}
	s.survive(t, "a full destination", func(_ *testing.T, c cluster) {
		labels := c.on(s.from, `docker volume inspect -f '{{range $k, $v := .Labels}} --label {{$k}}={{$v}}{{end}}' s_data`)
		c.on(s.to, "docker volume create"+strings.TrimRight(labels, "\n")+" s_data; mount -t tmpfs -o size=4M none "+volumeRoot)
		defer c.on(s.to, "umount "+volumeRoot)
		writer := c.taskIDs("s_db")
		c.run(1, "swarmplace "+s.arguments()+" --overwrite", "at the destination", "the real copy is on "+s.from)
		must(c.tb, equal(c.survivors(writer), 1))
	})
}
