package vm_test

const agentProcess = "systemctl show -P MainPID swarmplace"

func (c cluster) stopEngine() {
	const isStopped = "systemctl is-active docker || true"
	// A container that takes its time keeps the unit stopping while the agent tries again.
	c.run(withImages("docker run -d --rm --stop-signal USR1 --stop-timeout 5 V1"))
	agent := c.run(agentProcess)
	c.run("systemctl stop docker; systemctl is-active docker.socket")
	defer c.run("systemctl start docker")
	// A manager's agent asks the engine every 5 s, and sweeps every 15 s.
	c.waitFor(`[ $(($(date +%s) - $(date +%s -d "$(systemctl show -P InactiveEnterTimestamp docker)"))) -gt 20 ]`)
	if state := c.run(isStopped); state != "inactive" {
		c.t.Fatalf("Docker is %s", state)
	}
	c.run("journalctl -u swarmplace", "docker.service is stopped")
	c.run("systemctl start docker")
	c.awaitAgents()
	if c.run(agentProcess) != agent {
		c.t.Error("the agent was restarted")
	}
}

func (c cluster) restartAll() {
	c.run("docker node update --availability pause manager")
	c.deploy("data", "db: {image: V1, volumes: ['data:/data']}")
	c.run("docker node update --availability active manager")
	c.deploy("shop", "web: {image: V1, ports: ['8003:8080']}")
	recovers := func() {
		c.t.Helper()
		c.awaitAgents()
		c.awaitOn("data_db", "worker")
		c.waitFor("curl -fsS -m 5 manager:8003/healthz; curl -fsS -m 5 worker:8003/healthz; swarmplace doctor")
		c.keeps("data_db", func() { c.run("swarmplace deploy data.yml --require-live; swarmplace data ls", "held") })
	}

	agent := c.run(agentProcess)
	c.run("systemctl restart docker")
	recovers()
	if c.run(agentProcess) != agent {
		c.t.Error("the agent was restarted with the engine")
	}

	c.worker.reboot()
	recovers()
	c.reboot()
	recovers()
	c.run("docker service ps --format '{{.Node}}' data_db | (! grep manager); test -s /var/lib/swarmplace/history.db")
}
