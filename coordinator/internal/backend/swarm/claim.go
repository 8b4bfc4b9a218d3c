package swarm

import (
	"context"
	"maps"
	"slices"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/lease"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// claim is what an operation is changing, and the room that it needs. Its version is the lock's.
type claim struct {
	// Stack is being deployed or removed, and Node, a name, is being drained.
	Stack string `json:"stack,omitempty"`
	Node  string `json:"node,omitempty"`
	// Services is keyed by name.
	Services map[string]claimedService `json:"services,omitempty"`
}

type claimedService struct {
	// Spec has only what decides where a replica fits.
	Spec api.ServiceSpec `json:"spec"`
	// Nodes holds the planned replicas by node name, and a zero for each node that is being left.
	Nodes map[string]int `json:"nodes,omitempty"`
	// StartFirst is set for a start-first update, which also needs room for one extra task, on any node.
	StartFirst *oldTask `json:"start_first,omitempty"`
}

// oldTask is what a task that is being replaced has reserved.
type oldTask struct {
	NanoCPUs    int64 `json:"nano_cpus"`
	MemoryBytes int64 `json:"memory_bytes"`
}

// add claims a service, and room for target.
func (c *claim) add(state *State, spec *api.ServiceSpec, target steering.Counts) {
	claimed := claimedService{Nodes: map[string]int{}, Spec: api.ServiceSpec{
		Annotations: api.Annotations{Name: spec.Name, Labels: maps.Clone(spec.Labels)}, Mode: spec.Mode, EndpointSpec: spec.EndpointSpec,
		TaskTemplate: api.TaskSpec{
			ContainerSpec: &api.ContainerSpec{Image: servicespec.Image(&spec.TaskTemplate)},
			Resources:     spec.TaskTemplate.Resources, Placement: spec.TaskTemplate.Placement,
		},
	}}
	maps.DeleteFunc(claimed.Spec.Labels, func(key, value string) bool {
		return !labels.IsOurs(key) && servicespec.Stack(map[string]string{key: value}) == ""
	})
	if current := state.service(spec.Name); current != nil {
		for node := range state.tasks[current.ID].Live().PerNode() {
			claimed.Nodes[state.nodeNames[node]] = 0
		}
	}
	for node, count := range target {
		claimed.Nodes[state.nodeNames[node]] = count
	}
	if c.Services == nil {
		c.Services = map[string]claimedService{}
	}
	c.Services[spec.Name] = claimed
}

// addStartFirst marks a claimed service as one whose running version is replaced start-first.
func (c *claim) addStartFirst(running *api.ServiceSpec) {
	old, _ := servicespec.Model(*running, nil) // its labels are not needed
	claimed := c.Services[running.Name]
	claimed.StartFirst = &oldTask{old.Reserved.NanoCPUs, old.Reserved.MemoryBytes}
	c.Services[running.Name] = claimed
}

// readClaims passes over a holder that has made no claim yet.
func readClaims(holders []lease.Holder) (claims []claim) {
	for _, holder := range holders {
		var c claim
		if store.Decode(holder.Claim, &c) == nil {
			claims = append(claims, c)
		}
	}
	return claims
}

func isClaimed(claims []claim, service string) bool {
	return slices.ContainsFunc(claims, func(c claim) bool { _, has := c.Services[service]; return has })
}

// conflict names what the claim holds of scope, or returns nothing.
func (c claim) conflict(scope backend.Scope) string {
	for _, name := range slices.Sorted(maps.Keys(c.Services)) {
		service := c.Services[name]
		_, isOnNode := service.Nodes[scope.Node]
		isInStack := scope.Stack != "" && scope.Stack == servicespec.Stack(service.Spec.Labels)
		if scope.All || isInStack || scope.Node != "" && isOnNode || slices.Contains(scope.Services, name) {
			return name
		}
	}
	switch {
	case c.Stack != "" && (scope.All || c.Stack == scope.Stack):
		return "the stack " + c.Stack
	case c.Node != "" && (scope.All || c.Node == scope.Node):
		return "the node " + c.Node
	}
	return ""
}

// publishClaim ends the turn, so that other commands can plan.
func (l *Lock) publishClaim(ctx context.Context, c claim) error {
	encoded, err := store.Encode(c)
	if err != nil {
		return err
	}
	l.held = c
	return l.lease.Claim(ctx, encoded)
}

// Reserve implements [backend.Lock].
func (l *Lock) Reserve(ctx context.Context, services []placement.ServicePlan, drained string) error {
	held := l.claimOf(services)
	l.isReserved, held.Node = true, drained
	return l.publishClaim(ctx, held)
}

// claimOf claims running services, and room where their plans put them.
func (l *Lock) claimOf(services []placement.ServicePlan) (held claim) {
	for _, planned := range services {
		target := steering.Counts{}
		for _, count := range planned.Nodes {
			target[l.nodeIDs[count.Node]] = count.Replicas
		}
		held.add(l.State, l.spec(planned.Name), target)
	}
	return held
}

// ClaimMoves implements [backend.Lock].
func (l *Lock) ClaimMoves(ctx context.Context, moves []placement.Move, drained string) error {
	if l.isReserved {
		return nil
	}
	// Each service keeps room for the replicas that it had, and for all that it has been claimed to gain.
	held := claim{Node: drained}
	for _, move := range moves {
		service := l.service(move.Service)
		if _, isAdded := held.Services[move.Service]; service == nil || isAdded {
			continue
		}
		if earlier, isHeld := l.held.Services[move.Service]; isHeld {
			held.Services = merged(held.Services, map[string]claimedService{move.Service: earlier})
			continue
		}
		target := l.tasks[service.ID].Live().PerNode()
		for _, other := range moves {
			if other.Service == move.Service {
				target[l.nodeIDs[other.To]]++
				target[l.nodeIDs[other.From]]--
			}
		}
		held.add(l.State, &service.Spec, target)
	}
	l.moves = slices.Clone(moves)
	return l.publishClaim(ctx, held)
}
