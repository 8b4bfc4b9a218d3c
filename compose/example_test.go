package compose_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/swarmplace/swarmplace/compose"
)

func ExampleLoad() {
	const file = `
services:
  web:
    image: nginx:${TAG}
    ports: ["8080:80"]
`
	stack, err := compose.Load(compose.Options{
		Name:    "shop",
		Files:   []string{"-"},
		Stdin:   strings.NewReader(file),
		Environ: []string{"TAG=1.27"},
	})
	if err != nil {
		log.Fatal(err)
	}
	// These are Docker's own types, as "docker stack deploy" would send them.
	for _, spec := range stack.Services {
		fmt.Println(spec.Name, "runs", spec.TaskTemplate.ContainerSpec.Image, "on port", spec.EndpointSpec.Ports[0].PublishedPort)
	}
	for name := range stack.Networks {
		fmt.Println("network", name)
	}
	// Output:
	// shop_web runs nginx:1.27 on port 8080
	// network shop_default
}

// Wanted gives the services as the planner takes them, in a placement.Request.
func ExampleStack_Wanted() {
	const file = `
services:
  db:
    image: postgres:17
    volumes: ["data:/var/lib/postgresql/data"]
    deploy:
      resources: {reservations: {memory: 512M}}
      placement: {constraints: [node.labels.storage == ssd]}
volumes:
  data:
`
	stack, err := compose.Load(compose.Options{Name: "shop", Files: []string{"-"}, Stdin: strings.NewReader(file)})
	if err != nil {
		log.Fatal(err)
	}
	services, err := stack.Wanted()
	if err != nil {
		log.Fatal(err)
	}
	db := services[0]
	fmt.Println(db.Name, "reserves", db.Reserved.MemoryBytes>>20, "MiB")
	fmt.Println("constraints:", db.Constraints)
	fmt.Println("volumes:", db.Volumes)
	// Output:
	// shop_db reserves 512 MiB
	// constraints: [node.labels.storage == ssd]
	// volumes: [shop_data]
}
