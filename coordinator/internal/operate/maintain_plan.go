package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// MaintainOptions are the choices about taking nodes out of service, one after another.
type MaintainOptions struct {
	// Nodes names them, unless All is set.
	Nodes []string
	All   bool
	// Exec is the operator's command for a node that has been drained.
	Exec func(context.Context, placement.Node) error
	// Moves has the choices about each drain and refill, and Apply. Its Planned is not called.
	Moves MoveOptions
	// Restart drops the progress of a run that has not ended.
	Restart bool
	// Hostname is that of the host which runs this, so that it comes last.
	Hostname string
	// Steady is how long a node must stay ready after the command, which may have only begun a reboot.
	Steady time.Duration
	// NodeTimeout bounds each wait for a node or its services. Zero means no bound.
	NodeTimeout time.Duration
	// Planned, if set, sees the plan before anything is changed.
	Planned func(MaintainResult)
}

// MaintainResult is a plan for some nodes, and how far it has come.
type MaintainResult struct {
	// Steps are in the order in which they are taken.
	Steps []MaintainStep
	// BegunAt is set if this goes on with an earlier run.
	BegunAt  time.Time
	Warnings []string
}

// MaintainStep is the plan for one node.
type MaintainStep struct {
	Node, Role string
	// Stage is "waiting", "draining", "running", "returning" or "done".
	Stage backend.Stage
	// Drain is planned on the cluster as it is now, with the data where the earlier steps leave it.
	Drain MoveResult
	// Down names the services that stay, and so are down meanwhile.
	Down []string
	// Obstacles say why the step cannot be taken.
	Obstacles []string
}

// Fits reports whether every step can be taken.
func (r MaintainResult) Fits() bool {
	return !slices.ContainsFunc(r.Steps, func(step MaintainStep) bool { return len(step.Obstacles) > 0 })
}

// chooseNodes returns the record that a run starts from.
func chooseNodes(cluster *observe.Cluster, options MaintainOptions) (run backend.Maintenance, err error) {
	inventory := cluster.Inventory()
	var nodes []placement.Node
	for _, name := range options.Nodes {
		if cluster.Node(name) == nil {
			return run, noSuchNode(name, cluster.Snapshot.Nodes)
		}
	}
	for _, node := range cluster.Snapshot.Nodes {
		if options.All || slices.Contains(options.Nodes, node.Name) {
			nodes = append(nodes, node)
		}
	}
	earlier := map[string]backend.MaintainedNode{}
	var earlierNames []string
	for _, node := range inventory.Maintenance.Nodes {
		if name := inventory.NodeName(node.ID); name != "" {
			earlier[node.ID], earlierNames = node, append(earlierNames, name)
		}
	}
	resumes := len(earlier) > 0 && !options.Restart
	if resumes {
		isNew := func(node placement.Node) bool { return earlier[node.ID].ID == "" }
		if !options.All && (len(nodes) != len(earlier) || slices.ContainsFunc(nodes, isNew)) {
			return run, badinput.Errorf("a run over %s has not ended; name the same nodes to go on with it, or pass --restart", strings.Join(earlierNames, " "))
		}
		run.BegunAt = inventory.Maintenance.BegunAt
	}
	// A node that is out of service comes first, so that two never are.
	isOut := func(node placement.Node) bool {
		return isUnderWay(earlier[node.ID].Stage) && (resumes || node.Availability != placement.Active || node.Down)
	}
	rank := func(node placement.Node) int {
		switch {
		case resumes && earlier[node.ID].Stage == backend.StageDone:
			return -2
		case isOut(node):
			return -1
		}
		return lateness(inventory, node, options.Hostname)
	}
	slices.SortStableFunc(nodes, func(a, b placement.Node) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a.Name, b.Name)) })
	for _, node := range nodes {
		entry := backend.MaintainedNode{ID: node.ID, Stage: backend.StageWaiting}
		if before := earlier[node.ID]; resumes && before.ID != "" {
			entry = before
		} else if isOut(node) {
			entry.Stage, entry.Was = backend.StageDraining, before.Was
		}
		run.Nodes = append(run.Nodes, entry)
	}
	return run, inventory.MaintenanceError
}

func isUnderWay(stage backend.Stage) bool {
	return stage != "" && stage != backend.StageWaiting && stage != backend.StageDone
}

// lateness puts workers first, and last the nodes whose restart interrupts the run.
func lateness(inventory *backend.Inventory, node placement.Node, hostname string) (rank int) {
	isOwn := hostname != "" && strings.EqualFold(cmp.Or(node.Hostname, node.Name), hostname)
	for bit, is := range []bool{node.Manager, node.Name == inventory.Leader, node.Name == inventory.Self, isOwn} {
		if is {
			rank |= 1 << bit
		}
	}
	return rank
}

// checkQuorum says what taking a manager away does. It is an obstacle only if the Swarm could have borne it, but for other managers that are away.
func checkQuorum(cluster *observe.Cluster, node *placement.Node) (warning, obstacle string) {
	if cluster.Snapshot.Plain && node.Name == cluster.Inventory().Self {
		return node.Name + " is the coordinator, so nothing fails over while it is away", ""
	}
	if !node.Manager || cluster.Snapshot.Plain {
		return "", ""
	}
	managers := 0
	var away []string
	for _, other := range cluster.Snapshot.Nodes {
		if !other.Manager {
			continue
		}
		if managers++; other.Name != node.Name && (other.Down || slices.Contains(cluster.Inventory().Unreachable, other.Name)) {
			away = append(away, other.Name)
		}
	}
	switch quorum := managers/2 + 1; {
	case managers-1 < quorum:
		return "with fewer than three managers, the Swarm has no quorum while one is away: tasks run on, but nothing fails over", ""
	case managers-1-len(away) < quorum:
		return "", fmt.Sprintf("the managers would lose their quorum, since %s is away too; bring that back first", strings.Join(away, ", "))
	}
	return "", ""
}

// staysBehind reports whether a service that cannot leave a drained node waits for it. Swarm would start any other elsewhere, perhaps without its data.
func staysBehind(cluster *observe.Cluster, stuck placement.Stuck, withData bool) bool {
	s := cluster.Service(stuck.Service)
	if s == nil || s.Mode.IsJob() {
		return false
	}
	if !slices.ContainsFunc(backend.EverAllowed(cluster.Snapshot.Nodes, s), func(node string) bool { return node != stuck.Node }) {
		return true
	}
	if !cluster.Snapshot.Plain {
		return !withData && stuck.Obstacle == placement.ObstacleData && cluster.Held[s.Name]
	}
	// On plain engines, all that share a network with a service that stays wait too.
	return slices.ContainsFunc(cluster.Snapshot.Services, func(other placement.Service) bool {
		isTied := other.Name == s.Name || slices.ContainsFunc(other.LocalNetworks, func(name string) bool { return slices.Contains(s.LocalNetworks, name) })
		return isTied && (!withData && other.HasLocalData() || other.Movable == placement.NeverMove)
	})
}

// planMaintenance shows that each step has room.
func (e *Executor) planMaintenance(ctx context.Context, cluster observe.Cluster, run backend.Maintenance, options MaintainOptions) (result MaintainResult, err error) {
	warnings, sizes := backend.Warnings(slices.Clone(cluster.Warnings)), map[string]wire.VolumeSize{}
	cluster.Snapshot.Nodes, cluster.Warnings = slices.Clone(cluster.Snapshot.Nodes), nil
	for _, entry := range run.Nodes {
		node := cluster.Node(cluster.Inventory().NodeName(entry.ID))
		step := MaintainStep{Node: node.Name, Role: node.Role(), Stage: entry.Stage}
		if entry.Stage == backend.StageWaiting || entry.Stage == backend.StageDraining {
			if err := e.planStep(ctx, &cluster, &step, options.Moves, sizes); err != nil {
				return result, err
			}
			warning, obstacle := checkQuorum(&cluster, node)
			if warnings.Warn(warning); obstacle != "" {
				step.Obstacles = append(step.Obstacles, obstacle)
			}
			if node.Down {
				step.Obstacles = append(step.Obstacles, node.Name+" is down; bring it back, or name the other nodes")
			}
		}
		if isUnderWay(entry.Stage) {
			node.Availability, node.Down = availabilityNamed(entry.Was), false
			cluster.Inventory().Unreachable = slices.DeleteFunc(slices.Clone(cluster.Inventory().Unreachable), func(name string) bool { return name == node.Name })
		}
		result.Steps = append(result.Steps, step)
	}
	result.BegunAt, result.Warnings = run.BegunAt, warnings
	return result, nil
}

func availabilityNamed(name string) placement.Availability {
	for _, availability := range []placement.Availability{placement.Pause, placement.Drain} {
		if availability.String() == name {
			return availability
		}
	}
	return placement.Active
}

// planStep also moves the step's data in cluster, since that does not come back.
func (e *Executor) planStep(ctx context.Context, cluster *observe.Cluster, step *MaintainStep, options MoveOptions, sizes map[string]wire.VolumeSize) (err error) {
	var plan dataPlan
	if options.Drain = step.Node; options.WithData {
		plan, err = e.planDrainWithData(ctx, cluster, options, sizes)
	} else {
		plan.MoveResult, err = PlanMoves(ctx, cluster, options, e.Now)
	}
	for _, stuck := range plan.Plan.Stuck {
		if staysBehind(cluster, stuck, options.WithData) {
			step.Down = append(step.Down, stuck.Service)
		} else if !options.Force {
			step.Obstacles = append(step.Obstacles, stuck.String())
		}
	}
	step.Drain = plan.MoveResult
	for i, move := range plan.Data {
		supposeMoved(cluster, plan.groups[i], move.To, e.Now())
	}
	return err
}

// supposeMoved changes a cluster as a move of a group's data would. It leaves alone what the cluster shares with others.
func supposeMoved(cluster *observe.Cluster, g group, to string, now time.Time) {
	snapshot, inventory := &cluster.Snapshot, cluster.Inventory()
	source, destination := cluster.Node(g.home), cluster.Node(to)
	snapshot.Services = slices.Clone(snapshot.Services)
	snapshot.Homes = slices.DeleteFunc(slices.Clone(snapshot.Homes), func(h placement.Home) bool { return g.volumes[h.Service] != nil })
	for _, name := range g.services() {
		snapshot.Homes = append(snapshot.Homes, placement.Home{Service: name, Node: to, Volumes: g.volumes[name]})
		s := cmp.Or(cluster.Service(name), &placement.Service{})
		s.Running = slices.Clone(s.Running)
		for i := range s.Running {
			s.Running[i].Node = to
			for _, r := range placement.AllResources() {
				source.Used.Set(r, max(0, source.Used.Get(r)-s.Running[i].Used.Get(r)))
				destination.Used.Set(r, destination.Used.Get(r)+s.Running[i].Used.Get(r))
			}
		}
	}
	for _, volume := range g.volumeNames() {
		destination.Volumes = append(slices.Clip(destination.Volumes), volume)
		destination.Used.DiskBytes += g.sizes[volume].DiskBytes
		left := backend.Copy{Volume: volume, NodeID: source.ID, Service: g.services()[0], State: backend.CopyStale, Since: now}
		inventory.Copies = backend.WithCopies(inventory.Copies, left, backend.Copy{Volume: volume, NodeID: destination.ID})
	}
	inventory.Homes = snapshot.Homes
}
