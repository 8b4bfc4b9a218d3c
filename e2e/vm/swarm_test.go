package vm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
	"github.com/swarmplace/swarmplace/internal/testkit/vm"
)

// cluster is a Swarm of two guests. It acts as root on the manager.
type cluster struct {
	host
	worker host
}

// The manager's engine is as Debian installs it, but for a pool of IPv6 addresses.
const managerEngine = `{
	"insecure-registries": ["registry:5000", "registry:5001"],
	"default-address-pools": [{"base": "172.20.0.0/14", "size": 20}, {"base": "fd00:213::/48", "size": 64}],
	"experimental": true, "ip6tables": true
}`

// The worker's keeps images in containerd, as a new Engine 29 does, and on a disk of their own. Its containers go in a limited slice.
const (
	workerEngine = `{
		"insecure-registries": ["registry:5000", "registry:5001"],
		"features": {"containerd-snapshotter": true},
		"cgroup-parent": "docker-limited.slice"
	}`
	workerDisk = `
		mkfs.ext4 -q /images.ext4 3G; mkdir /images; echo '/images.ext4 /images ext4 loop' >>/etc/fstab; mount /images
		sed -i '1a root = "/images/containerd"' /etc/containerd/config.toml`
	workerDiskBytes, workerMemoryBytes int64 = 3072 * lab.MiB, 1536 * lab.MiB
)

func formSwarm(t *testing.T) cluster {
	site := newSite(t)
	c := cluster{
		powerOn(t, site, vm.Machine{Name: vm.Manager, CPUs: 2, MemoryMiB: 3072}),
		powerOn(t, site, vm.Machine{Name: vm.Worker, CPUs: 1, MemoryMiB: 2048}),
	}
	c.install()
	c.write("/etc/docker/daemon.json", managerEngine)
	c.run("systemctl restart docker; docker swarm init --advertise-addr 10.213.8.1; swarmplace init; systemctl start swarmplace")
	c.serveImages()

	c.worker.install()
	c.worker.write("/etc/docker/daemon.json", workerEngine)
	c.worker.write("/etc/systemd/system/docker-limited.slice", fmt.Sprintf("[Slice]\nMemoryMax=%d\n", workerMemoryBytes))
	c.worker.write("/etc/swarmplace/agent.key", c.run("cat /etc/swarmplace/agent.key"))
	c.worker.run(workerDisk + "; systemctl daemon-reload; systemctl restart containerd docker")
	c.worker.run("docker swarm join --token " + c.run("docker swarm join-token -q worker") + " 10.213.8.1; systemctl start swarmplace")
	c.awaitAgents()
	return c
}

func TestASwarmOfTwoHosts(t *testing.T) {
	c := formSwarm(t)
	for _, step := range []struct {
		name string
		run  func(cluster)
	}{
		{"the platform is a current one", cluster.checkPlatform},
		{"an empty node has the size of its slice and of its image store", cluster.checkEmptyWorker},
		{"the figures agree with docker stats", cluster.compareFigures},
		{"no request through the mesh fails", cluster.changeUnderAClient},
		{"a private image moves", cluster.movePrivateImage},
		{"a volume moves between the packaged agents", cluster.moveVolume},
		{"traffic through a virtual IP is measured, once that is allowed", cluster.measureTraffic},
		{"taking over a stack restarts nothing", cluster.takeOver},
		{"a kill for want of memory is learned", cluster.runOutOfMemory},
		{"users with and without the docker group", cluster.actAsUsers},
		{"an IPv6 network breaks no command", cluster.addIPv6Network},
		{"a stopped engine stays stopped", cluster.stopEngine},
		{"the engine restarts, and the hosts reboot", cluster.restartAll},
	} {
		t.Run(step.name, func(t *testing.T) {
			c := cluster{c.in(t), c.worker.in(t)}
			c.empty()
			step.run(c)
		})
	}
}

// empty removes what an earlier step has left.
func (c cluster) empty() {
	c.t.Helper()
	c.run("docker service ls -q | xargs -r docker service rm; for n in manager worker; do docker node update --availability active $n; done")
	for _, h := range []host{c.host, c.worker} {
		h.waitFor(`[ -z "$(docker ps -q)" ]`)
	}
	c.awaitAgents()
}

func (c cluster) awaitAgents() {
	c.t.Helper()
	c.waitFor("[ $(docker node ls | grep -c Ready) = 2 ]; [ $(swarmplace nodes --require-live --format json | grep -c '\"stale\": false') = 2 ]")
}

// writeStack writes NAME.yml. Each service is a line of YAML, in which V1 and V2 stand for the workload's images.
func (h host) writeStack(name string, services ...string) {
	h.t.Helper()
	h.write(name+".yml", withImages("version: '3.8'\nvolumes: {data: {}}\nservices:\n  "+strings.Join(services, "\n  ")+"\n"))
}

func (h host) deploy(name string, services ...string) {
	h.t.Helper()
	h.writeStack(name, services...)
	h.run("swarmplace deploy " + name + ".yml --require-live --settle 0s --timeout 5m")
}

// tasks returns "NODE ID" for each running task of a service, in order.
func (c cluster) tasks(service string) []string {
	c.t.Helper()
	listed := c.run("docker service ps -f desired-state=running --format '{{.Node}} {{.ID}} {{.CurrentState}}' " + service)
	var tasks []string
	for line := range strings.Lines(listed) {
		if task, _, runs := strings.Cut(line, " Running"); runs {
			tasks = append(tasks, task)
		}
	}
	slices.Sort(tasks)
	return tasks
}

// runsOn fails unless a service's tasks are on exactly these nodes, which are in order.
func (c cluster) runsOn(service, nodes string) error {
	c.t.Helper()
	var found []string
	for _, task := range c.tasks(service) {
		found = append(found, strings.Fields(task)[0])
	}
	if got := strings.Join(found, " "); got != nodes {
		return fmt.Errorf("%s runs on %q, want %q", service, got, nodes)
	}
	return nil
}

func (c cluster) awaitOn(service, nodes string) {
	c.t.Helper()
	c.wait(service, func() error { return c.runsOn(service, nodes) })
}

// keeps checks that do restarts no task of a service.
func (c cluster) keeps(service string, do func()) {
	c.t.Helper()
	before := c.tasks(service)
	do()
	if after := c.tasks(service); len(before) == 0 || !slices.Equal(before, after) {
		c.t.Errorf("the tasks of %s were %v, and are %v", service, before, after)
	}
}

func (c cluster) checkPlatform() {
	for _, h := range []host{c.host, c.worker} {
		h.run("docker info -f 'v{{.CgroupVersion}} {{.CgroupDriver}}'", "v2 systemd")
		h.run(`[ -z "$(ip route show default)" ]; systemctl is-enabled swarmplace`)
		c.t.Log(h.run("uname -r; swarmplace doctor"))
	}
}

func (c cluster) movePrivateImage() {
	c.run("docker login -u lab -p secret registry:5001; docker node update --availability pause worker")
	c.run("docker service create -q --with-registry-auth --name private --replicas 2 --update-monitor 1s registry:5001/workload:v2")
	c.run("docker logout registry:5001; docker node update --availability active worker")
	// An image that is there under any name would need no pull.
	c.worker.run("docker image prune -af")
	c.run("swarmplace drain manager --apply --settle 0s")
	must(c.t, c.runsOn("private", "worker worker"))
}

func (c cluster) moveVolume() {
	const (
		inVolume = "cd /var/lib/docker/volumes/moved_data/_data; "
		describe = inVolume + "stat -c '%n %F %a %u:%g %h %s %b %y' *; sha256sum noise holes"
	)
	c.run("swarmplace data adopt moved_db manager --force")
	c.deploy("moved", "db: {image: V1, volumes: ['data:/data']}")
	c.run(inVolume + "head -c 8M /dev/urandom >noise; chown 999:998 noise; chmod 4750 noise; ln noise hard; ln -s /etc out; mkfifo pipe; truncate -s 64M holes; sync")
	c.run("swarmplace data move moved_db worker --apply --settle 0s", "the copy is verified")
	must(c.t, c.runsOn("moved_db", "worker"))
	if want, got := c.run(describe), c.worker.run("sync; "+describe); got != want {
		c.t.Errorf("the worker has\n%s\nand the manager\n%s", got, want)
	}
	c.run("swarmplace data prune --apply; ! docker volume inspect moved_data", "removed")
}

func (c cluster) takeOver() {
	c.writeStack("dns", "server: {image: V1, ports: ['5353:53/udp', '5353:53/tcp']}")
	c.run("docker stack deploy -c dns.yml dns")
	c.waitFor("docker service ls | grep 1/1")
	c.keeps("dns_server", func() { c.run("swarmplace deploy dns.yml --settle 0s") })
}

func (c cluster) actAsUsers() {
	deployer := c.as(vm.Deployer)
	deployer.deploy("own", "web: {image: V1}")
	deployer.run("docker place ps own; swarmplace nodes --require-live; swarmplace doctor; swarmplace rm own", "own_web", "worker")

	for _, command := range []string{"nodes", "doctor"} {
		refused := c.as(vm.Visitor).exits(1, "swarmplace "+command, "join the docker group")
		if strings.Contains(refused.Stdout+refused.Stderr, "start ") {
			c.t.Errorf("a user without access is told to start something: %v", refused)
		}
	}
}

func (c cluster) addIPv6Network() {
	c.run("docker network create --ipv6 six; docker network inspect -f '{{range .IPAM.Config}}{{.Gateway}} {{end}}' six", "::1/64")
	defer c.run("docker network rm six")
	c.deploy("beside", "web: {image: V1}")
	c.run("swarmplace nodes; swarmplace ps; swarmplace doctor; swarmplace rm beside", "beside_web")
}
