package coordinator_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/placement"
)

// figures are what the sequences measure, beside what they assert.
type figures struct {
	// made and exact count the operations that met no fault, by kind.
	made, exact counts
	faults      counts
	// replaced counts the tasks that rolling updates had to replace, and extra those that repairs restarted besides.
	replaced, extra int
	// marks are how long a node was denied over running tasks, in operations that met no fault.
	marks       []time.Duration
	lostInMarks int
	// putOff counts the sweeps that left a label for later, since a write would have done harm.
	putOff int
}

// SWARMPLACE_SEQUENCES sets how many are run. Swarm's own ties are random, so a seed fixes only the operations and faults.
func TestRandomOperationsAndFaults(t *testing.T) {
	sequences, err := strconv.Atoi(cmp.Or(os.Getenv("SWARMPLACE_SEQUENCES"), "30"))
	if err != nil {
		t.Fatal(err)
	}
	f := figures{made: counts{}, exact: counts{}, faults: counts{}}
	for seed := range uint64(sequences) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			draw := rand.New(rand.NewPCG(seed, 0))
			var nodes []memswarm.Node
			for i := range 3 + draw.IntN(4) {
				nodes = append(nodes, node(fmt.Sprint("n", i), pick(draw, int64(16), 24, 32, 64), []string{"a", "b"}[i%2]))
			}
			onSwarm(t, nodes, func(c *cluster) { (&sequence{cluster: c, draw: draw, nodes: nodes, figures: &f}).play() })
		})
	}
	made, exact := 0, 0
	for _, kind := range []string{"create", "scale", "move"} {
		made, exact = made+f.made[kind], exact+f.exact[kind]
	}
	slices.Sort(f.marks)
	t.Logf("without a fault: made %v, exact %v; updates replaced %d tasks, and restarted %d more", f.made, f.exact, f.replaced, f.extra)
	if len(f.marks) > 0 {
		t.Logf("faults %v; %d marks, median %s, longest %s; %d tasks lost in one", f.faults, len(f.marks), f.marks[len(f.marks)/2], slices.Max(f.marks), f.lostInMarks)
	}
	t.Logf("%d sweeps put a write off", f.putOff)
	// Of the hundred or so in a short run, chance alone can cost a few.
	if allowed := max(made/100, 4); made-exact > allowed {
		t.Errorf("%d of %d creates, scalings and moves matched their plan", exact, made)
	}
}

func pick[T any](draw *rand.Rand, choices ...T) T { return choices[draw.IntN(len(choices))] }

// subject is a service that the sequence operates on, in a stack of its own.
type subject struct {
	stack                       string
	replicas, version, batch    int
	startsFirst, spreads, login bool
	perNode, sizeGiB            int
	reserves, usesSlot          bool
	// given holds the counts that the user has asked for.
	given []int
}

func (s *subject) name() string { return s.stack + "_app" }

func (s *subject) deploy(behaviour string) operation {
	order, rules := map[bool]string{true: "start-first", false: "stop-first"}[s.startsFirst], []string{fmt.Sprint("max_replicas_per_node: ", s.perNode)}
	if s.spreads {
		rules = append(rules, "preferences: [{spread: node.labels.zone}]")
	}
	keys := []string{
		fmt.Sprintf("update_config: {order: %s, parallelism: %d, failure_action: rollback, monitor: 2s}", order, s.batch),
		fmt.Sprintf("rollback_config: {order: %s, parallelism: %d, monitor: 2s}", order, s.batch),
		fmt.Sprintf(`labels: {swarmplace.demand.memory: %dG, swarmplace.demand.cpus: "0"}`, s.sizeGiB),
		"placement: {" + strings.Join(rules, ", ") + "}",
	}
	if s.reserves {
		keys = append(keys, fmt.Sprintf("resources: {reservations: {memory: %dG}}", s.sizeGiB))
	}
	environment := fmt.Sprint("VERSION=", s.version, behaviour)
	if s.usesSlot {
		environment += `, "SLOT={{.Task.Slot}}"`
	}
	chosen := options
	if s.login {
		chosen = withLogin("secret")
	}
	service := app("app", environment, s.replicas, keys...)
	// With a health check, a move or a scaling begins with a trial.
	if s.startsFirst || s.usesSlot {
		service = withKeys(service, healthCheck)
	}
	return deployWith(chosen, s.stack, service)
}

// sequence is one cluster's life.
type sequence struct {
	*cluster
	draw     *rand.Rand
	nodes    []memswarm.Node
	figures  *figures
	subjects []*subject
	// fault is that of the operation in hand, if it has struck, and dead the node that it killed.
	fault, dead string
	// isFrail says that some nodes cannot be written to without harm.
	isFrail bool
	drained string
	// removed names the services that Swarm left stuck, and that the sequence has given up.
	removed []string
}

func (q *sequence) play() {
	q.addBystanders()
	for range 10 {
		if len(q.subjects) == 0 || len(q.subjects) < 3 && q.draw.IntN(3) == 0 {
			q.create()
		} else {
			s := pick(q.draw, q.subjects...)
			pick(q.draw, q.update, q.update, q.scale, q.scale, q.scale, q.drain, q.drain, q.rollback, q.breakUpdate)(s)
		}
		if q.t.Failed() {
			return
		}
	}
}

// addBystanders adds a service of Docker's, and at times those that any write to a node would harm.
func (q *sequence) addBystanders() {
	q.dockerDeploy("other", app("web", "", 1+q.draw.IntN(4)))
	global := "global: {image: app, environment: [%s], deploy: {mode: global}}"
	q.dockerDeploy("frail", fmt.Sprintf(global, ""))
	q.awaitRunning("frail_global", len(q.nodes))
	kind := q.draw.IntN(6)
	q.isFrail = kind < 2
	switch kind {
	case 0:
		q.dockerDeploy("frail", fmt.Sprintf(global, "FAIL=1"))
	case 1:
		most := fmt.Sprintf("placement: {constraints: [node.hostname == n0]}, resources: {reservations: {memory: '%d'}}", q.nodes[0].MemoryBytes*6/10)
		q.dockerDeploy("frail", app("job", "EXIT_AFTER=1s", 1, "mode: replicated-job", most))
		time.Sleep(5 * time.Second)
		q.dockerDeploy("frail", app("large", "", 1, most, `labels: {swarmplace.movable: "false"}`))
	}
	time.Sleep(10 * time.Second)
}

func (q *sequence) create() {
	chance := func(in int) bool { return q.draw.IntN(in) == 0 }
	s := &subject{
		stack: fmt.Sprint("s", len(q.Events())), replicas: pick(q.draw, 1, 1, 2, 2, 3, 4, 5, 6, 8), batch: pick(q.draw, 1, 1, 1, 2, 0),
		startsFirst: chance(2), spreads: chance(4), login: chance(4), reserves: chance(3), usesSlot: chance(8),
		perNode: pick(q.draw, 0, 0, 0, 3), sizeGiB: pick(q.draw, 1, 2, 3),
	}
	s.given = []int{s.replicas}
	q.operate("create", s, s.deploy(""), func(coordinator.Result) (int, int) { return 0, 0 })
	if _, err := q.docker.ServiceInspect(q.t.Context(), s.name(), client.ServiceInspectOptions{}); err == nil {
		q.subjects = append(q.subjects, s)
	}
}

func (q *sequence) scale(s *subject) {
	before := s.replicas
	for s.replicas == before {
		s.replicas = 1 + q.draw.IntN(9)
	}
	s.given = append(s.given, s.replicas)
	after := s.replicas
	q.operate("scale", s, scale(s.name(), after), func(coordinator.Result) (int, int) { return min(before, after), max(0, before-after) })
}

// updateLimits are what Swarm's own updater keeps to.
func (s *subject) updateLimits(rounds int) limits {
	replicas := s.replicas
	return func(coordinator.Result) (int, int) {
		if s.startsFirst {
			return replicas, rounds * replicas
		}
		return replicas - min(replicas, cmp.Or(s.batch, replicas)), rounds * replicas
	}
}

func (q *sequence) update(s *subject) {
	s.version = len(q.Events())
	q.operate("update", s, s.deploy(""), s.updateLimits(1))
}

func (q *sequence) breakUpdate(s *subject) {
	s.version = len(q.Events())
	limits := s.updateLimits(2)
	// Swarm may have gone on to a second batch when it sees the first failure.
	q.operate("broken update", s, s.deploy(", FAIL=1"), func(result coordinator.Result) (int, int) {
		fewest, most := limits(result)
		return map[bool]int{true: fewest}[s.startsFirst], most
	})
}

func (q *sequence) rollback(s *subject) {
	// The version before may have had any count, so only the checks that need none apply.
	q.operate("rollback", s, func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		return co.Rollback(ctx, s.stack, options)
	}, func(coordinator.Result) (int, int) { return 0, 30 })
}

func (q *sequence) drain(s *subject) {
	name := pick(q.draw, slices.Sorted(maps.Keys(q.running(s.name())))...)
	replicas := s.replicas
	q.drained = name
	q.operate("move", s, drain(name), func(result coordinator.Result) (int, int) {
		moves := len(slices.DeleteFunc(slices.Clone(result.Plan.Moves), func(move placement.Move) bool { return move.Service != s.name() }))
		// Where the destination has two more than the source, the old task has to stop first.
		mayStopFirst := s.usesSlot || replicas == 1 && !s.startsFirst || replicas > 2 && len(q.running(s.name())) <= 2
		return replicas - map[bool]int{true: 1}[mayStopFirst], 3 * moves
	})
	q.setAvailability(swarm.NodeAvailabilityActive, name)
	time.Sleep(10 * time.Second)
}

// limits returns the fewest healthy tasks that an operation may leave its service at any time, and the most that it may stop.
type limits func(coordinator.Result) (fewest, mostStopped int)

func (q *sequence) operate(kind string, s *subject, do operation, limits limits) {
	m, since, specs, began := q.command(), len(q.Events()), len(q.SpecChanges()), s.replicas
	q.note(fmt.Sprintf("===== %s %+v", kind, *s))
	noticed := len(q.notices)
	wait := q.injectFault(m, s)
	result, err := q.runAs(m, do)
	wait()
	q.note(fmt.Sprintf("===== ended with the fault %q: %v; %v", q.fault, err, result.Outcomes))
	isPlanned := result.Plan.Fits() && result.Plan.Strategy != ""
	isExact := err == nil && isPlanned && q.asPlanned(result) == nil
	if q.fault == "" && err != nil && kind != "broken update" && !strings.Contains(err.Error(), "no earlier version") {
		q.t.Errorf("%s failed: %v", kind, err)
	}
	if q.fault == "" && isPlanned && err == nil && !isExact && !slices.ContainsFunc(result.Outcomes, hasDrift) && kind != "move" {
		q.t.Errorf("%s did not report its drift: %v", kind, q.asPlanned(result))
	}
	q.settle(m, s)
	stops, fewest := q.stops(since)
	own := q.checkStops(kind, s, result, stops)
	floor, most := limits(result)
	// A repair is announced, and may stop a task first.
	if repairs := q.countNotices(noticed, "so it moves to"); repairs > 0 {
		floor, most = min(floor, s.replicas-map[bool]int{true: 1}[s.usesSlot || !s.startsFirst || s.replicas > 2]), most+3*repairs
		isExact = false
	}
	// Under these faults Swarm itself loses tasks, whoever deployed them.
	isLossy := q.fault == "node death" || q.fault == "foreign update" || q.fault == "new leader" && strings.Contains(kind, "update")
	if lost := q.lostInMark(stops); lost > 0 {
		q.figures.lostInMarks += lost
	} else if isPlanned && !isLossy && (fewest[s.name()] < floor || own > most) {
		q.t.Errorf("%s left as few as %d healthy tasks and stopped %d; the limits are %d and %d", kind, fewest[s.name()], own, floor, most)
	}
	if q.figures.faults[q.fault]++; q.fault == "" && isPlanned && kind != "broken update" {
		q.measure(kind, s, result, isExact, specs, own, began)
	}
}

func hasDrift(outcome coordinator.Outcome) bool { return outcome.Drift != "" }

// injectFault arranges, for half of the operations, a fault after one of the command's writes. wait returns once that is over.
func (q *sequence) injectFault(m *command, s *subject) (wait func()) {
	q.fault, q.dead = "", ""
	var striking sync.WaitGroup
	if q.draw.IntN(2) == 0 {
		return striking.Wait
	}
	touchAll := func() {
		for _, node := range q.nodes {
			q.TouchNode(node.Name)
		}
	}
	victim, outage := pick(q.draw, q.nodes...).Name, pick(q.draw, time.Second, 5*time.Second, 20*time.Second)
	faults := map[string]func(){
		"death":       m.kill,
		"interrupt":   m.interrupt,
		"node writes": touchAll,
		"node death":  func() { q.dead = victim; q.KillNode(victim) },
		"new leader":  func() { striking.Go(func() { q.ChangeLeader(outage) }) },
		"foreign update": func() {
			_ = q.dockerUpdate(s.name(), "", func(spec *swarm.ServiceSpec) { spec.TaskTemplate.ForceUpdate++ }) // it may not exist yet
		},
	}
	name, at := pick(q.draw, append(slices.Sorted(maps.Keys(faults)), "death")...), 1+q.draw.IntN(12)
	m.AfterWrite(func(write memswarm.Write) {
		if write.Number == at || name == "node writes" && write.Number > at {
			q.fault = name
			q.note("fault: " + name)
			faults[name]()
		}
	})
	return striking.Wait
}

// settle sweeps, as a guard or an agent would, and checks that the cluster then comes to rest.
func (q *sequence) settle(m *command, s *subject) {
	if q.fault != "" {
		_, err := q.runAs(q.command(), sweep(pick(q.draw, m.holder, "")))
		q.must(err)
	}
	if q.dead != "" {
		time.Sleep(30 * time.Second)
		q.ReviveNode(q.dead)
	}
	// An update that was left to Swarm has to end before what is behind it can be swept.
	time.Sleep(time.Minute)
	if q.fault == "foreign update" {
		_, err := q.runAs(q.command(), sweep(""))
		q.must(err)
		time.Sleep(10 * time.Second)
	}
	if q.fault != "" && q.atRest() != nil {
		q.clearObstacle(s)
	}
	q.must(q.atRest())
	for _, one := range append(slices.Clone(q.subjects), s) {
		found, err := q.docker.ServiceInspect(q.t.Context(), one.name(), client.ServiceInspectOptions{})
		if err != nil {
			continue
		}
		one.replicas = int(*found.Service.Spec.Mode.Replicated.Replicas)
		for _, spec := range []*swarm.ServiceSpec{&found.Service.Spec, found.Service.PreviousSpec} {
			if spec != nil && !one.wrote(spec) {
				q.t.Errorf("%s has, or would roll back to, a spec that the user did not write: %+v, %+v", one.name(), spec.Mode.Replicated, spec.TaskTemplate.Placement)
			}
		}
		q.repairSwarm(one, found.Service)
	}
}

// clearObstacle deals with a sweep that has put off a harmful write. doctor must say so, the service
// must not be narrowed meanwhile, and the next sweep must finish once the obstacle has gone.
func (q *sequence) clearObstacle(s *subject) {
	told, spec := fmt.Sprint(q.findings("gates")), q.service(s.name()).Spec
	if len(spec.TaskTemplate.Placement.Platforms) > 0 || strings.Contains(fmt.Sprint(spec.TaskTemplate.Placement.Constraints), "Node.Id") {
		q.t.Fatalf("%s is still narrowed: %s", s.name(), told)
	}
	obstacle := "frail_job"
	switch {
	case strings.Contains(told, "would hurry the update of frail_global"):
		obstacle = "frail_global"
	case strings.Contains(told, "would hurry its update") && q.fault == "foreign update":
		obstacle = s.name() // that update has no room, and never ends
		q.subjects = slices.DeleteFunc(q.subjects, func(other *subject) bool { return other == s })
	case !strings.Contains(told, "finished jobs included"):
		return
	}
	q.figures.putOff++
	q.removed = append(q.removed, obstacle)
	_, err := q.docker.ServiceRemove(q.t.Context(), obstacle, client.ServiceRemoveOptions{})
	q.must(err)
	time.Sleep(10 * time.Second)
	_, err = q.runAs(q.command(), sweep(""))
	q.must(err)
}

// repairSwarm sees that a service runs in full. Swarm can leave an update stuck under these faults by itself; then it is removed.
func (q *sequence) repairSwarm(s *subject, service swarm.Service) {
	isStuck := service.UpdateStatus != nil && !strings.Contains(string(service.UpdateStatus.State), "completed")
	isBroken := slices.Contains(service.Spec.TaskTemplate.ContainerSpec.Env, "FAIL=1")
	if q.fault != "" && (isStuck || isBroken) {
		q.subjects = slices.DeleteFunc(q.subjects, func(other *subject) bool { return other == s })
		_, err := q.docker.ServiceRemove(q.t.Context(), s.name(), client.ServiceRemoveOptions{})
		q.must(err)
		q.removed = append(q.removed, s.name())
	} else if got := len(q.healthy(s.name())); got != s.replicas {
		q.t.Errorf("%s runs %d of %d replicas", s.name(), got, s.replicas)
	}
}

func (s *subject) wrote(spec *swarm.ServiceSpec) bool {
	rules := spec.TaskTemplate.Placement
	constraints := slices.DeleteFunc(slices.Clone(rules.Constraints), func(c string) bool { return strings.HasPrefix(c, "node.labels.swarmplace.steer.") })
	preferences := slices.DeleteFunc(slices.Clone(rules.Preferences), func(p swarm.PlacementPreference) bool {
		return p.Spread.SpreadDescriptor == "node.labels.swarmplace.pointer."+s.name()
	})
	spreads := len(preferences) == 1 && preferences[0].Spread.SpreadDescriptor == "node.labels.zone"
	return len(constraints) == 0 && int(rules.MaxReplicas) == s.perNode && spreads == s.spreads && (spreads || len(preferences) == 0) &&
		int(spec.UpdateConfig.Parallelism) == s.batch && slices.Contains(s.given, int(*spec.Mode.Replicated.Replicas))
}

// checkStops fails for a bystander's task that was stopped, and returns how many of the subject's own were.
func (q *sequence) checkStops(kind string, s *subject, result coordinator.Result, stops []memswarm.TaskEvent) (own int) {
	for _, stop := range stops {
		isMoved := slices.ContainsFunc(result.Plan.Moves, func(move placement.Move) bool { return move.Service == stop.Service })
		// Any write to a node harms the frail services, so under others' writes they prove nothing.
		isFrail := strings.HasPrefix(stop.Service, "frail_") && (q.fault == "node writes" || q.fault == "new leader")
		switch {
		case stop.Node == q.dead || slices.Contains(q.removed, stop.Service) || isFrail:
		case stop.State == swarm.TaskStateRejected && !q.isMarked(stop) && (!isMoved || !q.stopsFirstByLabel(stop)):
			q.t.Errorf("a healthy task was rejected outside a mark: %+v", stop)
		case stop.Service == s.name():
			own++
		case !isMoved && (kind != "move" || stop.Service != "frail_global" || stop.Node != q.drained):
			q.t.Errorf("a bystander's task was stopped: %+v", stop)
		}
	}
	return own
}

// stopsFirstByLabel reports whether the task is a lone replica with a login, whose move closes its node by label and stops it anyway.
func (q *sequence) stopsFirstByLabel(stop memswarm.TaskEvent) bool {
	return stop.Node == q.drained && slices.ContainsFunc(q.subjects, func(s *subject) bool {
		return s.name() == stop.Service && s.login && s.replicas == 1 && !s.startsFirst
	})
}

// deniesRunning reports whether a spec is one of the two kinds that deny a node over its tasks.
func deniesRunning(spec *swarm.ServiceSpec) bool {
	return spec.UpdateConfig != nil && spec.UpdateConfig.Delay == 24*time.Hour && strings.Contains(fmt.Sprint(spec.TaskTemplate.Placement.Constraints), "Node.Id")
}

func (q *sequence) isMarked(stop memswarm.TaskEvent) bool {
	isMarked := false
	for _, change := range q.SpecChanges() {
		if change.Spec.Name == stop.Service && !change.At.After(stop.At) {
			isMarked = deniesRunning(&change.Spec)
		}
	}
	return isMarked
}

func (q *sequence) lostInMark(stops []memswarm.TaskEvent) int {
	return len(slices.DeleteFunc(slices.Clone(stops), func(stop memswarm.TaskEvent) bool {
		return stop.State != swarm.TaskStateRejected || !q.isMarked(stop)
	}))
}

func (q *sequence) measure(kind string, own *subject, result coordinator.Result, isExact bool, specs, stopped, replicas int) {
	f := q.figures
	if kind == "rollback" || kind == "move" && len(result.Plan.Moves) == 0 {
		return
	}
	if kind == "update" {
		f.replaced, f.extra = f.replaced+replicas, f.extra+stopped-replicas
	}
	if kind == "update" && replicas == 1 {
		kind += " of one replica"
	}
	if q.isFrail {
		kind += " beside frail services"
	}
	if f.made[kind]++; isExact {
		f.exact[kind]++
	} else if !strings.HasPrefix(kind, "update") {
		miss := cmp.Or(q.asPlanned(result), errors.New(q.notices[len(q.notices)-1]))
		hasLogin := slices.ContainsFunc(append(slices.Clone(q.subjects), own), func(s *subject) bool {
			return s.login && strings.HasPrefix(miss.Error(), s.name())
		})
		q.t.Logf("a %s was not exact (registry login: %t): %v", kind, hasLogin, miss)
	}
	changes := q.SpecChanges()[specs:]
	for i := range max(0, len(changes)-1) {
		if deniesRunning(&changes[i].Spec) {
			f.marks = append(f.marks, changes[i+1].At.Sub(changes[i].At))
		}
	}
}
