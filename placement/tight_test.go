package placement_test

import (
	"encoding/csv"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/clusterfile"
	"github.com/swarmplace/swarmplace/placement"
)

// audit follows a plan's moves with arithmetic of its own, and shares no code with the planner.
type audit struct {
	nodes    map[string]placement.Node
	services map[string]placement.Service
	// at and stayed count replicas by service and then by node. The second leaves out those that have moved.
	at, stayed  map[string]map[string]int
	cpu, memory map[string]int64
}

func newAudit(snapshot placement.Snapshot) *audit {
	a := &audit{
		nodes: map[string]placement.Node{}, services: map[string]placement.Service{},
		at: map[string]map[string]int{}, stayed: map[string]map[string]int{}, cpu: map[string]int64{}, memory: map[string]int64{},
	}
	for _, node := range snapshot.Nodes {
		a.nodes[node.Name], a.cpu[node.Name], a.memory[node.Name] = node, node.Used.NanoCPUs, node.Used.MemoryBytes
	}
	for _, service := range snapshot.Services {
		counts := map[string]int{}
		for _, replica := range service.Running {
			counts[replica.Node]++
		}
		a.services[service.Name], a.at[service.Name], a.stayed[service.Name] = service, counts, maps.Clone(counts)
	}
	return a
}

// check says what is wrong with making a move now, while the old task still runs.
func (a *audit) check(move placement.Move) error {
	service, to, at := a.services[move.Service], a.nodes[move.To], a.at[move.Service]
	isInZone := func(constraint string) bool { return strings.HasSuffix(constraint, "== "+to.Labels["zone"]) }
	switch {
	case a.stayed[move.Service][move.From] == 0 || move.From == move.To:
		return errors.New("no replica there is yet to move")
	case len(service.Volumes) > 0 || service.LocalData:
		return errors.New("it leaves its data")
	case len(service.Constraints) > 0 && !slices.ContainsFunc(service.Constraints, isInZone):
		return errors.New("it leaves its zone")
	case service.MaxPerNode > 0 && at[move.To] >= service.MaxPerNode:
		return errors.New("it passes its cap")
	case a.memory[move.To]+service.Running[0].Used.MemoryBytes > to.Capacity.MemoryBytes:
		return errors.New("the destination runs out of memory")
	case 2*at[move.To] >= len(service.Running) && at[move.To]+at[move.From] < len(service.Running):
		return errors.New("Swarm cannot be steered there")
	}
	return nil
}

func (a *audit) make(move placement.Move) {
	used := a.services[move.Service].Running[0].Used
	a.stayed[move.Service][move.From]--
	for node, sign := range map[string]int64{move.From: -1, move.To: 1} {
		a.at[move.Service][node] += int(sign)
		a.cpu[node] += sign * used.NanoCPUs
		a.memory[node] += sign * used.MemoryBytes
	}
}

func (a *audit) isHot(name string) bool {
	size := a.nodes[name].Capacity
	return 5*a.cpu[name] > 4*size.NanoCPUs || 5*a.memory[name] > 4*size.MemoryBytes
}

func (a *audit) isClear() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(a.nodes)), a.isHot)
}

func (a *audit) isOnOneNode(service string) bool {
	replicas := len(a.services[service].Running)
	return replicas > 1 && slices.Contains(slices.Collect(maps.Values(a.at[service])), replicas)
}

// audited rebalances a cluster, and fails at a move that cannot be made, or at a node or a service that ends worse off.
func audited(t testing.TB, snapshot placement.Snapshot) (moves int, isClear bool) {
	t.Helper()
	plan, err := placement.Rebalance(t.Context(), snapshot, placement.MoveRequest{}, placement.Options{})
	if err != nil {
		t.Fatal(err)
	}
	before, a := newAudit(snapshot), newAudit(snapshot)
	for i, move := range plan.Moves {
		if err := a.check(move); err != nil {
			t.Fatalf("move %d of %s: %v", i+1, movesOf(plan), err)
		}
		a.make(move)
	}
	for _, move := range plan.Moves {
		if a.isOnOneNode(move.Service) && !before.isOnOneNode(move.Service) {
			t.Fatalf("%s puts all of %s on one node", movesOf(plan), move.Service)
		}
	}
	return len(plan.Moves), a.isClear()
}

// fill gives each node services until it is at the given share of its CPU or memory, or a little under.
func fill(d swarmDice, nodes int, load float64, perNode int) placement.Snapshot {
	var snapshot placement.Snapshot
	for n := range nodes {
		cpus := oneOf(d, 2.0, 4, 4, 8, 16)
		snapshot.Nodes = append(snapshot.Nodes, labelled(machine(fmt.Sprintf("n%04d", n), cpus, int64(cpus)*oneOf(d, int64(2), 4)*gib), "zone", fmt.Sprint(n%3)))
	}
	fits := func(node *placement.Node, used placement.Resources) bool {
		return float64(node.Used.NanoCPUs+used.NanoCPUs) <= load*float64(node.Capacity.NanoCPUs) &&
			float64(node.Used.MemoryBytes+used.MemoryBytes) <= load*float64(node.Capacity.MemoryBytes)
	}
	for range 3 * perNode * nodes {
		first := &snapshot.Nodes[d.IntN(nodes)]
		share := func(size int64) int64 {
			return int64(float64(size) * load / float64(perNode) * (0.3 + 1.6*d.Float64()))
		}
		used := placement.Resources{NanoCPUs: share(first.Capacity.NanoCPUs), MemoryBytes: share(first.Capacity.MemoryBytes)}
		service := placement.Service{Name: fmt.Sprint("s", len(snapshot.Services)), StartFirst: true, MaxPerNode: oneOf(d, 0, 0, 0, 1)}
		for node, tries := first, d.IntN(4); tries >= 0 && fits(node, used); node, tries = &snapshot.Nodes[d.IntN(nodes)], tries-1 {
			if !slices.ContainsFunc(service.Running, func(r placement.Replica) bool { return r.Node == node.Name }) {
				service.Running = append(service.Running, placement.Replica{Node: node.Name, Used: used})
				node.Used.NanoCPUs, node.Used.MemoryBytes = node.Used.NanoCPUs+used.NanoCPUs, node.Used.MemoryBytes+used.MemoryBytes
			}
		}
		if service.Replicas = len(service.Running); service.Replicas == 1 && d.oneIn(4) {
			service.Constraints, service.LocalData = []string{"node.labels.zone == " + first.Labels["zone"]}, d.oneIn(2)
		}
		if service.Replicas > 0 {
			snapshot.Services = append(snapshot.Services, service)
		}
	}
	return snapshot
}

// topUp adds a service to each node that leaves it up to slack under the ceiling on both resources, so that there is no easy room.
func topUp(d swarmDice, snapshot placement.Snapshot, slack float64) placement.Snapshot {
	for n := range snapshot.Nodes {
		node := &snapshot.Nodes[n]
		rest := func(size, used int64) int64 { return max(0, int64(float64(size)*(0.8-slack*d.Float64()))-used) }
		used := placement.Resources{NanoCPUs: rest(node.Capacity.NanoCPUs, node.Used.NanoCPUs), MemoryBytes: rest(node.Capacity.MemoryBytes, node.Used.MemoryBytes)}
		node.Used.NanoCPUs, node.Used.MemoryBytes = node.Used.NanoCPUs+used.NanoCPUs, node.Used.MemoryBytes+used.MemoryBytes
		snapshot.Services = append(snapshot.Services, placement.Service{
			Name: "rest-" + node.Name, Replicas: 1, StartFirst: true, Running: []placement.Replica{{Node: node.Name, Used: used}},
		})
	}
	return snapshot
}

// scramble makes so many moves, alone or in rings of two or three, that each leave a node over its ceiling. Made backwards, they are a solution.
func scramble(d swarmDice, snapshot placement.Snapshot, moves int) (_ placement.Snapshot, made int) {
	a := newAudit(snapshot)
	var all []placement.Move
	for tries := 0; len(all) < moves && tries < 1000*moves; tries++ {
		var ring []placement.Move
		for range 1 + d.IntN(3) {
			service := snapshot.Services[d.IntN(len(snapshot.Services))]
			ring = append(ring, placement.Move{Service: service.Name, From: service.Running[d.IntN(service.Replicas)].Node})
		}
		done, isHot := 0, false
		for i := range ring {
			if ring[i].To = ring[(i+1)%len(ring)].From; len(ring) == 1 {
				ring[i].To = snapshot.Nodes[d.IntN(len(snapshot.Nodes))].Name
			}
			if a.check(ring[i]) != nil || a.at[ring[i].Service][ring[i].To] > 0 {
				break
			}
			a.make(ring[i])
			done++
		}
		for _, move := range ring[:done] {
			isHot = isHot || a.isHot(move.To)
		}
		if done == len(ring) && isHot {
			all = append(all, ring...)
			continue
		}
		for _, move := range ring[:done] {
			a.make(placement.Move{Service: move.Service, From: move.To, To: move.From})
			a.stayed[move.Service][move.From]++
			a.stayed[move.Service][move.To]++
		}
	}
	snapshot.Nodes = slices.Clone(snapshot.Nodes)
	for n := range snapshot.Nodes {
		snapshot.Nodes[n].Used = placement.Resources{}
	}
	return afterMoves(snapshot, snapshot.Services, placement.MovePlan{Plan: placement.Plan{Moves: all}}), len(all)
}

// tally sums up a set of clusters that can all be cleared.
type tally struct{ clusters, cleared, moves, known int }

func (s tally) with(t testing.TB, snapshot placement.Snapshot, known int) tally {
	t.Helper()
	moves, isClear := audited(t, snapshot)
	if s.clusters++; isClear {
		s.cleared, s.moves, s.known = s.cleared+1, s.moves+moves, s.known+known
	}
	return s
}

func (s tally) check(t testing.TB, maxRatio float64) {
	t.Helper()
	ratio := float64(s.moves) / float64(s.known)
	t.Logf("%d of %d cleared, in %d moves, which is %.2f times those known to suffice", s.cleared, s.clusters, s.moves, ratio)
	if 48*s.cleared < 47*s.clusters || ratio > maxRatio {
		t.Errorf("want at least 47 of 48, in at most %v times the moves", maxRatio)
	}
}

func generated(t testing.TB, clusters int, slack float64) (sum tally) {
	for i := range clusters {
		d, nodes := swarmDice{rand.New(rand.NewPCG(uint64(i), 16))}, 6+44*i/(clusters-1)
		snapshot, known := scramble(d, topUp(d, fill(d, nodes, 0.8, 6), slack), 2+nodes/4)
		sum = sum.with(t, snapshot, known)
	}
	return sum
}

func TestTightClustersAreCleared(t *testing.T) {
	generated(t, 24, 0.08).check(t, 0.85)
}

func BenchmarkTightClusters(b *testing.B) {
	report := func(b *testing.B, sum tally, maxRatio float64) {
		sum.check(b, maxRatio)
		b.ReportMetric(float64(sum.cleared), "cleared")
		b.ReportMetric(float64(sum.moves)/float64(sum.known), "times-the-known-moves")
	}
	b.Run("slack=8", func(b *testing.B) { report(b, generated(b, 192, 0.08), 0.85) })
	// With so little room, few of the moves that scrambled a cluster can be left out.
	b.Run("slack=4", func(b *testing.B) { report(b, generated(b, 192, 0.04), 1) })
	b.Run("given", func(b *testing.B) {
		shared := os.Getenv("SWARMPLACE_SHARED")
		if shared == "" {
			b.Skip("set SWARMPLACE_SHARED to the folder that holds data/rebalance")
		}
		folder := filepath.Join(shared, "data", "rebalance")
		index, err := os.ReadFile(filepath.Join(folder, "index.csv"))
		rows, csvErr := csv.NewReader(strings.NewReader(string(index))).ReadAll()
		if err := errors.Join(err, csvErr); err != nil {
			b.Fatal(err)
		}
		var sum tally
		for _, row := range rows[1:] {
			snapshot, err := clusterfile.Read(filepath.Join(folder, row[0]+".json"))
			known, numberErr := strconv.Atoi(row[slices.Index(rows[0], "moves_known_to_suffice")])
			if err := errors.Join(err, numberErr); err != nil {
				b.Fatal(err)
			}
			sum = sum.with(b, snapshot, known)
		}
		report(b, sum, 0.85)
	})
}
