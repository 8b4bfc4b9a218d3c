package e2e

import (
	"strings"
	"testing"
)

func TestADeployDoesNotChooseBetweenTwoCopies(t *testing.T) {
	c := freshCluster(t)
	c.on("small-1", "docker volume create s_data; head -c 3145728 /dev/zero >/var/lib/docker/volumes/s_data/_data/rows")
	c.run(0, "swarmplace data adopt s_app small-1")
	c.deploy("s", withKeys(oneService("V1", 1, "placement: {constraints: [node.role == worker, node.hostname != big]}"), "volumes: [data:/data]")+"volumes: {data: {}}\n")
	c.wantRunning("s_app", counts{"small-1": 1})

	c.run(0, "docker stack deploy -c s.yml s; swarmplace ps", "s_app is not held to its data on small-1")
	c.run(0, "docker node update --availability drain small-1")
	c.waitOn("s_app", counts{"small-2": 1})
	c.run(0, "docker node update --availability active small-1")
	c.waitFor(`workload get http://127.0.0.1:7948/metrics | grep 'away_from_data{service="s_app"} 1'`)
	c.wantNoWrites(func() {
		c.run(2, "swarmplace deploy s.yml", "small-1, its recorded home: s_data has 3 MiB, last changed 20", "small-2, where it runs: s_data has 0")
	})
	c.run(2, "swarmplace data adopt s_app big --force", "does not meet its constraints")
	c.run(0, "swarmplace data adopt s_app small-1", "s_app stops on small-2")
	c.wantRunning("s_app", counts{"small-1": 1})
}

func TestSoundDeploysDoNotFail(t *testing.T) {
	long(t)
	c := freshCluster(t)
	const deploy = "swarmplace deploy s.yml --timeout 60s"
	const check = "healthcheck: {test: [CMD, /workload, health], interval: 1s, retries: 2}"

	// The version that Swarm rolled back to is deployed again.
	good := withKeys(oneService("V1", 3, "update_config: {order: start-first, failure_action: rollback, monitor: 3s}"), check, "command: [--cpus=0]")
	c.deploy("s", good)
	c.write("s.yml", strings.Replace(good, "--cpus=0", "--unhealthy", 1))
	c.run(1, deploy, "rolled back", "unhealthy container")
	c.write("s.yml", good)
	c.run(0, deploy+" && swarmplace scale s_app=4 --timeout 60s && swarmplace rm s")

	// A service runs on a schedule.
	for _, version := range []string{"V1", "V1", "V2"} {
		c.write("s.yml", withKeys(oneService(version, 1, "restart_policy: {condition: any, delay: 120s}"), "command: [--exit-after=2s]"))
		c.run(0, deploy)
	}
	c.run(0, "swarmplace rm s")

	// A task that exits is not called unhealthy.
	c.write("s.yml", withKeys(oneService("V1", 1, "restart_policy: {delay: 1s}"), check, "command: [--exit-after=2s]"))
	c.run(1, deploy, "the task exited with code 0")
}
