package operate

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/placement"
)

// bringBack activates a node, waits until all runs that ran before, and refills it.
func (m *maintenance) bringBack(ctx context.Context, before *observe.Cluster, entry *backend.MaintainedNode, node *placement.Node) error {
	availability := availabilityNamed(entry.Was)
	err := m.makeAvailable(ctx, "maintain "+node.Name, node.Name, availability)
	if err != nil || availability != placement.Active {
		return err
	}
	wanted := runningCounts(before)
	if node.Availability == placement.Drain {
		// An earlier command drained it, so those that waited for it did not run at the first look.
		for _, name := range heldOn(before, node.Name) {
			wanted[name] = max(wanted[name], 1)
		}
	}
	err = m.await(ctx, m.options.Moves.Settle, func(cluster *observe.Cluster) error {
		running := runningCounts(cluster)
		for _, s := range cluster.Snapshot.Services {
			if s.Mode == placement.Replicated {
				wanted[s.Name] = min(wanted[s.Name], s.Replicas-s.Finished)
			}
			if !s.Mode.IsJob() && running[s.Name] < wanted[s.Name] {
				return fmt.Errorf("%s runs %d of the %d replicas that it had", s.Name, running[s.Name], wanted[s.Name])
			}
		}
		for _, earlier := range before.Snapshot.Nodes {
			if now := cluster.Node(earlier.Name); now != nil && now.Stale && !earlier.Stale {
				return fmt.Errorf("the agent on %s has not reported", now.Name)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := m.awaitCalm(ctx, node); err != nil {
		return err
	}
	return m.refill(ctx, entry, node.Name)
}

// awaitCalm gives a node up to a minute to get over its start, whose CPU load would keep it from being refilled.
// It waits while that load is falling, or is well above what the node had before.
func (m *maintenance) awaitCalm(ctx context.Context, before *placement.Node) error {
	const limit, gap, falling, wellAbove = time.Minute, 2 * time.Second, 0.02, 0.1
	cpuShare := func(node *placement.Node) float64 {
		return float64(node.Used.NanoCPUs) / float64(max(1, node.Capacity.NanoCPUs))
	}
	for last, started := math.Inf(1), m.Now(); m.Now().Sub(started) < limit; {
		cluster, err := m.Observe(ctx)
		node := cluster.Node(before.Name)
		if err != nil || node == nil || node.Stale {
			return err
		}
		share := cpuShare(node)
		if share < falling || last-share < falling && share < cpuShare(before)+wellAbove {
			return nil
		}
		last = share
		if err := backend.Pause(ctx, gap); err != nil {
			return err
		}
	}
	return nil
}

func runningCounts(cluster *observe.Cluster) map[string]int {
	counts := map[string]int{}
	for _, task := range cluster.Tasks {
		if task.State == taskRunning && task.Node != "" {
			counts[task.Service]++
		}
	}
	return counts
}

// refill moves replicas to the node alone. After the last node, they may go to any that the run has emptied.
func (m *maintenance) refill(ctx context.Context, entry *backend.MaintainedNode, name string) error {
	cluster, err := m.Observe(ctx)
	if err != nil {
		return err
	}
	returned := []string{name}
	if entry == &m.record.Nodes[len(m.record.Nodes)-1] {
		for _, other := range m.record.Nodes {
			returned = append(returned, cluster.Inventory().NodeName(other.ID))
		}
	}
	options := m.options.Moves
	options.WithData, options.Force = false, false
	options.Request = placement.MoveRequest{
		Returned: returned, Seamless: true, MinGainPercent: options.Request.MinGainPercent,
		Allow: func(move placement.Move, _ placement.Cause) bool { return slices.Contains(returned, move.To) },
	}
	_, err = m.RebalanceOrDrain(ctx, options)
	return err
}
