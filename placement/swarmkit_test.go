package placement_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/moby/swarmkit/v2/manager/constraint"

	"github.com/swarmplace/swarmplace/internal/testkit/swarmkittest"
	"github.com/swarmplace/swarmplace/placement"
)

// Each case has its number as its seed, so a failure names all that it takes to replay it.
const swarmKitCases = 2000

// With Overcommit, only Swarm's own rules can rule a node out.
var swarmRulesOnly = placement.Options{Overcommit: true}

func TestFeasibleNodesAgreeWithSwarmKit(t *testing.T) {
	rejected, admitted := map[string]int{}, map[string]int{}
	for seed := range uint64(swarmKitCases) {
		dice := swarmDice{rand.New(rand.NewPCG(seed, 1))}
		snapshot, service := dice.snapshot(), dice.service("wanted")

		// Swarm gives every feasible node one task before it gives any a second.
		counts := runSwarmKit(t, snapshot, service, len(snapshot.Nodes))
		request := placement.Request{Services: []placement.Service{service}, Explain: true}
		verdicts := planOnly(t, snapshot, request).Verdicts
		if len(verdicts) != len(snapshot.Nodes) {
			t.Fatalf("seed %d: %d verdicts for %d nodes", seed, len(verdicts), len(snapshot.Nodes))
		}
		for _, verdict := range verdicts {
			if feasible := counts[verdict.Node] > 0; feasible != (len(verdict.Rejections) == 0) {
				t.Fatalf("seed %d, node %s: SwarmKit finds it feasible: %v; our rejections: %v\nservice: %+v\nsnapshot: %+v",
					seed, verdict.Node, feasible, verdict.Rejections, service, snapshot)
			}
			// Only a lone rejection shows that SwarmKit applies that very rule.
			switch len(verdict.Rejections) {
			case 0:
				for _, rule := range rulesThatApply(service) {
					admitted[rule]++
				}
			case 1:
				rejected[ruleBehind(verdict.Rejections[0])]++
			}
		}
	}

	rules := []string{"down", "availability", "reservation cpu", "reservation memory", "generic-resource", "platform", "plugin", "host-port"}
	for _, rule := range slices.Concat(rules, slices.Collect(maps.Keys(constraintSamples))) {
		if rejected[rule] == 0 || (admitted[rule] == 0) != (rule == unmeetable) {
			t.Errorf("%s rejected %d nodes on its own and admitted %d, so the cases do not exercise it", rule, rejected[rule], admitted[rule])
		}
	}
	t.Logf("rejected: %v\nadmitted: %v", rejected, admitted)
}

// Filling a cluster leaves no choice of node, so the counts must match exactly.
func TestFullNodesAgreeWithSwarmKit(t *testing.T) {
	atCap, belowCap := 0, 0
	for seed := range uint64(swarmKitCases) {
		dice := swarmDice{rand.New(rand.NewPCG(seed, 2))}
		snapshot, service := dice.snapshot(), dice.service("wanted")
		service.MaxPerNode = 1 + dice.IntN(3)

		running := service
		started := runSwarmKit(t, snapshot, service, dice.IntN(4))
		for _, node := range slices.Sorted(maps.Keys(started)) {
			running.Running = append(running.Running, slices.Repeat([]placement.Replica{{Node: node}}, started[node])...)
		}
		running.Replicas = len(running.Running)
		snapshot.Services = append(snapshot.Services, running)

		service.Replicas = len(snapshot.Nodes)*service.MaxPerNode + 1
		want := runSwarmKit(t, snapshot, service, service.Replicas-running.Replicas)
		plan := planOnly(t, snapshot, placement.Request{Services: []placement.Service{service}})
		got := map[string]int{}
		for _, count := range plan.Nodes {
			got[count.Node] = count.Replicas
		}
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d: we place %v, SwarmKit %v\nservice: %+v\nsnapshot: %+v", seed, got, want, service, snapshot)
		}
		for _, verdict := range plan.Verdicts {
			switch {
			case len(verdict.Rejections) == 1 && verdict.Rejections[0].Rule == placement.RuleMaxPerNode:
				atCap++
			case verdict.Replicas > 0 && verdict.Replicas < service.MaxPerNode:
				belowCap++
			}
		}
	}
	if atCap == 0 || belowCap == 0 {
		t.Errorf("the cap alone stopped %d nodes and other rules stopped %d sooner; the cases must show both", atCap, belowCap)
	}
}

func TestConstraintSyntaxAgreesWithSwarmKit(t *testing.T) {
	pieces := []string{"node.role", "a", "_", "9", ".", "-", "==", "==", "!=", "=", " ", "\t", "*", "/", ",", `"`, "é", "~", "[", `\`, "web"}
	dice := swarmDice{rand.New(rand.NewPCG(0, 3))}
	valid := 0
	const cases = 50_000
	for range cases {
		var text strings.Builder
		for range 1 + dice.IntN(6) {
			text.WriteString(oneOf(dice, pieces...))
		}
		service := placement.Service{Name: "web", Constraints: []string{text.String()}}
		_, want := constraint.Parse(service.Constraints)
		if got := service.Validate(); (got == nil) != (want == nil) {
			t.Fatalf("%q: we say %v, SwarmKit %v", text.String(), got, want)
		}
		if want == nil {
			valid++
		}
	}
	if valid == 0 || valid == cases {
		t.Errorf("%d of %d constraints were valid; the cases must show both outcomes", valid, cases)
	}
}

// runSwarmKit adds tasks of a service, and returns how many it then has on each node.
func runSwarmKit(t *testing.T, snapshot placement.Snapshot, service placement.Service, tasks int) map[string]int {
	t.Helper()
	cluster, err := swarmkittest.New(snapshot)
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	if err := cluster.Add(service, tasks); err != nil {
		t.Fatal(err)
	}
	if _, err := cluster.Schedule(t.Context()); err != nil {
		t.Fatal(err)
	}
	counts, _ := cluster.Counts(service.Name)
	return counts
}

func planOnly(t *testing.T, snapshot placement.Snapshot, request placement.Request) placement.ServicePlan {
	t.Helper()
	plan, err := placement.Place(t.Context(), snapshot, request, swarmRulesOnly)
	if err != nil || len(plan.Services) != 1 {
		t.Fatalf("Place = %+v, %v", plan, err)
	}
	return plan.Services[0]
}

// unmeetable names the constraints that no node meets, whichever the operator.
const unmeetable = "constraint on nothing"

// constraintSamples has each kind of constraint, with %s for the operator.
var constraintSamples = map[string][]string{
	"constraint on id":           {"node.id %s id1", "NODE.ID%sID2", "node.id %s n0"},
	"constraint on hostname":     {"node.hostname %s host1", "Node.Hostname %s N0", "node.hostname %s host*"},
	"constraint on role":         {"node.role %s manager", "node.role %s WORKER"},
	"constraint on os":           {"node.platform.os %s linux", "node.platform.OS %s Windows"},
	"constraint on architecture": {"node.platform.arch %s x86_64", "node.platform.arch %s amd64", "node.platform.arch %s aarch64"},
	"constraint on label":        {"node.labels.zone %s a", "NODE.LABELS.zone %s A", "node.labels.Zone %s b", "node.labels.absent %s a"},
	"constraint on engine label": {"engine.labels.zone %s a", "Engine.Labels.Zone %s B"},
	"constraint on address":      {"node.ip %s 10.0.0.1", "node.ip %s 2001:DB8:0::1", "node.ip %s ::ffff:10.0.1.1"},
	"constraint on subnet":       {"node.ip %s 10.0.0.0/24", "Node.IP %s 10.0.0.9/8", "node.ip %s 2001:db8::/32"},
	unmeetable:                   {"node.colour %s red", "zone %s a", "node.labels. %s a", "node.ip %s 10.0.0", "node.ip %s 10.0.0.0/33"},
}

func constraintKind(text string) string {
	pattern := strings.NewReplacer("==", "%s", "!=", "%s").Replace(text)
	for kind, samples := range constraintSamples {
		if slices.Contains(samples, pattern) {
			return kind
		}
	}
	return text
}

func ruleBehind(rejection placement.Rejection) string {
	switch rejection.Rule {
	case placement.RuleConstraint:
		return constraintKind(rejection.Subject)
	case placement.RuleReservation:
		return "reservation " + rejection.Resource.String()
	default:
		return string(rejection.Rule)
	}
}

func rulesThatApply(service placement.Service) []string {
	rules := []string{"down", "availability"}
	for rule, applies := range map[string]bool{
		"reservation cpu":    service.Reserved.NanoCPUs > 0,
		"reservation memory": service.Reserved.MemoryBytes > 0,
		"generic-resource":   len(service.Reserved.Generic) > 0,
		"platform":           len(service.Platforms) > 0,
		"plugin":             len(service.Plugins) > 0,
		"host-port":          len(service.HostPorts) > 0,
	} {
		if applies {
			rules = append(rules, rule)
		}
	}
	for _, text := range service.Constraints {
		rules = append(rules, constraintKind(text))
	}
	return rules
}

// swarmDice draws from small sets of values, so that exact fits and near misses are common.
type swarmDice struct{ *rand.Rand }

func oneOf[T any](d swarmDice, choices ...T) T { return choices[d.IntN(len(choices))] }

func someOf[T any](d swarmDice, choices ...T) []T {
	return slices.DeleteFunc(slices.Clone(choices), func(T) bool { return d.oneIn(2) })
}

func (d swarmDice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d swarmDice) snapshot() placement.Snapshot {
	var snapshot placement.Snapshot
	freeGeneric := map[string]map[string]int64{}
	for i := range 1 + d.IntN(6) {
		node := d.node(i)
		snapshot.Nodes, freeGeneric[node.Name] = append(snapshot.Nodes, node), maps.Clone(node.Reservable.Generic)
	}
	for i := range d.IntN(4) {
		service := placement.Service{Name: fmt.Sprint("running", i), Reserved: d.reservation(), HostPorts: d.hostPorts()}
		for _, node := range someOf(d, snapshot.Nodes...) {
			// CPU and memory may end up overdrawn, as on a node that has shrunk.
			if takeGeneric(freeGeneric[node.Name], service.Reserved.Generic) {
				service.Running = append(service.Running, placement.Replica{Node: node.Name})
			}
		}
		service.Replicas = len(service.Running)
		snapshot.Services = append(snapshot.Services, service)
	}
	return snapshot
}

func takeGeneric(free, wanted map[string]int64) bool {
	for kind, amount := range wanted {
		if free[kind] < max(1, amount) {
			return false
		}
	}
	for kind, amount := range wanted {
		free[kind] -= amount
	}
	return true
}

func (d swarmDice) node(i int) placement.Node {
	node := placement.Node{
		Name:         fmt.Sprint("n", i),
		ID:           oneOf(d, "", fmt.Sprint("id", i)),
		Hostname:     oneOf(d, "", "host1", "HOST1", "host2"),
		Address:      oneOf(d, "", "10.0.0.1", "10.0.0.2", "10.0.1.1", "2001:db8::1"),
		Manager:      d.oneIn(3),
		Down:         d.oneIn(10),
		Stale:        d.oneIn(5),
		Platform:     placement.Platform{OS: oneOf(d, "linux", "linux", "windows"), Architecture: d.architecture()},
		Labels:       d.labels(),
		EngineLabels: d.labels(),
		Reservable:   placement.Reservation{NanoCPUs: oneOf[int64](d, 1e9, 2e9, 4e9), MemoryBytes: oneOf[int64](d, 1<<30, 2<<30, 4<<30)},
		// Neither real size nor real load is any of Swarm's business.
		Capacity: placement.Resources{NanoCPUs: 2e9, MemoryBytes: 2 << 30},
		Used:     placement.Resources{NanoCPUs: d.Int64N(2e9), MemoryBytes: d.Int64N(2 << 30)},
	}
	if d.oneIn(6) {
		node.Availability = oneOf(d, placement.Pause, placement.Drain)
	}
	node.Reservable.Generic = map[string]int64{}
	for _, kind := range someOf(d, "gpu", "fpga") {
		node.Reservable.Generic[kind] = 1 + d.Int64N(4)
	}
	if !d.oneIn(5) {
		node.Plugins = someOf(d,
			placement.Plugin{Kind: placement.VolumePlugin, Name: oneOf(d, "ebs", "ebs:latest", "ebs:v2")},
			placement.Plugin{Kind: placement.NetworkPlugin, Name: oneOf(d, "overlay", "ebs")},
			placement.Plugin{Kind: placement.LogPlugin, Name: oneOf(d, "syslog", "loki:latest")},
		)
	}
	return node
}

func (d swarmDice) architecture() string {
	return oneOf(d, "x86_64", "amd64", "aarch64", "arm64", "armv7l")
}

func (d swarmDice) labels() map[string]string {
	labels := map[string]string{}
	for _, key := range someOf(d, "zone", "Zone") {
		labels[key] = oneOf(d, "a", "A", "b", "")
	}
	return labels
}

func (d swarmDice) reservation() placement.Reservation {
	reserved := placement.Reservation{
		NanoCPUs:    oneOf[int64](d, 0, 0, 0, 5e8, 1e9, 1e9+1),
		MemoryBytes: oneOf[int64](d, 0, 0, 0, 1<<29, 1<<30, 1<<30+1),
	}
	if d.oneIn(5) {
		reserved.Generic = map[string]int64{}
		for _, kind := range someOf(d, "gpu", "fpga") {
			reserved.Generic[kind] = 1 + d.Int64N(2)
		}
	}
	return reserved
}

func (d swarmDice) hostPorts() []placement.HostPort {
	if !d.oneIn(3) {
		return nil
	}
	return someOf(d, placement.HostPort{Port: 53, Protocol: "tcp"}, placement.HostPort{Port: 53, Protocol: "udp"}, placement.HostPort{Port: 80, Protocol: "tcp"})
}

func (d swarmDice) service(name string) placement.Service {
	service := placement.Service{Name: name, Reserved: d.reservation(), HostPorts: d.hostPorts()}
	kinds := slices.Sorted(maps.Keys(constraintSamples))
	for range oneOf(d, 0, 0, 1, 1, 2) {
		sample := oneOf(d, constraintSamples[oneOf(d, kinds...)]...)
		service.Constraints = append(service.Constraints, fmt.Sprintf(sample, oneOf(d, "==", "!=")))
	}
	for range oneOf(d, 0, 0, 0, 0, 1, 2) {
		service.Platforms = append(service.Platforms, placement.Platform{
			OS: oneOf(d, "linux", "linux", "Linux", ""), Architecture: oneOf(d, d.architecture(), d.architecture(), "arm", ""),
		})
	}
	if d.oneIn(3) {
		service.Plugins = someOf(d,
			placement.Plugin{Kind: placement.VolumePlugin, Name: oneOf(d, "ebs", "ebs:latest")},
			placement.Plugin{Kind: placement.NetworkPlugin, Name: "overlay"},
			placement.Plugin{Kind: placement.LogPlugin, Name: oneOf(d, "syslog", "loki")},
		)
	}
	return service
}
