package e2e

import (
	"strings"
	"testing"
)

func TestRefusalsChangeNothing(t *testing.T) {
	c := freshCluster(t)
	c.run(0, "docker service create -d --name squatter --replicas 0 -p 8000:8080 "+"registry:5000/workload:v1")
	c.run(0, "docker node update --availability drain small-2; docker node update --label-add tier=db small-1")
	c.write("good.yml", oneService("V1", 1))
	withNetwork := func(stack string) string { return stack + "networks: {default: {external: true, name: absent}}\n" }
	files := map[string]string{
		"syntax.yml":   "services: [",
		"label.yml":    oneService("V1", 1, `labels: {swarmplace.demand.memroy: 1G}`),
		"network.yml":  withNetwork(oneService("V1", 1)),
		"port.yml":     strings.Replace(oneService("V1", 1), "    deploy:", "    ports: [\"8000:8080\"]\n    deploy:", 1),
		"toolarge.yml": oneService("V1", 1, "labels: {swarmplace.demand.memory: 2300M}", "placement: {constraints: [node.labels.tier == db]}"),
	}
	for name, content := range files {
		c.write(name, content)
	}
	c.wantNoWrites(func() {
		c.run(2, "swarmplace deploy absent.yml", "absent.yml")
		c.run(2, "swarmplace deploy syntax.yml", "syntax.yml")
		c.run(2, "swarmplace deploy label.yml", "swarmplace.demand.memory")
		c.run(2, "swarmplace deploy network.yml", "external network absent does not exist")
		c.run(2, "swarmplace deploy port.yml", "port 8000 is published by the service squatter")
		c.run(1, "DOCKER_HOST=unix:///work/absent.sock swarmplace deploy good.yml", "cannot reach the Docker engine at unix:///work/absent.sock")
		for _, command := range []string{"plan", "deploy"} {
			c.run(3, "swarmplace "+command+" toolarge.yml",
				"availability is drain", `constraint "node.labels.tier == db" not met`, "MiB short (needs 2300 MiB")
		}

		worker := c.Node("big")
		must(t, worker.WriteFile(t.Context(), "good.yml", []byte(oneService("busybox", 1))))
		result, err := worker.Run(t.Context(), "swarmplace", "deploy", "good.yml")
		must(t, err)
		if result.ExitCode != 1 || !strings.Contains(result.Stderr, "not a Swarm manager: it is a worker") {
			t.Errorf("on a worker: %v", result)
		}
	})
}
