package placement_test

import (
	"context"
	"fmt"
	"log"

	"github.com/swarmplace/swarmplace/placement"
)

// The nodes are of one size, but something outside Swarm holds most of one's memory.
func ExamplePlace() {
	const gib = 1 << 30
	size := placement.Resources{NanoCPUs: 4e9, MemoryBytes: 8 * gib}
	reservable := placement.Reservation{NanoCPUs: size.NanoCPUs, MemoryBytes: size.MemoryBytes}
	snapshot := placement.Snapshot{Nodes: []placement.Node{
		{Name: "busy", Capacity: size, Reservable: reservable, Used: placement.Resources{MemoryBytes: 7 * gib}},
		{Name: "idle-1", Capacity: size, Reservable: reservable},
		{Name: "idle-2", Capacity: size, Reservable: reservable},
	}}
	request := placement.Request{Services: []placement.Service{
		{Name: "web", Replicas: 4, Reserved: placement.Reservation{MemoryBytes: 2 * gib}},
	}}

	plan, err := placement.Place(context.Background(), snapshot, request, placement.Options{})
	if err != nil {
		log.Fatal(err) // the input is invalid; a lack of room is no error
	}
	fmt.Println("fits:", plan.Fits())
	for _, service := range plan.Services {
		for _, count := range service.Nodes {
			fmt.Println(service.Action, count.Replicas, "of", service.Name, "on", count.Node)
		}
	}
	// Output:
	// fits: true
	// create 2 of web on idle-1
	// create 2 of web on idle-2
}

// Both replicas are on one node, and another has since joined.
func ExampleRebalance() {
	const gib = 1 << 30
	size := placement.Resources{NanoCPUs: 4e9, MemoryBytes: 8 * gib}
	replica := placement.Replica{Node: "old", Used: placement.Resources{MemoryBytes: 2 * gib}}
	snapshot := placement.Snapshot{
		Nodes: []placement.Node{
			// A node's use includes that of its replicas.
			{Name: "old", Capacity: size, Used: placement.Resources{MemoryBytes: 4 * gib}},
			{Name: "new", Capacity: size},
		},
		Services: []placement.Service{{Name: "web", Replicas: 2, Running: []placement.Replica{replica, replica}}},
	}

	plan, err := placement.Rebalance(context.Background(), snapshot, placement.MoveRequest{}, placement.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Steps {
		fmt.Printf("move %s from %s to %s (%s)\n", step.Service, step.From, step.To, step.Cause)
		fmt.Printf("%s on %s: %.0f%% to %.0f%%\n", step.Resource, step.From, step.Source.BeforePercent, step.Source.AfterPercent)
	}
	// Output:
	// move web from old to new (spread)
	// memory on old: 50% to 25%
}
