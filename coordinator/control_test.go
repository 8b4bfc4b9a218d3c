package coordinator_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/placement"
)

// drawnService is one service of a random stack.
type drawnService struct {
	name, line             string
	replicas               int
	writes, spreads, isJob bool
}

func drawService(draw *rand.Rand, number int) drawnService {
	s := drawnService{name: fmt.Sprint("a", number), replicas: pick(draw, 1, 1, 2, 2, 3, 4, 6), spreads: draw.IntN(3) == 0, isJob: draw.IntN(6) == 0}
	rules := []string{fmt.Sprint("max_replicas_per_node: ", pick(draw, 0, 0, 0, 1, 2))}
	if s.spreads {
		rules = append(rules, "preferences: [{spread: node.labels.zone}]")
	}
	if draw.IntN(5) == 0 {
		rules = append(rules, "constraints: ["+pick(draw, "node.labels.zone == a", "node.hostname != n0", "node.hostname == n1")+"]")
	}
	keys, environment := []string{"placement: {" + strings.Join(rules, ", ") + "}"}, ""
	if gibs := pick(draw, 0, 1, 2, 3, 5); gibs > 0 {
		keys = append(keys, fmt.Sprintf("resources: {reservations: {memory: %dG}}", gibs))
	}
	if s.isJob {
		keys, environment = append(keys, "mode: replicated-job"), "EXIT_AFTER=2s"
	}
	s.line = app(s.name, environment, s.replicas, keys...)
	if mount := pick(draw, "", "", "data:/data", "other:/data", "own:/data", "/srv/data:/data", "/srv/data:/data:ro"); mount != "" {
		s.line, s.writes = withKeys(s.line, "volumes: ['"+mount+"']"), !strings.HasSuffix(mount, ":ro") && !strings.HasPrefix(mount, "own")
	}
	if !s.isJob && draw.IntN(6) == 0 {
		s.line = withKeys(s.line, fmt.Sprintf("ports: [{target: 80, published: %d, mode: host}]", 80+draw.IntN(2)))
	}
	return s
}

// layouts returns where each service runs, and whether all run in full or have completed.
func (c *cluster) layouts(services []drawnService) (layouts map[string]counts, isWhole bool) {
	layouts, isWhole = map[string]counts{}, true
	for _, s := range services {
		done := map[int]bool{}
		for _, event := range c.Events() {
			if event.Service == "s_"+s.name && event.State == "complete" {
				done[event.Slot] = true
			}
		}
		layouts[s.name] = c.running("s_" + s.name)
		isWhole = isWhole && len(done)+len(c.healthy("s_"+s.name)) == s.replicas
	}
	return layouts, isWhole
}

// SWARMPLACE_STACKS sets how many are drawn.
func TestRandomStacksFareNoWorseThanUnderSwarm(t *testing.T) {
	stacks, err := strconv.Atoi(cmp.Or(os.Getenv("SWARMPLACE_STACKS"), "60"))
	if err != nil {
		t.Fatal(err)
	}
	compared, refused := 0, 0
	for seed := range uint64(stacks) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			draw := rand.New(rand.NewPCG(seed, 1))
			var nodes []memswarm.Node
			zoneOf := map[string]string{}
			for i := range 2 + draw.IntN(4) {
				nodes = append(nodes, node(fmt.Sprint("n", i), pick(draw, int64(6), 8, 16, 64), pick(draw, "a", "a", "b", "c")))
				zoneOf[nodes[i].Name] = nodes[i].Labels["zone"]
			}
			var services []drawnService
			var lines []string
			for i := range 1 + draw.IntN(4) {
				services = append(services, drawService(draw, i))
				lines = append(lines, services[i].line)
			}
			var control map[string]counts
			var swarmRunsIt bool
			onSwarm(t, nodes, func(c *cluster) {
				c.dockerDeploy("s", lines...)
				time.Sleep(time.Minute)
				control, swarmRunsIt = c.layouts(services)
			})
			onSwarm(t, nodes, func(c *cluster) {
				c.note(fmt.Sprintf("%v\n%s\nSwarm alone: %v", nodes, strings.Join(lines, "\n"), control))
				plan := planWith(options, "s", lines...)
				wantEqual(c, "the offline plan", outline(plan(c.t.Context(), c.offline())), outline(c.runAs(c.command(), plan)))
				if !swarmRunsIt {
					return
				}
				result, err := c.runAs(c.command(), deploy("s", lines...))
				c.must(err)
				if !result.Plan.Fits() {
					// docs/reference/placement.md lists these two causes. Swarm runs such a job only if it happens to come first.
					isTied := slices.ContainsFunc(result.Plan.Warnings, func(w placement.Warning) bool { return w.Kind == placement.WarnTied })
					withoutJobs := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.Contains(line, "replicated-job") })
					rest, err := c.runAs(c.command(), planWith(options, "s", withoutJobs...))
					if refused++; !isTied && (err != nil || !rest.Plan.Fits()) {
						c.t.Errorf("it is refused: %s", describe(result))
					}
					return
				}
				compared++
				ours, isWhole := c.layouts(services)
				wantEqual(c, "whether all of it runs", isWhole, true)
				zones := func(layout counts) int {
					filled := map[string]bool{}
					for name := range maps.Keys(layout) {
						filled[zoneOf[name]] = true
					}
					return len(filled)
				}
				// Where a node has room for only one of two services, Swarm's order picks which is spread. So the stack counts as a whole.
				tally := func(layouts map[string]counts) (apart, filled int) {
					for _, s := range services {
						if s.writes && len(layouts[s.name]) == s.replicas {
							apart++
						}
						if s.spreads {
							filled += zones(layouts[s.name])
						}
					}
					return apart, filled
				}
				apart, filled := tally(ours)
				if theirsApart, theirsFilled := tally(control); apart < theirsApart || filled < theirsFilled {
					c.t.Errorf("%d services have their writers apart, and %d zones are filled; under Swarm %d and %d: %v", apart, filled, theirsApart, theirsFilled, ours)
				}
			})
		})
	}
	if t.Logf("%d of %d stacks were compared, and %d refused for a listed cause", compared, stacks, refused); 3*compared < stacks {
		t.Error("too few stacks fit for the comparison to mean anything")
	}
}
