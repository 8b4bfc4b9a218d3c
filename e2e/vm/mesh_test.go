package vm_test

import (
	"fmt"
	"strings"
)

// web has a version, and a port on the routing mesh.
func web(image string, port int) string {
	return fmt.Sprintf(`web: {image: %s, command: [--memory, 300M], ports: ["%d:8080"], `+
		`healthcheck: {test: [CMD, /workload, health], interval: 5s, timeout: 20s}, `+
		`deploy: {replicas: 2, update_config: {order: start-first, monitor: 1s}}}`, image, port)
}

// calling runs do while a client calls a port of both hosts in turn, and returns the requests that failed.
func (c cluster) calling(what string, port int, do func()) (failures []string) {
	c.t.Helper()
	urls := fmt.Sprintf("http://manager:%d/healthz http://worker:%[1]d/healthz", port)
	c.waitFor("for round in 1 2; do for url in " + urls + "; do curl -fsS -m 5 $url; done; done")
	c.run("systemd-run --unit client -p StandardOutput=truncate:/root/calls /mnt/bin/workload call " + urls)
	defer c.run("systemctl stop client")
	c.waitFor("[ -s /root/calls ]")
	do()
	// A task that is on its way out can still do harm.
	c.waitFor("[ $(docker service ps $(docker service ls -q) -f desired-state=shutdown --format '{{.CurrentState}}' | grep -c Running) = 0 ]")
	c.waitFor(fmt.Sprintf("[ $(wc -l </root/calls) -gt $((%s + 20)) ]", c.run("wc -l </root/calls")))
	calls := strings.Split(c.run("cat /root/calls"), "\n")
	for _, call := range calls {
		if !strings.HasPrefix(call, "ok v") {
			failures = append(failures, call)
		}
	}
	c.t.Logf("%s: %d of %d requests failed", what, len(failures), len(calls))
	return failures
}

func (c cluster) changeUnderAClient() {
	const port, controlPort = 8001, 8002
	harmless := func(what string, do func()) {
		c.t.Helper()
		if failures := c.calling(what, port, func() { c.keeps("other_idle", do) }); len(failures) > 0 {
			c.t.Errorf("%s:\n%s", what, strings.Join(failures, "\n"))
		}
	}
	c.deploy("other", "idle: {image: V1, deploy: {placement: {constraints: [node.role == manager]}}}")
	c.run("docker node update --availability pause worker")
	c.deploy("shop", web("V1", port))
	c.run("docker node update --availability active worker")

	harmless("a move", func() {
		c.run("swarmplace rebalance --apply --settle 0s")
		must(c.t, c.runsOn("shop_web", "manager worker"))
	})
	harmless("a start-first update", func() {
		c.deploy("shop", web("V2", port))
		c.run(fmt.Sprintf("for i in 1 2 3 4; do curl -fsS manager:%d/healthz | grep v2; done", port))
	})
	if c.runsOn("shop_web", "manager manager") == nil {
		c.t.Fatal("the update left nothing on the worker to drain")
	}
	harmless("a drain", func() {
		c.run("swarmplace drain worker --apply --settle 0s")
		must(c.t, c.runsOn("shop_web", "manager manager"))
	})

	// Ours had to lose no request, so Docker's figures are only logged.
	c.run("swarmplace rm shop; swarmplace activate worker")
	c.writeStack("control", web("V1", controlPort))
	c.run("docker stack deploy --detach=false -c control.yml control")
	c.writeStack("control", web("V2", controlPort))
	c.calling("Docker's start-first update", controlPort, func() { c.run("docker stack deploy --detach=false -c control.yml control") })
	c.calling("Docker's drain", controlPort, func() {
		c.run("docker node update --availability drain worker")
		c.awaitOn("control_web", "manager manager")
	})
}
