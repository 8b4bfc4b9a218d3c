package coordinator_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator"
)

// A cluster file stands in for a live cluster, so this needs no Docker.
func ExampleCoordinator_Plan() {
	const file = `
services:
  db:
    image: postgres:17
    deploy:
      placement: {constraints: [node.labels.storage == ssd]}
  web:
    image: nginx:1.27
    deploy:
      replicas: 2
      placement: {constraints: [node.labels.zone == b]}
      resources: {reservations: {memory: 512M}}
`
	stack, err := compose.Load(compose.Options{Name: "shop", Files: []string{"-"}, Stdin: strings.NewReader(file)})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	c, err := coordinator.Connect(ctx, coordinator.Config{ClusterFile: "../examples/cluster.yml"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	result, err := c.Plan(ctx, stack, coordinator.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, service := range result.Plan.Services {
		for _, count := range service.Nodes {
			fmt.Println(service.Action, count.Replicas, "of", service.Name, "on", count.Node)
		}
	}
	// Output:
	// create 1 of shop_db on big
	// create 1 of shop_web on small-1
	// create 1 of shop_web on small-2
}

// This deploys to the cluster that DOCKER_HOST names, and prints how each service is doing.
func ExampleCoordinator_Deploy() {
	stack, err := compose.Load(compose.Options{Name: "shop", Files: []string{"stack.yml"}})
	if err != nil {
		log.Fatal(err)
	}
	docker, err := client.New(client.FromEnv)
	if err != nil {
		log.Fatal(err)
	}
	defer docker.Close()

	notify := func(event coordinator.Event) {
		switch event.Phase {
		case "":
			fmt.Println(event.Notice)
		case coordinator.PhaseDone:
			fmt.Println(event.Service, "runs")
		case coordinator.PhaseStuck, coordinator.PhaseFailed:
			fmt.Println(event.Service, "does not run:", event.Detail)
		default:
			fmt.Printf("%s is %s: %d of %d ready\n", event.Service, event.Phase, event.Ready, event.Wanted)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	c, err := coordinator.Connect(ctx, coordinator.Config{Docker: docker, Notify: notify})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer c.Close()

	options := coordinator.Options{DeployOptions: coordinator.DeployOptions{Settle: 5 * time.Second}}
	switch result, err := c.Deploy(ctx, stack, options); {
	case err != nil:
		fmt.Println("the deploy failed:", err)
	case !result.Plan.Fits():
		fmt.Println("the stack does not fit, so nothing was changed")
	}
}
