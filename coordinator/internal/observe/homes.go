package observe

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// LostHold is a service that nothing keeps at the recorded home of its data.
type LostHold struct {
	placement.Home
	// RunsOn is set if the service has already left its home, and so runs on another copy.
	RunsOn string
}

// String says what is wrong, and what to do.
func (l LostHold) String() string { return l.Fault() + "; " + l.Remedy() }

// Fault says what is wrong.
func (l LostHold) Fault() string {
	if l.RunsOn != "" {
		return fmt.Sprintf("%s runs on %s, away from its data on %s", l.Service, l.RunsOn, l.Node)
	}
	return fmt.Sprintf("%s is not held to its data on %s, so a failover would start it empty", l.Service, l.Node)
}

// Remedy gives the commands that mend it.
func (l LostHold) Remedy() string {
	if l.RunsOn != "" {
		return fmt.Sprintf("run `swarmplace data adopt %s %s` to return to that copy, or `swarmplace data adopt %[1]s %[3]s` to keep the one in use", l.Service, l.Node, l.RunsOn)
	}
	return fmt.Sprintf("run `swarmplace data adopt %s %s`, or deploy its stack with swarmplace", l.Service, l.Node)
}

// LostHolds lists the services whose hold another tool has erased, or that run away from their home.
func (c *Cluster) LostHolds() (lost []LostHold) {
	for _, home := range c.Snapshot.Homes {
		service := c.Service(home.Service)
		if service == nil || service.Data != "" || slices.Contains(c.inventory.Unrecorded, home.Service) {
			continue
		}
		isAtHome := func(volume string) bool { return len(home.Volumes) == 0 || slices.Contains(home.Volumes, volume) }
		if !slices.ContainsFunc(service.Volumes, isAtHome) {
			continue
		}
		isApart := func(replica placement.Replica) bool { return replica.Node != service.Running[0].Node }
		if len(service.Running) > 0 && service.Running[0].Node != home.Node && !slices.ContainsFunc(service.Running, isApart) {
			// A task that is still there just after an adoption is about to be replaced.
			if !c.Held[home.Service] || c.inventory.File != "" {
				lost = append(lost, LostHold{home, service.Running[0].Node})
			}
			continue
		}
		if c.Held[home.Service] || service.Mode.IsJob() {
			continue
		}
		allowed := backend.EverAllowed(c.Snapshot.Nodes, service)
		if slices.ContainsFunc(allowed, func(node string) bool { return node != home.Node }) {
			lost = append(lost, LostHold{Home: home})
		}
	}
	return lost
}

// DescribeCopy gives the size and the last change of a service's volumes on a node, as far as its agent can tell.
func (o *Observer) DescribeCopy(ctx context.Context, cluster *Cluster, service *placement.Service, name string) string {
	node := cluster.Node(name)
	if node == nil || cluster.inventory.File != "" {
		return "its size and last change are unknown"
	}
	ctx, cancel := context.WithTimeout(ctx, agentapi.Timeout)
	defer cancel()
	volumes := service.VolumesOn(node)
	answers, _ := o.Agent.Send(ctx, wire.Orders{NodeIDs: []string{node.ID}, Order: wire.Order{Volumes: volumes}}) // then there is no answer
	sizes := answers[node.ID].Volumes
	if sizes == nil {
		return "its size and last change are unknown, since no agent there has said"
	}
	for i, volume := range volumes {
		size, exists := sizes[volume]
		switch volumes[i] = fmt.Sprintf("%s has %s, last changed %s", volume, placement.Disk.Format(size.Bytes), size.ChangedAt.Format(time.RFC3339)); {
		case !exists:
			volumes[i] = volume + " does not exist"
		case size.ChangedAt.IsZero():
			volumes[i] = volume + " cannot be read"
		case size.Partial:
			volumes[i] += ", in the part that could be read"
		}
	}
	return strings.Join(volumes, "; ")
}
