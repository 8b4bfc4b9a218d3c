package operate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// DataOptions are the choices about moving services with their volumes.
type DataOptions struct {
	// Overwrite lets a copy replace a volume of the same name. A drain replaces only the stale copies that moves have left.
	Overwrite bool
	// BitsPerSec bounds a copy's traffic. Zero means no bound.
	BitsPerSec int64
	// StartTimeout is how long the services may take to turn healthy. Zero means [DefaultStartTimeout].
	StartTimeout time.Duration
}

// DefaultStartTimeout allows for a database that replays its log.
const DefaultStartTimeout = 5 * time.Minute

// DataMove is the move of some volumes, with all the services that have them.
type DataMove struct {
	Services []string
	From, To string
	Volumes  []MovedVolume
	// ExpectedStop is zero if the volumes' sizes are unknown. Stop is how long it took from their stop until they were started.
	ExpectedStop, Stop time.Duration
	Made               bool
}

// MovedVolume is one volume of a [DataMove].
type MovedVolume struct {
	Name string
	// Bytes and Entries are zero if they are unknown. IsLarger says that there was no time to count it all.
	Bytes, Entries int64
	IsLarger       bool
	// Replaces says that the destination has a volume of this name, and Resumes that this is from an earlier try.
	Replaces, Resumes bool
}

// The stop is Swarm's time to end a task and start one, and a last look at every byte and file on both sides. The rates are a modest disk's.
const (
	restartTime    = 5 * time.Second
	sumBytesPerSec = 300 << 20
	timePerEntry   = 100 * time.Microsecond
)

func (g *group) describe(cluster *observe.Cluster, to *placement.Node, there map[string]wire.VolumeSize) DataMove {
	move := DataMove{Services: g.services(), From: g.home, To: to.Name}
	for _, name := range g.volumeNames() {
		size := g.sizes[name]
		_, exists := there[name]
		resumes := exists && isResumable(cluster.Inventory().Copy(name, to.ID))
		move.Volumes = append(move.Volumes, MovedVolume{name, size.DiskBytes, size.Entries, size.Partial, exists && !resumes, resumes})
		if g.sizes != nil {
			checking := time.Duration(size.DiskBytes/sumBytesPerSec)*time.Second + time.Duration(size.Entries)*timePerEntry
			move.ExpectedStop = cmp.Or(move.ExpectedStop, restartTime) + checking.Round(time.Second)
		}
	}
	return move
}

// unheld returns a cluster on which the planner may move the groups, each as a whole, and to none of its closed nodes.
func unheld(cluster observe.Cluster, groups []group, closed map[string][]string) *observe.Cluster {
	cluster.Snapshot.Services, cluster.Snapshot.Homes = slices.Clone(cluster.Snapshot.Services), slices.Clone(cluster.Snapshot.Homes)
	cluster.Inventory().Barred = maps.Clone(cluster.Inventory().Barred)
	for _, g := range groups {
		names := g.services()
		for _, name := range names {
			if cluster.Service(name) == nil {
				cluster.Snapshot.Services = append(cluster.Snapshot.Services, placement.Service{Name: name})
			}
			s := cluster.Service(name)
			asOneReplica(s, g.home)
			s.Data, s.Volumes, s.StartFirst, s.OneShot, s.Updating = placement.DataDisposable, nil, false, false, s.Updating && !s.Pending
			// On plain engines, a service that waits for a host is shown as bound to it.
			s.Constraints = slices.DeleteFunc(slices.Clone(s.Constraints), func(constraint string) bool {
				return cluster.Snapshot.Plain && strings.HasPrefix(constraint, "node.id == ")
			})
			for _, id := range closed[names[0]] {
				s.Constraints = append(s.Constraints, "node.id != "+id)
			}
			if name != names[0] {
				s.With = append(slices.Clone(s.With), placement.Peer{Service: names[0]})
			}
			delete(cluster.Inventory().Barred, name) // it restarts in any case
		}
		cluster.Snapshot.Homes = slices.DeleteFunc(cluster.Snapshot.Homes, func(h placement.Home) bool { return slices.Contains(names, h.Service) })
	}
	return &cluster
}

// asOneReplica joins a service's replicas, which move together. One that has none still needs a node that suits it.
func asOneReplica(s *placement.Service, node string) {
	count, one := int64(max(1, s.Replicas)), placement.Replica{Node: node, Starting: len(s.Running) == 0}
	for _, replica := range s.Running {
		for _, r := range placement.AllResources() {
			one.Used.Set(r, one.Used.Get(r)+replica.Used.Get(r))
		}
	}
	s.Reserved.NanoCPUs, s.Reserved.MemoryBytes = count*s.Reserved.NanoCPUs, count*s.Reserved.MemoryBytes
	s.Replicas, s.Running = 1, []placement.Replica{one}
}

// dataPlan is a plan of moves, of which some take volumes along.
type dataPlan struct {
	MoveResult
	// groups runs parallel to Data.
	groups []group
}

func (p *dataPlan) takesData(service string) bool {
	return slices.ContainsFunc(p.Data, func(move DataMove) bool { return slices.Contains(move.Services, service) })
}

// add takes in a group, if the plan moves it.
func (p *dataPlan) add(cluster *observe.Cluster, g group, there func(*placement.Node) map[string]wire.VolumeSize) {
	for _, step := range p.Plan.Steps {
		if step.Service == g.services()[0] {
			to := cluster.Node(step.To)
			p.Data, p.groups = append(p.Data, g.describe(cluster, to, there(to))), append(p.groups, g)
		}
	}
	for i := range p.Plan.Services {
		if planned := &p.Plan.Services[i]; slices.Contains(g.services(), planned.Name) && len(planned.Nodes) == 1 {
			if planned.Nodes[0].Replicas = cmp.Or(cluster.Service(planned.Name), &placement.Service{}).Replicas; planned.Nodes[0].Replicas == 0 {
				planned.Nodes = nil
			}
		}
	}
}

// planDataMove plans for options.One, whose From is the service's home. sizes, if set, saves measuring the volumes again.
func (e *Executor) planDataMove(ctx context.Context, cluster *observe.Cluster, options MoveOptions, sizes map[string]wire.VolumeSize) (p dataPlan, err error) {
	g, to := groupOf(cluster, options.One.Service), cluster.Node(options.One.To)
	if to == nil {
		return p, noSuchNode(options.One.To, cluster.Snapshot.Nodes)
	}
	e.AskAboutBinds(ctx, cluster, g.services())
	if g.sizes = sizes; cluster.Inventory().CopiesError != nil {
		return p, cluster.Inventory().CopiesError
	}
	if err := e.checkSource(ctx, cluster, &g); err != nil {
		return p, err
	}
	options.One.From = g.home
	if p.MoveResult, err = PlanMoves(ctx, unheld(*cluster, []group{g}, nil), options, e.Now); err != nil || !p.Plan.Fits() {
		return p, err
	}
	there := g.reported(to)
	if cluster.Inventory().File == "" && sizes == nil {
		if there, err = e.measure(ctx, to, g.volumeNames()); err != nil {
			return dataPlan{}, err
		}
	}
	switch err := g.checkDestination(cluster, to, there, func(backend.Copy) bool { return options.Data.Overwrite }); {
	case errors.Is(err, errNoDisk) && sizes != nil: // what fills it is the copy itself
	case errors.Is(err, errNoDisk):
		p.Plan.Steps, p.Plan.Moves = nil, nil
		p.Plan.Stuck = []placement.Stuck{{Service: options.One.Service, Node: g.home, Obstacle: placement.ObstacleNoRoom, Reason: err.Error()}}
		p.Plan.Services = []placement.ServicePlan{{Name: options.One.Service, Action: placement.None, Refused: true, Unplaced: 1}}
		return p, nil
	case err != nil:
		return dataPlan{}, badinput.Mark(err)
	}
	p.add(cluster, g, func(*placement.Node) map[string]wire.VolumeSize { return there })
	return p, nil
}
