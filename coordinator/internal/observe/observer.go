package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/registry"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/placement"
)

var errNoSamples = errors.New("this host's agent has no fresh sample from any node of this Swarm; check its log")

// Observer asks the agents about a cluster.
type Observer struct {
	Agent agentapi.Client
	// RequireLive makes it an error to have no live load.
	RequireLive bool
	// Registries is the engine's configuration of them, if that is known.
	Registries *registry.ServiceConfig
	// imageSizes remembers the registries' answers.
	imageSizes map[string]imageSize
}

// Observe adds the live load to a view.
func (o *Observer) Observe(ctx context.Context, view backend.View) (Cluster, error) {
	inventory := view.Inventory()
	if inventory.File != "" {
		return o.fromFile(inventory)
	}
	load, loadErr := o.Agent.Load(ctx)
	cluster := Join(inventory, load)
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

func (o *Observer) fromFile(inventory backend.Inventory) (Cluster, error) {
	cluster := newCluster(inventory)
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

// ForMoves is [Observer.Observe], with what only the nodes know about where the running services could go.
func (o *Observer) ForMoves(ctx context.Context, view backend.View) (Cluster, error) {
	cluster, err := o.Observe(ctx, view)
	if err == nil {
		movable := slices.DeleteFunc(slices.Clone(cluster.Snapshot.Services), func(s placement.Service) bool { return s.KeepsData() })
		cluster.Warnings = append(cluster.Warnings, o.checkBinds(ctx, &cluster, movable)...)
	}
	return cluster, err
}

// Describe adds to the wanted services what their specs do not say: their usage history,
// their images' sizes, and which of their mounts hold local data. It also adds to the cluster's warnings.
func (o *Observer) Describe(ctx context.Context, cluster *Cluster, wanted []placement.Service, strategy placement.Strategy) {
	if cluster.inventory.File == "" {
		history.ApplyToServices(cluster.history, wanted)
	}
	for i := range wanted {
		cluster.correctData(&wanted[i])
	}
	cluster.Warnings = slices.Concat(cluster.Warnings, o.sizeImages(ctx, cluster, wanted, strategy), o.checkBinds(ctx, cluster, wanted))
}
