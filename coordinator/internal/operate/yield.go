package operate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/eventlog"
	"github.com/swarmplace/swarmplace/placement"
)

// giveUp takes replicas from services, and returns once their room is free. The lock must have reserved those services.
type giveUp struct {
	yields      []placement.Yield
	isAutomatic bool
}

func (s giveUp) run(ctx context.Context, e *Executor, lock backend.Lock) error {
	// Swarm cannot be told which running replica to remove while another waits for a node.
	for _, waits := range []bool{true, false} {
		yields := slices.DeleteFunc(slices.Clone(s.yields), func(y placement.Yield) bool { return waits != (y.Node == "") })
		if len(yields) == 0 {
			continue
		}
		if err := s.take(ctx, e, lock, yields); err != nil {
			return err
		}
	}
	return nil
}

// take is a scale-down in which the nodes are given.
func (s giveUp) take(ctx context.Context, e *Executor, lock backend.Lock, yields []placement.Yield) error {
	request, err := requestToYield(lock.Inventory().Services, yields)
	if err != nil {
		return err
	}
	c, err := e.compare(ctx, lock, e.withOptions(request, Options{}), Options{})
	if err != nil {
		return err
	}
	plan, err := placement.Place(ctx, c.Cluster.Snapshot, c.Diff.Request(), placement.Options{})
	if err != nil {
		return err
	}
	plan.Moves = nil
	for i := range plan.Services {
		plan.Services[i].Nodes = nodesAfter(c.Cluster.Service(plan.Services[i].Name), yields)
	}
	deployment, _, err := c.target.Prepare(ctx, c.Diff, plan)
	if err != nil {
		return err
	}
	if err := deployment.Apply(ctx); err != nil {
		return err
	}
	for _, y := range yields {
		e.noticef("%s", y)
		decision := autopilot.NewYield(y, autopilot.Yielded)
		decision.Automatic = s.isAutomatic
		e.log(ctx, decision)
	}
	if err := lock.Refresh(ctx, slices.Collect(maps.Keys(request.Scale))); err != nil {
		return err
	}
	return checkYields(lock.Inventory().Tasks, plan, yields)
}

func requestToYield(services []placement.Service, yields []placement.Yield) (backend.Request, error) {
	request := backend.Request{Scale: map[string]uint64{}, Yielded: map[string]*placement.Yielded{}}
	for _, y := range yields {
		i := slices.IndexFunc(services, func(s placement.Service) bool { return s.Name == y.Service })
		if i < 0 {
			return request, backend.NoSuchService(y.Service)
		}
		service, record := &services[i], request.Yielded[y.Service]
		if record == nil {
			record = &placement.Yielded{Replicas: service.Replicas, Of: service.Replicas + service.Owed()}
			if service.Owed() > 0 {
				record.For = slices.Clone(service.Yielded.For)
			}
		}
		if record.Replicas--; service.Replicas-record.Replicas > service.Spare() {
			return request, fmt.Errorf("%s has been changed meanwhile, and can no longer yield; run the command again", y.Service)
		}
		if !slices.Contains(record.For, y.For) {
			record.For = append(record.For, y.For)
		}
		request.Scale[y.Service], request.Yielded[y.Service] = uint64(record.Replicas), record
	}
	return request, nil
}

func nodesAfter(service *placement.Service, yields []placement.Yield) []placement.NodeCount {
	counts := map[string]int{}
	for _, replica := range service.Running {
		counts[replica.Node]++
	}
	for _, y := range yields {
		if y.Service == service.Name {
			counts[y.Node]--
		}
	}
	return nodeCounts(counts)
}

func nodeCounts(counts map[string]int) (nodes []placement.NodeCount) {
	for _, node := range slices.Sorted(maps.Keys(counts)) {
		if counts[node] > 0 {
			nodes = append(nodes, placement.NodeCount{Node: node, Replicas: counts[node]})
		}
	}
	return nodes
}

// checkYields fails if the room is not where the plan needs it.
func checkYields(tasks []backend.Task, plan placement.Plan, yields []placement.Yield) error {
	for _, y := range yields {
		left := slices.DeleteFunc(slices.Clone(tasks), func(task backend.Task) bool { return task.Service != y.Service || task.Node != y.Node })
		if y.Node != "" && len(left) > replicasOn(diff.PlanOf(plan, y.Service).Nodes, y.Node) {
			return fmt.Errorf("%s lost another replica than the one on %s, so there is no room for %s; a manager's agent gives that one back, "+
				"and the command can be run again", y.Service, y.Node, y.For)
		}
	}
	return nil
}

// log adds to the log of moves something that has happened already.
func (e *Executor) log(ctx context.Context, decision autopilot.Decision) {
	if err := e.Backend.Record(ctx, e.signed(decision)); err != nil {
		e.noticef("this was not logged: %v", err)
	}
}

func (e *Executor) signed(d autopilot.Decision) autopilot.Decision {
	d.At, d.User, d.Host, d.Automatic = e.Now(), e.Author.User, e.Author.Host, d.Automatic || e.Author.By == eventlog.ByAgent
	return d
}

// whyStays says why the backend could not carry out a move or a yield of a service as planned, if it could not.
func whyStays(c *observe.Cluster, service string, cause placement.Cause) string {
	isUnsettled := func(task backend.Task) bool {
		return task.Service == service && task.Node != "" && task.State != taskRunning
	}
	if cause == placement.CauseYield && slices.ContainsFunc(c.Tasks, isUnsettled) {
		return "it has a replica that does not run, which Swarm would remove first"
	}
	return c.Inventory().Barred[service]
}

// GiveBack returns to a service as many of the replicas that it has yielded as there is room for, beside what updates need.
func (e *Executor) GiveBack(ctx context.Context, name string, options placement.Options) error {
	var regained int
	op := operation[plannedDeploy]{name: "give back to " + name}
	op.plan = func(ctx context.Context, view backend.View) (p planned[plannedDeploy], err error) {
		cluster, err := e.AddLoad(ctx, view)
		service := cluster.Service(name)
		if regained = 0; err != nil || service == nil || service.Updating || cluster.Inventory().Barred[name] != "" {
			return p, err
		}
		regained, err = autopilot.Regains(ctx, cluster.Snapshot, service, options)
		kept := newUpdatesRoom(&cluster)
		regained = sort.Search(regained, func(added int) bool {
			return !kept.allows(map[string]uint64{name: uint64(service.Replicas + added + 1)})
		})
		if regained == 0 {
			return p, err
		}
		record := *service.Yielded
		record.Replicas += regained
		request := backend.Request{Scale: map[string]uint64{name: uint64(record.Replicas)}, Yielded: map[string]*placement.Yielded{}}
		if record.Replicas < record.Of {
			request.Yielded[name] = &record
		}
		return e.planDeploy(ctx, view, e.withOptions(request, Options{}), Options{Placement: options})
	}
	began := e.Now()
	d, err := run(ctx, e, op)
	if err == nil && regained > 0 && d.Plan.Fits() {
		reason := fmt.Sprintf("there is room again for %d of the replicas that it yielded", regained)
		e.noticef("%s is scaled up: %s", name, reason)
		e.log(ctx, autopilot.Decision{Began: began, Automatic: true, Outcome: autopilot.Regained, Service: name, Cause: placement.CauseYield, Reason: reason})
	}
	return err
}
