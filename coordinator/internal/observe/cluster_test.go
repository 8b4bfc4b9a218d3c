package observe

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
)

var (
	engineSize = placement.Resources{NanoCPUs: 8e9, MemoryBytes: 16 << 30}
	agentSize  = placement.Resources{NanoCPUs: 2e9, MemoryBytes: 4 << 30, NetworkBitsPerSec: 1e9, DiskBytes: 100 << 30}
	hostUse    = placement.Resources{NanoCPUs: 1e9, MemoryBytes: 1 << 30}
	taskUse    = placement.Resources{NanoCPUs: 2e8, MemoryBytes: 64 << 20}
)

// oneTask is a cluster of one node that runs one task.
func oneTask() backend.Inventory {
	return backend.Inventory{
		Snapshot: placement.Snapshot{
			Nodes:    []placement.Node{{Name: "a", ID: "id-a", Capacity: engineSize}},
			Services: []placement.Service{{Name: "web", Replicas: 1}},
		},
		Tasks: []backend.Task{{ID: "task", Service: "web", Node: "a"}},
	}
}

// reportOfOneTask is a fresh and complete report of [oneTask], after edit.
func reportOfOneTask(edit func(*wire.NodeLoad)) wire.ClusterLoad {
	report := wire.NodeLoad{
		NodeID: "id-a", Age: time.Second,
		Host:       metrics.Host{Capacity: metrics.Usage(agentSize), Used: metrics.Usage(hostUse)},
		Containers: []wire.ContainerLoad{{Container: wire.Container{TaskID: "task"}, Running: history.WarmUp, Used: metrics.Usage(taskUse)}},
	}
	edit(&report)
	return wire.ClusterLoad{Version: wire.Version, Nodes: []wire.NodeLoad{report}}
}

func unknownUse(resource metrics.Resource) func(*wire.NodeLoad) {
	return func(r *wire.NodeLoad) { r.UnknownUse = map[metrics.Resource]string{resource: "unreadable"} }
}

func TestJoinMeasuresNodes(t *testing.T) {
	withoutNetwork, withEngineCPUs := agentSize, agentSize
	withoutNetwork.NetworkBitsPerSec, withEngineCPUs.NanoCPUs = 0, engineSize.NanoCPUs
	for name, test := range map[string]struct {
		edit func(*wire.NodeLoad)
		want placement.Node
	}{
		"a fresh report gives size and load": {
			func(r *wire.NodeLoad) { r.Age = history.FreshFor }, placement.Node{Capacity: agentSize, Used: hostUse},
		},
		"a late report is a last known load": {
			func(r *wire.NodeLoad) { r.Age = history.FreshFor + 1 }, placement.Node{Capacity: agentSize, Used: hostUse, Stale: true},
		},
		"an old report gives the size alone": {
			func(r *wire.NodeLoad) { r.Age = rememberFor + 1 }, placement.Node{Capacity: agentSize, Stale: true},
		},
		"a namesake's report does not count": {
			func(r *wire.NodeLoad) { r.NodeID, r.Name = "id-before-rejoining", "a" }, placement.Node{Capacity: engineSize, Stale: true},
		},
		"unknown CPU use is stale":          {unknownUse(metrics.CPU), placement.Node{Capacity: agentSize, Used: hostUse, Stale: true}},
		"unknown memory use is stale":       {unknownUse(metrics.Memory), placement.Node{Capacity: agentSize, Used: hostUse, Stale: true}},
		"unknown network use is not scored": {unknownUse(metrics.Network), placement.Node{Capacity: withoutNetwork, Used: hostUse}},
		"an unknown size stays the engine's": {
			func(r *wire.NodeLoad) { r.Capacity.NanoCPUs = 0 }, placement.Node{Capacity: withEngineCPUs, Used: hostUse},
		},
		"images and volumes are listed": {
			func(r *wire.NodeLoad) {
				r.Images, r.Volumes = []wire.Image{{Tags: []string{"web:1"}, Digests: []string{"web@sha256:0"}}}, []string{"data"}
			},
			placement.Node{Capacity: agentSize, Used: hostUse, Images: []string{"web:1", "web@sha256:0"}, Volumes: []string{"data"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.want.Name, test.want.ID = "a", "id-a"
			got := Join(oneTask(), reportOfOneTask(test.edit)).Snapshot.Nodes
			if diff := cmp.Diff([]placement.Node{test.want}, got); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

func TestJoinMeasuresReplicas(t *testing.T) {
	for name, test := range map[string]struct {
		edit     func(*wire.NodeLoad)
		used     *placement.Resources
		starting bool
	}{
		"settled":             {func(*wire.NodeLoad) {}, &taskUse, false},
		"warming up":          {func(r *wire.NodeLoad) { r.Containers[0].Running = history.WarmUp - 1 }, &taskUse, true},
		"not yet in a sample": {func(r *wire.NodeLoad) { r.Containers = nil }, nil, true},
		"on a stale node":     {func(r *wire.NodeLoad) { r.Age = history.FreshFor + 1 }, nil, true},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := Join(oneTask(), reportOfOneTask(test.edit))
			want := placement.Replica{Node: "a", Starting: test.starting}
			if test.used != nil {
				want.Used = *test.used
			}
			if diff := cmp.Diff([]placement.Replica{want}, cluster.Snapshot.Services[0].Running); diff != "" {
				t.Errorf("replicas, -want +got:\n%s", diff)
			}
			if diff := cmp.Diff(test.used, cluster.Tasks[0].Used); diff != "" {
				t.Errorf("the task's use, -want +got:\n%s", diff)
			}
		})
	}
}

func TestJoinTakesATasksUseFromItsOwnNodeAlone(t *testing.T) {
	inventory := oneTask()
	inventory.Nodes = append([]placement.Node{{Name: "b", ID: "id-b"}}, inventory.Nodes...)
	cluster := Join(inventory, reportOfOneTask(func(r *wire.NodeLoad) { r.NodeID = "id-b" }))
	if used := cluster.Tasks[0].Used; used != nil {
		t.Errorf("b's report gave the task on a the use %+v", *used)
	}
	if nodes := cluster.Snapshot.Nodes; nodes[0].Name != "a" || !nodes[0].Stale || nodes[1].Stale {
		t.Errorf("got %+v, want a stale and then b fresh", nodes)
	}
	if diff := cmp.Diff(map[string]time.Duration{"b": time.Second}, cluster.SampleAge); diff != "" {
		t.Errorf("sample ages, -want +got:\n%s", diff)
	}
}

func TestJoinListsAPendingTaskWithoutCountingIt(t *testing.T) {
	inventory := oneTask()
	inventory.Tasks[0].Node = ""
	cluster := Join(inventory, wire.ClusterLoad{})
	if running := cluster.Snapshot.Services[0].Running; len(running) != 0 || len(cluster.Tasks) != 1 {
		t.Errorf("got the replicas %v and the tasks %v, want none and one", running, cluster.Tasks)
	}
}
