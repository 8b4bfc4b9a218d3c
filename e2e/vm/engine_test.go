package vm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
	"github.com/swarmplace/swarmplace/internal/testkit/vm"
)

// The host has its memory controller off, as Raspberry Pi OS does, and address pools for docker0 and three networks.
func TestAPlainEngine(t *testing.T) {
	h := powerOn(t, newSite(t), vm.Machine{Name: vm.Manager, CPUs: 2, MemoryMiB: 2048, Kernel: "cgroup_disable=memory"})
	h.install()
	h.serveImages()
	h.write("/etc/docker/daemon.json", `{"insecure-registries": ["registry:5000"], "default-address-pools": [{"base": "172.20.0.0/22", "size": 24}]}`)
	h.run("systemctl stop docker; ip link del docker0; rm -r /var/lib/docker/network; systemctl start docker")
	h.run("swarmplace init; echo 'coordinator: true' >>/etc/swarmplace/config.yml; systemctl start swarmplace")
	h.waitFor("swarmplace nodes --require-live")

	t.Run("memory is measured without its controller", func(t *testing.T) {
		h := h.in(t)
		h.run("swarmplace doctor", "memory controller", "cgroup_enable=memory")
		h.deploy("big", "app: {image: V1, command: [--memory, 400M], deploy: {labels: {swarmplace.demand.memory: 400M}}}")
		defer h.run("swarmplace rm big")
		h.wait("its memory", func() error {
			if used, n := h.used("big"), h.node("manager"); !isWithin(0.05, used.MemoryBytes, 400*lab.MiB) || n.Expected.MemoryBytes > n.Used.MemoryBytes+50*lab.MiB {
				return fmt.Errorf("the container uses %+v, and its host is %+v", used, n)
			}
			return nil
		})
	})

	t.Run("a stack with no addresses left is refused", func(t *testing.T) {
		h := h.in(t)
		h.run("for name in a b c; do docker network create $name; done")
		defer h.run("docker network rm a b")
		h.exits(1, "docker network create d")
		h.writeStack("late", "app: {image: V1}")
		h.waitFor("! swarmplace plan late.yml") // until the agent has counted the new networks
		h.exits(3, "swarmplace deploy late.yml --timeout 1m", "default-address-pools")
		h.run("docker network rm c")
		h.waitFor("swarmplace plan late.yml")
		h.run("swarmplace deploy late.yml --settle 0s; swarmplace rm late")
	})

	t.Run("an on-failure replica returns after a reboot", func(t *testing.T) {
		h := h.in(t)
		const onFailure = "deploy: {restart_policy: {condition: on-failure}}"
		h.deploy("s", "server: {image: V1, "+onFailure+"}", "job: {image: V1, command: [--exit-after, 1s], "+onFailure+"}")
		const started = "docker inspect -f '{{.State.Status}} {{.State.StartedAt}}' $(docker ps -aqf name=s_job)"
		h.waitFor(started + " | grep exited; ! swarmplace ps s | grep s_job")
		job := h.run(started)
		for _, interrupt := range []func(){func() { h.run("systemctl restart docker") }, h.reboot} {
			interrupt()
			h.waitFor("docker ps | grep s_server")
		}
		if now := h.run(started); now != job {
			t.Errorf("the job that had finished was %s, and is %s", job, now)
		}
	})
}

// This is `make demo` but for the compiler, which would take an hour here.
func TestTheDemoOnACurrentHost(t *testing.T) {
	h := powerOn(t, newSite(t), vm.Machine{Name: vm.Manager, CPUs: 2, MemoryMiB: 6144})
	h.install()
	printed := h.as(vm.Deployer).run("cd /mnt/source; SWARMPLACE_LAB_PROGRAMS=/mnt/bin SWARMPLACE_LAB_BINARY=/usr/bin/swarmplace labctl demo")
	t.Log(printed)
	_, ours, _ := strings.Cut(printed, "Measured after swarmplace deploy:")
	for _, size := range []string{"of 3072 MiB", "of 4096 MiB", "of 2048 MiB", "of 1.5"} {
		if !strings.Contains(ours, size) || strings.Contains(ours, "unknown") {
			t.Errorf("the nodes are not measured by their limits: want %q", size)
		}
	}
	h.run(`[ -z "$(docker ps -aq; docker volume ls -q; docker images -q)" ]`)
}
