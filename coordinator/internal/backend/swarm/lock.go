package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/lease"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/steering"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// Lock is a share of the cluster's lock: first the turn to plan, and then the right to change what was claimed.
type Lock struct {
	// State is as it was when the turn began.
	*State
	backend *Backend
	lease   *lease.Lease
	// others are the claims of the operations that were under way then.
	others []claim
	held   claim
	// moves are those that have been claimed, and not yet made.
	moves []placement.Move

	mu sync.Mutex
	// unfinished holds the names of the services that may be steered still, or have labels on nodes.
	unfinished map[string]bool
}

// Holder names this holding of the lock, for [Backend.Sweeper].
func (l *Lock) Holder() string { return l.lease.Holder }

func (b *Backend) contender(operation string) *lease.Contender {
	host, _ := os.Hostname() // only for people to read
	return &lease.Contender{Store: b.docker, Operation: fmt.Sprintf("%q on %s, process %d", operation, host, os.Getpid())}
}

func (b *Backend) newLock(held *lease.Lease) *Lock {
	return &Lock{backend: b, lease: held, others: readClaims(held.Others), unfinished: map[string]bool{}}
}

// Lock implements [backend.Backend].
func (b *Backend) Lock(ctx context.Context, operation string, scope backend.Scope) (backend.Lock, error) {
	contender := b.contender(operation)
	contender.Conflict = func(encoded string) string {
		for _, other := range readClaims([]lease.Holder{{Claim: encoded}}) {
			return other.conflict(scope)
		}
		return ""
	}
	held, err := contender.Acquire(ctx, func(other string) { b.noticef("waiting for %s", other) })
	if err != nil {
		return nil, err
	}
	lock := b.newLock(held)
	if lock.State, err = lock.clearUp(ctx); err != nil {
		return nil, errors.Join(err, lock.giveUp(ctx))
	}
	lock.heldBy = lock
	return lock, nil
}

// giveUp lets go of a lock whose holder has done nothing of its own. What it took over from the dead stays on record.
func (l *Lock) giveUp(ctx context.Context) error {
	if l.lease.Interrupted != "" {
		l.lease.Abandon()
		return nil
	}
	return l.Unlock(ctx)
}

func (l *Lock) setUnfinished(service string, isUnfinished bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unfinished[service] = true; !isUnfinished {
		delete(l.unfinished, service)
	}
}

// unlockTimeout bounds the clearing up that goes on after the caller has gone.
const unlockTimeout = 20 * time.Second

// Unlock clears up and gives the lock back, even if ctx has ended. If it cannot
// clear up, it leaves its share to expire, so that the next holder will.
func (l *Lock) Unlock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unlockTimeout)
	defer cancel()
	if unfinished := maps.Clone(l.unfinished); len(unfinished) > 0 {
		if err := l.finish(ctx, func(service string) bool { return unfinished[service] }); err != nil {
			l.lease.Abandon()
			return fmt.Errorf("could not clear up, which a manager's agent or `swarmplace sweep` will do: %w", err)
		}
	}
	return l.lease.Release(ctx)
}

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

// ClaimMoves implements [backend.Lock].
func (l *Lock) ClaimMoves(ctx context.Context, moves []placement.Move, drained string) error {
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

// Inventory implements [backend.View]. It counts the room that other operations have claimed as taken.
func (l *Lock) Inventory() backend.Inventory {
	inventory := l.State.Inventory()
	for _, other := range l.others {
		for i := range inventory.Nodes {
			if node := &inventory.Nodes[i]; node.Name == other.Node && node.Availability == placement.Active {
				node.Availability = placement.Pause
			}
		}
		for _, name := range slices.Sorted(maps.Keys(other.Services)) {
			l.addClaimed(&inventory, other.Services[name])
		}
	}
	slices.SortStableFunc(inventory.Services, func(a, b placement.Service) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortStableFunc(inventory.Tasks, func(a, b backend.Task) int { return cmp.Compare(a.Service, b.Service) })
	return inventory
}

func (l *Lock) addClaimed(inventory *backend.Inventory, claimed claimedService) {
	wanted, _ := servicespec.Model(asWritten(claimed.Spec), nil) // its own deploy reports a bad label
	have := steering.Counts{}
	i := slices.IndexFunc(inventory.Services, func(s placement.Service) bool { return s.Name == wanted.Name })
	if i < 0 {
		i, inventory.Services = len(inventory.Services), append(inventory.Services, wanted)
	} else {
		have = l.tasks[l.service(wanted.Name).ID].Live().PerNode()
	}
	model := &inventory.Services[i]
	model.Reserved, model.Demand, model.HostPorts, model.Updating = wanted.Reserved, wanted.Demand, wanted.HostPorts, true
	for _, node := range slices.Sorted(maps.Keys(claimed.Nodes)) {
		if id := l.nodeIDs[node]; id != "" {
			planned := backend.Task{Service: wanted.Name, Stack: wanted.Stack, Node: node, Image: wanted.Image, State: string(api.TaskStateNew)}
			inventory.Tasks = append(inventory.Tasks, slices.Repeat([]backend.Task{planned}, max(0, claimed.Nodes[node]-have[id]))...)
		}
	}
}
