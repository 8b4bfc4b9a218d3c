package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/moby/api/types/registry"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

var errNoSamples = errors.New("this host's agent has no fresh sample from any node of this Swarm; check its log")

// Observer asks the agents about a cluster.
type Observer struct {
	Agent agentapi.Client
	// OwnLoad is set in an agent, which need not ask itself through its socket.
	OwnLoad func() wire.ClusterLoad
	// RequireLive makes it an error to have no live load.
	RequireLive bool
	// Registries is the engine's configuration of them, if that is known.
	Registries *registry.ServiceConfig
	// imageSizes remembers the registries' answers.
	imageSizes map[string]imageSize
}

// AddLoad adds the live load to a view.
func (o *Observer) AddLoad(ctx context.Context, view backend.View) (Cluster, error) {
	inventory := view.Inventory()
	if inventory.File != "" {
		return o.fromFile(inventory)
	}
	load, loadErr := o.load(ctx)
	cluster := Join(inventory, load)
	for _, lost := range cluster.LostHolds() {
		cluster.Warnings = append(cluster.Warnings, lost.String())
	}
	if len(load.Strangers) > 0 {
		cluster.Warnings = append(cluster.Warnings, "the cluster is mixed: the engine at "+strings.Join(load.Strangers, ", ")+
			" is in no Swarm, so nothing is placed there; join it to the Swarm, or stop its agent")
	}
	if !slices.ContainsFunc(cluster.Snapshot.Nodes, func(node placement.Node) bool { return !node.Stale }) {
		loadErr = cmp.Or(loadErr, errNoSamples)
	}
	switch unmeasured := cluster.unmeasured(); {
	case loadErr != nil && o.RequireLive:
		return Cluster{}, fmt.Errorf("live load is required, but %w", loadErr)
	case loadErr != nil:
		cluster.Warnings = append(cluster.Warnings, "no live load, so going by reservations and estimates: "+loadErr.Error())
	case unmeasured != "" && o.RequireLive:
		return Cluster{}, fmt.Errorf("live load is required, but there is no fresh sample from %s; check `swarmplace agent` there", unmeasured)
	}
	return cluster, nil
}

func (o *Observer) load(ctx context.Context) (wire.ClusterLoad, error) {
	if o.OwnLoad != nil {
		return o.OwnLoad(), nil
	}
	return o.Agent.Load(ctx)
}

func (o *Observer) fromFile(inventory backend.Inventory) (Cluster, error) {
	cluster := newCluster(inventory)
	cluster.findRemoteVolumes()
	for _, service := range inventory.Services {
		cluster.imageSizes[placement.ImageKey(service.Image)] = service.ImageBytes
	}
	if unmeasured := cluster.unmeasured(); unmeasured != "" && o.RequireLive {
		return Cluster{}, fmt.Errorf("live load is required, but %s marks %s as stale", inventory.File, unmeasured)
	}
	return cluster, nil
}

// unmeasured lists the nodes that take tasks and have no fresh sample.
func (c *Cluster) unmeasured() string {
	var names []string
	for _, node := range c.Snapshot.Nodes {
		if node.Stale && !node.Down && node.Availability == placement.Active {
			names = append(names, node.Name)
		}
	}
	return strings.Join(names, ", ")
}

// ForMoves is [Observer.AddLoad], with what only the nodes know about where the running services could go.
func (o *Observer) ForMoves(ctx context.Context, view backend.View) (Cluster, error) {
	cluster, err := o.AddLoad(ctx, view)
	if err == nil {
		cluster.Warnings = append(cluster.Warnings, o.AskForMoves(ctx, &cluster, nil)...)
	}
	return cluster, err
}

// AskForMoves adds that to a cluster, on which wanted may be about to be deployed.
func (o *Observer) AskForMoves(ctx context.Context, cluster *Cluster, wanted []placement.Service) (warnings []string) {
	movable := slices.DeleteFunc(slices.Clone(cluster.Snapshot.Services), func(s placement.Service) bool { return s.KeepsData() && len(s.DataPaths) == 0 })
	warnings = o.checkBinds(ctx, cluster, slices.Concat(movable, wanted))
	cluster.findSharedData(cluster.Snapshot.Services)
	return warnings
}

// Complete adds to the wanted services what their specs do not say: their usage history,
// their images' sizes, and which of their mounts hold local data. It also adds to the cluster's warnings.
func (o *Observer) Complete(ctx context.Context, cluster *Cluster, wanted []placement.Service, strategy placement.Strategy) {
	if cluster.inventory.File == "" {
		history.ApplyToServices(cluster.history, wanted)
	}
	for i := range wanted {
		cluster.correctData(&wanted[i])
	}
	cluster.Warnings = slices.Concat(cluster.Warnings, o.sizeImages(ctx, cluster, wanted, strategy), o.checkBinds(ctx, cluster, wanted))
	cluster.findSharedData(wanted)
}

// findSharedData marks the services whose data is all on network file systems.
func (c *Cluster) findSharedData(services []placement.Service) {
	for i := range services {
		service := services[i]
		if running := c.Service(service.Name); running != nil {
			service.Running = running.Running
		}
		if !c.hasImageVolume[service.Name] && backend.HasSharedData(&service, c.Snapshot.Nodes) {
			services[i].Data = placement.DataShared
		}
	}
}

// imageSize is what was found out about one image.
type imageSize struct {
	bytes int64
	err   error
}

// sizeImages gives each wanted service its image's size, from a node that has
// the image. Failing that it asks the registry, if the strategy has a use for the answer.
func (o *Observer) sizeImages(ctx context.Context, cluster *Cluster, wanted []placement.Service, strategy placement.Strategy) (warnings []string) {
	if o.imageSizes == nil {
		o.imageSizes = map[string]imageSize{}
	}
	for i := range wanted {
		service := &wanted[i]
		service.ImageBytes = cluster.imageBytes(service.Image)
		if service.ImageBytes > 0 || cluster.inventory.File != "" {
			continue
		}
		if name := cmp.Or(service.Strategy, strategy, cluster.Snapshot.Strategy); name != "sa-pso" && name != "hybrid" {
			continue
		}
		size, asked := o.imageSizes[service.Image]
		if !asked {
			platform := v1.Platform{OS: "linux", Architecture: "amd64"}
			if len(service.Platforms) > 0 {
				platform = v1.Platform{OS: service.Platforms[0].OS, Architecture: cmp.Or(service.Platforms[0].Architecture, "arm")}
			}
			size.bytes, size.err = images.Size(ctx, service.Image, platform, o.isInsecureRegistry)
			o.imageSizes[service.Image] = size
		}
		service.ImageBytes = size.bytes
		if warning := fmt.Sprintf("the size of %s is a guess, as its registry did not give one: %v", service.Image, size.err); size.err != nil && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// imageBytes returns the size of an image that some node holds, or zero.
func (c *Cluster) imageBytes(image string) int64 { return c.imageSizes[placement.ImageKey(image)] }

// isInsecureRegistry reports whether the engine is set to reach a registry without TLS.
func (o *Observer) isInsecureRegistry(host string) bool {
	return o.Registries != nil && o.Registries.IndexConfigs[host] != nil && !o.Registries.IndexConfigs[host].Secure
}

// checkBinds asks the nodes which sources of the services' bind mounts they lack.
func (o *Observer) checkBinds(ctx context.Context, cluster *Cluster, wanted []placement.Service) (warnings []string) {
	var order wire.Orders
	for i := range wanted {
		if !wanted[i].Mode.IsGlobal() {
			order.Paths = append(order.Paths, wanted[i].Binds...)
		}
	}
	nodes := cluster.Snapshot.Nodes
	for _, node := range nodes {
		if !node.Stale {
			order.NodeIDs = append(order.NodeIDs, node.ID)
		}
	}
	order.Paths = slices.Compact(slices.Sorted(slices.Values(order.Paths)))
	if len(order.Paths) == 0 || len(order.NodeIDs) == 0 || cluster.inventory.File != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, agentapi.Timeout)
	defer cancel()
	answers, err := o.Agent.Send(ctx, order)
	if err != nil {
		return []string{"the sources of bind mounts were not checked: " + err.Error()}
	}
	for i := range nodes {
		answer := answers[nodes[i].ID]
		if nodes[i].MissingPaths, nodes[i].RemotePaths = answer.Missing, answer.Remote; answer.Unreachable != "" {
			warnings = append(warnings, fmt.Sprintf("the sources of bind mounts were not checked on %s: %s", nodes[i].Name, answer.Unreachable))
		}
	}
	return warnings
}

// correctData brings what a service's spec suggests of its data into line with its real mounts.
func (c *Cluster) correctData(service *placement.Service) {
	service.LocalData = service.LocalData || c.hasImageVolume[service.Name]
	if service.AllLocal {
		return
	}
	for _, volume := range service.Volumes {
		if c.remoteVolumes[volume] && c.pluginVolumes[volume] {
			service.PluginVolumes = append(slices.Clip(service.PluginVolumes), volume)
		}
	}
	service.Volumes = slices.DeleteFunc(slices.Clone(service.Volumes), func(volume string) bool { return c.remoteVolumes[volume] })
}

// findRemoteVolumes leaves out one that is local on any node, or is mounted on a node whose volumes are unknown.
func (c *Cluster) findRemoteVolumes() {
	isUnknown := map[string]bool{}
	for _, node := range c.Snapshot.Nodes {
		isUnknown[node.Name] = node.VolumesUnknown
		for _, volume := range node.RemoteVolumes {
			c.remoteVolumes[volume] = true
		}
		for _, volume := range node.PluginVolumes {
			c.pluginVolumes[volume] = true
		}
	}
	for _, node := range c.Snapshot.Nodes {
		for _, volume := range node.Volumes {
			delete(c.remoteVolumes, volume)
		}
	}
	for _, service := range c.Snapshot.Services {
		if slices.ContainsFunc(service.Running, func(r placement.Replica) bool { return isUnknown[r.Node] }) {
			maps.DeleteFunc(c.remoteVolumes, func(volume string, _ bool) bool { return slices.Contains(service.Volumes, volume) })
		}
	}
}
