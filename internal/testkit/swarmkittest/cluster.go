// Package swarmkittest runs SwarmKit's real scheduler in-process, as a
// reference for tests and benchmarks. Nothing else may import it.
package swarmkittest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/log"
	"github.com/moby/swarmkit/v2/manager/scheduler"
	"github.com/moby/swarmkit/v2/manager/state"
	"github.com/moby/swarmkit/v2/manager/state/store"
	"github.com/sirupsen/logrus"

	"github.com/swarmplace/swarmplace/placement"
)

// Cluster is a Swarm's store, with no orchestrator and no agents: tasks exist
// only as they are added, and never leave a node. It is not safe for concurrent use.
type Cluster struct {
	store *store.MemoryStore
	// ids and names map between the two ways to name a node.
	ids, names map[string]string
	// pluginsUnknown lists the nodes that must be given every plugin asked for.
	pluginsUnknown []string
	tasks          int
}

// New makes a cluster in which the snapshot's replicas are running tasks.
func New(snapshot placement.Snapshot) (*Cluster, error) {
	if err := snapshot.Validate(); err != nil {
		return nil, err
	}
	c := &Cluster{store: store.NewMemoryStore(nil), ids: map[string]string{}, names: map[string]string{}}
	err := c.store.Update(func(tx store.Tx) error {
		for i := range snapshot.Nodes {
			if err := c.createNode(tx, &snapshot.Nodes[i]); err != nil {
				return err
			}
		}
		for i := range snapshot.Services {
			service := &snapshot.Services[i]
			var nodeIDs []string
			for _, replica := range service.Running {
				nodeIDs = append(nodeIDs, c.ids[replica.Node])
			}
			if err := c.createTasks(tx, service, nodeIDs); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close releases the store.
func (c *Cluster) Close() error { return c.store.Close() }

func (c *Cluster) createNode(tx store.Tx, node *placement.Node) error {
	converted := swarmNode(node)
	c.ids[node.Name], c.names[converted.ID] = converted.ID, node.Name
	if node.Plugins == nil && converted.Description.Engine != nil {
		c.pluginsUnknown = append(c.pluginsUnknown, converted.ID)
	}
	if err := store.CreateNode(tx, converted); err != nil {
		return fmt.Errorf("node %s: %w", node.Name, err)
	}
	return nil
}

// SetLabels replaces a node's labels.
func (c *Cluster) SetLabels(name string, labels map[string]string) error {
	return c.store.Update(func(tx store.Tx) error {
		node := store.GetNode(tx, c.ids[name])
		if node == nil {
			return fmt.Errorf("no node is named %s", name)
		}
		node.Spec.Annotations.Labels = maps.Clone(labels)
		return store.UpdateNode(tx, node)
	})
}

// Add creates n pending tasks of a service in one transaction, whatever its
// mode and Replicas. They get nodes at the next [Cluster.Schedule].
func (c *Cluster) Add(service placement.Service, n int) error {
	if err := service.Validate(); err != nil {
		return err
	}
	return c.store.Update(func(tx store.Tx) error { return c.createTasks(tx, &service, make([]string, n)) })
}

// createTasks makes a task running on each of the nodes, or a pending one for an empty ID.
func (c *Cluster) createTasks(tx store.Tx, service *placement.Service, nodeIDs []string) error {
	if store.GetService(tx, service.Name) == nil {
		spec := api.ServiceSpec{Annotations: api.Annotations{Name: service.Name}}
		if err := store.CreateService(tx, &api.Service{ID: service.Name, Spec: spec}); err != nil {
			return fmt.Errorf("service %s: %w", service.Name, err)
		}
	}
	if err := c.grantPlugins(tx, service.Plugins); err != nil {
		return err
	}
	template := swarmTask(service)
	// The scheduler places tasks of one version together, as it does a real service's.
	template.SpecVersion = &api.Version{Index: uint64(c.tasks) + 1}
	for _, nodeID := range nodeIDs {
		c.tasks++
		task := template.Copy()
		task.ID, task.Slot, task.NodeID = "task"+strconv.Itoa(c.tasks), uint64(c.tasks), nodeID
		if nodeID != "" {
			task.Status.State = api.TaskStateRunning
		}
		if err := store.CreateTask(tx, task); err != nil {
			return fmt.Errorf("service %s: %w", service.Name, err)
		}
	}
	return nil
}

// grantPlugins models "unknown", which SwarmKit can say only of a node with no engine labels.
func (c *Cluster) grantPlugins(tx store.Tx, plugins []placement.Plugin) error {
	if len(plugins) == 0 {
		return nil
	}
	for _, id := range c.pluginsUnknown {
		node := store.GetNode(tx, id)
		node.Description.Engine.Plugins = slices.Concat(node.Description.Engine.Plugins, swarmPlugins(plugins))
		if err := store.UpdateNode(tx, node); err != nil {
			return err
		}
	}
	return nil
}

// Timing is how long a run of the scheduler took, reading the store included.
type Timing struct {
	// FirstAssignment is zero if no task got a node. The scheduler decides on
	// every task before it writes any, so this is close to its time to decide.
	FirstAssignment time.Duration
	// Total includes writing every decision to the store.
	Total time.Duration
}

// Schedule runs the scheduler until each pending task has a node or is marked
// as having no suitable one. Tasks left over from earlier runs are tried again.
func (c *Cluster) Schedule(ctx context.Context) (Timing, error) {
	silent := logrus.New()
	silent.SetOutput(io.Discard)
	assignments, stopWatching := state.Watch(c.store.WatchQueue(), api.EventUpdateTask{
		Task:   &api.Task{},
		Checks: []api.TaskCheckFunc{func(_, task *api.Task) bool { return task.NodeID != "" }},
	})
	defer stopWatching()
	pendingBefore, _ := c.pending()

	var (
		timing   Timing
		runErr   error
		running  sync.WaitGroup
		assigned = make(chan time.Duration, 1)
		finished = make(chan struct{})
	)
	defer running.Wait()
	defer close(finished)
	start := time.Now()
	running.Go(func() {
		select {
		case <-assignments:
			assigned <- time.Since(start)
		case <-finished:
		}
	})

	// A new scheduler passes over all pending tasks before it looks for a stop
	// signal, which spares the 50 ms for which a running one batches events.
	swarm := scheduler.New(c.store)
	var scheduling sync.WaitGroup
	scheduling.Go(func() { runErr = swarm.Run(log.WithLogger(ctx, logrus.NewEntry(silent))) })
	swarm.Stop()
	scheduling.Wait()
	timing.Total = time.Since(start)

	switch pending, undecided := c.pending(); {
	case runErr != nil:
		return timing, runErr
	case undecided > 0:
		return timing, fmt.Errorf("the scheduler stopped with %d tasks undecided", undecided)
	case pending == pendingBefore:
		return timing, nil
	}
	select {
	case first := <-assigned:
		timing.FirstAssignment = min(first, timing.Total)
		return timing, nil
	case <-ctx.Done():
		return timing, ctx.Err()
	}
}

// pending counts the tasks without a node, and those of them that have no verdict either.
func (c *Cluster) pending() (pending, undecided int) {
	for _, task := range c.findTasks(store.ByTaskState(api.TaskStatePending)) {
		pending++
		if task.Status.Err == "" {
			undecided++
		}
	}
	return pending, undecided
}

// Counts returns how many tasks of a service each node has, by node name, and how many have no node.
func (c *Cluster) Counts(service string) (nodes map[string]int, unplaced int) {
	nodes = map[string]int{}
	for _, task := range c.findTasks(store.ByServiceID(service)) {
		if task.NodeID == "" {
			unplaced++
		} else {
			nodes[c.names[task.NodeID]]++
		}
	}
	return nodes, unplaced
}

func (c *Cluster) findTasks(by store.By) (tasks []*api.Task) {
	c.store.View(func(tx store.ReadTx) {
		var err error
		if tasks, err = store.FindTasks(tx, by); err != nil {
			panic(err) // only a selector that tasks do not have can fail
		}
	})
	return tasks
}
