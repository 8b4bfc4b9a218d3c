package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// group is the services that can leave their home only together.
type group struct {
	// volumes is keyed by service.
	volumes map[string][]string
	home    string
	// sizes is keyed by volume. It is nil on a cluster file.
	sizes map[string]wire.VolumeSize
}

func (g *group) services() []string { return slices.Sorted(maps.Keys(g.volumes)) }

func (g *group) volumeNames() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(g.volumes))...))))
}

func homeOf(cluster *observe.Cluster, service string) string {
	if i := slices.IndexFunc(cluster.Snapshot.Homes, func(h placement.Home) bool { return h.Service == service }); i >= 0 {
		return cluster.Snapshot.Homes[i].Node
	}
	if running := cluster.Service(service); running != nil && len(running.Running) > 0 && runsElsewhere(running, running.Running[0].Node) == "" {
		return running.Running[0].Node
	}
	return ""
}

// groupOf returns a service with those that share its volumes. On plain engines it adds those with data on its networks.
func groupOf(cluster *observe.Cluster, service string) group {
	g := group{volumes: sharers(cluster, service), home: homeOf(cluster, service)}
	isTied := func(a, b *placement.Service) bool {
		sharesNetwork := slices.ContainsFunc(a.LocalNetworks, func(name string) bool { return slices.Contains(b.LocalNetworks, name) })
		sharesVolume := slices.ContainsFunc(a.Volumes, func(name string) bool { return slices.Contains(b.Volumes, name) })
		return sharesVolume || sharesNetwork && !a.Independent && !b.Independent
	}
	for size := 0; size < len(g.volumes); {
		size = len(g.volumes)
		for _, other := range heldOn(cluster, g.home) {
			if slices.ContainsFunc(g.services(), func(name string) bool {
				return cluster.Service(name) != nil && cluster.Service(other) != nil && isTied(cluster.Service(name), cluster.Service(other))
			}) {
				maps.Copy(g.volumes, sharers(cluster, other))
			}
		}
	}
	return g
}

// heldOn names the services whose named volumes are on a node and nowhere else, also those that have been removed.
func heldOn(cluster *observe.Cluster, node string) (names []string) {
	for _, home := range cluster.Snapshot.Homes {
		if home.Node == node && len(home.Volumes) > 0 && cluster.Service(home.Service) == nil {
			names = append(names, home.Service)
		}
	}
	for _, s := range cluster.Snapshot.Services {
		if len(s.Volumes) > 0 && s.Data == "" && !s.Mode.IsGlobal() && homeOf(cluster, s.Name) == node {
			names = append(names, s.Name)
		}
	}
	return names
}

// checkMovable says why a group's data cannot be copied, wherever it is to go.
func (g *group) checkMovable(cluster *observe.Cluster) error {
	for _, name := range g.services() {
		if err := g.checkService(cluster, name); err != nil {
			return err
		}
	}
	if home := cluster.Node(g.home); home == nil || home.Down {
		return fmt.Errorf("the data is on %s, which is down; bring it back, or restore a backup and run `swarmplace data adopt`", g.home)
	}
	return nil
}

func (g *group) checkService(cluster *observe.Cluster, name string) error {
	s := cluster.Service(name)
	if s == nil {
		if len(g.volumes[name]) == 0 {
			return backend.NoSuchService(name)
		}
		return nil
	}
	binds := slices.Clone(cluster.Inventory().WritableBinds[name])
	if home := cluster.Node(g.home); home != nil {
		binds = slices.DeleteFunc(binds, func(path string) bool { return slices.Contains(home.RemotePaths, path) })
	}
	isTemplate := func(volume string) bool { return strings.Contains(volume, "{{") }
	switch {
	case s.Data != "":
		return fmt.Errorf("%s is labelled swarmplace.data: %s, so it needs no copy; use `swarmplace move`", name, s.Data)
	case len(binds) > 0:
		return fmt.Errorf("%s writes to the bind mount %s, which is the host's and may have other users, so it is not copied; "+
			"make it a named volume, or copy everything yourself and run `swarmplace data adopt`", name, binds[0])
	case len(s.PluginVolumes) > 0:
		return fmt.Errorf("%s has the volume %s, which may be shared, so it is not copied; label the service swarmplace.data", name, s.PluginVolumes[0])
	case len(s.SlotVolumes) > 0 || slices.ContainsFunc(s.Volumes, isTemplate):
		return fmt.Errorf("%s has volumes that are named after a slot or a node, which are not copied", name)
	case len(s.Volumes) == 0:
		return fmt.Errorf("%s has no named local volume; `swarmplace move` moves a service without data", name)
	case s.Mode.IsGlobal() || g.home == "":
		return fmt.Errorf("%s has a copy of its volumes on each of its nodes, so it has no one home to move", name)
	case runsElsewhere(s, g.home) != "":
		return fmt.Errorf("%s runs on %s, away from its data on %s; say which copy is the real one with `swarmplace data adopt`",
			name, runsElsewhere(s, g.home), g.home)
	case s.Mode.IsJob() || s.Finished > 0:
		return fmt.Errorf("%s is a job or has run to its end, and would run again; remove it with `docker service rm` first", name)
	}
	return nil
}

// measure returns what a node's agent knows of some volumes.
func (e *Executor) measure(ctx context.Context, node *placement.Node, volumes []string) (map[string]wire.VolumeSize, error) {
	answer, err := e.ask(ctx, node, wire.Order{Volumes: volumes})
	if err == nil && answer.Volumes == nil {
		err = fmt.Errorf("the agent on %s cannot list its volumes; see its log", node.Name)
	}
	return answer.Volumes, err
}

// checkSource fills in the group's sizes.
func (e *Executor) checkSource(ctx context.Context, cluster *observe.Cluster, g *group) (err error) {
	if err := g.checkMovable(cluster); err != nil || cluster.Inventory().File != "" || g.sizes != nil {
		return badinput.Mark(err)
	}
	if g.sizes, err = e.measure(ctx, cluster.Node(g.home), g.volumeNames()); err != nil {
		return err
	}
	for _, volume := range g.volumeNames() {
		size, exists := g.sizes[volume]
		others := slices.DeleteFunc(size.Users, func(user string) bool { return slices.Contains(g.services(), user) })
		switch {
		case !exists:
			return badinput.Errorf("%s has no volume %s, so there is nothing to copy; `swarmplace data adopt --force` changes the home", g.home, volume)
		case size.Driver == "":
			return fmt.Errorf("the agent on %s is too old to copy volumes; upgrade swarmplace there", g.home)
		case size.Driver != "local":
			return badinput.Errorf("the volume %s belongs to the plugin %s, and only local ones are copied", volume, size.Driver)
		case len(others) > 0:
			return badinput.Errorf("%s is also running with the volume %s on %s, and would go on with the old copy; stop that first", others[0], volume, g.home)
		}
	}
	return nil
}

func isResumable(c backend.Copy) bool {
	return c.State == backend.CopyAsked || c.State == backend.CopyPartial || c.State == backend.CopyVerified
}

// errNoDisk marks a destination that has no room for the volumes.
var errNoDisk = errors.New("its disk has no room")

// checkDestination says why a node cannot take the volumes. there has those of them that it has.
func (g *group) checkDestination(cluster *observe.Cluster, node *placement.Node, there map[string]wire.VolumeSize, mayReplace func(backend.Copy) bool) error {
	needed := int64(0)
	for _, volume := range g.volumeNames() {
		size, exists := there[volume]
		recorded := cluster.Inventory().Copy(volume, node.ID)
		switch {
		case cluster.Inventory().IsReal(recorded):
			return fmt.Errorf("%s has a volume %s that is another service's home", node.Name, volume)
		case len(size.Users) > 0:
			return fmt.Errorf("%s is running with a volume %s on %s; stop that first", size.Users[0], volume, node.Name)
		case !exists || isResumable(recorded) || mayReplace(recorded):
		case recorded.State != "":
			return fmt.Errorf("%s has the copy of %s that a move left on %s; --overwrite replaces it", node.Name, volume, recorded.Since.Format(time.DateOnly))
		default:
			return fmt.Errorf("%s already has a volume %s; remove it, or pass --overwrite to replace what it holds", node.Name, volume)
		}
		if g.sizes[volume].Device == "" {
			needed += max(0, g.sizes[volume].DiskBytes-size.DiskBytes)
		}
	}
	if free := node.Capacity.DiskBytes - node.Used.DiskBytes; node.Capacity.DiskBytes > 0 && needed > free {
		return fmt.Errorf("%s cannot take the volumes, as %w: they need %s, and %s are free", node.Name, errNoDisk, placement.Disk.Format(needed), placement.Disk.Format(max(0, free)))
	}
	return nil
}

// reported returns those of the group's volumes that a node's last sample has, without their sizes.
func (g *group) reported(node *placement.Node) map[string]wire.VolumeSize {
	there := map[string]wire.VolumeSize{}
	for _, volume := range g.volumeNames() {
		if slices.Contains(node.Volumes, volume) {
			there[volume] = wire.VolumeSize{}
		}
	}
	return there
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
		return p, noSuchNode(options.One.To)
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

// planDrainWithData plans a drain in which held services move too. sizes, by volume, keeps what has been measured.
func (e *Executor) planDrainWithData(ctx context.Context, cluster *observe.Cluster, options MoveOptions, sizes map[string]wire.VolumeSize) (p dataPlan, err error) {
	var groups []group
	var seen, warnings []string
	closed := map[string][]string{}
	e.AskAboutBinds(ctx, cluster, heldOn(cluster, options.Drain))
	for _, service := range heldOn(cluster, options.Drain) {
		if slices.Contains(seen, service) {
			continue
		}
		g := groupOf(cluster, service)
		if seen = append(seen, g.services()...); sizes[g.volumeNames()[0]].Driver != "" {
			g.sizes = sizes
		}
		if err := cmp.Or(cluster.Inventory().CopiesError, e.checkSource(ctx, cluster, &g)); err != nil {
			warnings = append(warnings, fmt.Sprintf("the data of %s cannot move: %v", service, err))
			continue
		}
		maps.Copy(sizes, g.sizes)
		var reasons []string
		closed[g.services()[0]], reasons = g.closedNodes(cluster, options.Data.Overwrite)
		groups, warnings = append(groups, g), append(warnings, reasons...)
	}
	if p.MoveResult, err = PlanMoves(ctx, unheld(*cluster, groups, closed), options, e.Now); err != nil {
		return p, err
	}
	for _, g := range groups {
		p.add(cluster, g, g.reported)
	}
	if !p.Plan.Fits() {
		p.Warnings = append(p.Warnings, warnings...)
	}
	return p, nil
}

// closedNodes returns the IDs of the nodes that cannot take a group's volumes, and why.
func (g *group) closedNodes(cluster *observe.Cluster, overwrite bool) (ids, reasons []string) {
	mayReplace := func(c backend.Copy) bool { return overwrite && c.State == backend.CopyStale }
	for i := range cluster.Snapshot.Nodes {
		node := &cluster.Snapshot.Nodes[i]
		if node.Name == g.home {
			continue
		}
		err := g.checkDestination(cluster, node, g.reported(node), mayReplace)
		if node.Stale && cluster.Inventory().File == "" {
			err = fmt.Errorf("%s has no agent that could take a copy", node.Name)
		}
		if err != nil {
			ids, reasons = append(ids, node.ID), append(reasons, err.Error())
		}
	}
	return ids, reasons
}
