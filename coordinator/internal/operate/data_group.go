package operate

import (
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
