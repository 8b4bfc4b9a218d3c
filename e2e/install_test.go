package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// here runs a command line on this machine, in a folder.
func here(tb testing.TB, folder, line string) string {
	tb.Helper()
	command := exec.CommandContext(tb.Context(), "sh", "-ec", line)
	command.Dir = folder
	output, err := command.CombinedOutput()
	if err != nil {
		tb.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

// underSystemd returns a Swarm of the lab's three workers, without agents, and a Debian manager that sees shared at /mnt.
func underSystemd(t *testing.T, shared string) cluster {
	c := freshEngines(t)
	c.stopAgents()
	debian, remove, err := c.StartSystemdHost(t.Context(), shared)
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		if t.Failed() && err == nil {
			log, _ := debian.Run(ctx, "journalctl", "-n", "30", "--no-pager")
			t.Log(log.Stdout)
		}
		if remove != nil {
			must(t, remove(ctx))
		}
		must(t, c.ResetAs(ctx, true))
	})
	must(t, err)
	managed := cluster{&lab.Lab{Manager: debian, Nodes: c.Nodes[1:], Root: c.Root}, t}
	managed.run(0, "docker swarm init --advertise-addr "+debian.Address)
	token := strings.TrimSpace(managed.run(0, "docker swarm join-token -q worker").Stdout)
	for _, n := range managed.Nodes {
		managed.on(n.Name, fmt.Sprintf("rm -rf /var/lib/swarmplace; docker swarm join --token %s %s", token, debian.Address))
	}
	managed.write("stack.yml", manualStack)
	return managed
}

// firstStart follows the manual from the keys to a deployed stack.
func (c cluster) firstStart() {
	c.tb.Helper()
	for _, line := range installSteps(c.tb, installStart) {
		if c.run(0, line); strings.HasPrefix(line, "systemctl start") {
			c.startOtherAgents()
		}
	}
	c.run(0, "docker service ls", "2/2", "1/1")
}

func (c cluster) startOtherAgents() {
	c.tb.Helper()
	for _, n := range c.Nodes {
		must(c.tb, n.WriteFile(c.tb.Context(), "keys/agent.key", []byte(c.run(0, "cat /etc/swarmplace/agent.key").Stdout)))
		c.startIn(n, "swarmplace agent --dir keys")
	}
	c.waitForLiveLoad()
}

func (c cluster) waitForLiveLoad() { c.waitFor("swarmplace nodes --require-live") }

// learned returns the peak memory that the manager's agent remembers for a service.
func (c cluster) learned(service string) int64 {
	c.tb.Helper()
	var load struct {
		History struct {
			Services map[string]struct{ Peak lab.Resources }
		}
	}
	must(c.tb, json.Unmarshal([]byte(c.run(0, "curl -fsS --unix-socket /run/swarmplace/agent.sock http://agent/v1/load").Stdout), &load))
	return load.History.Services[service].Peak.MemoryBytes
}

func TestThePackageUnderSystemd(t *testing.T) {
	long(t)
	shared := t.TempDir()
	for folder, version := range map[string]string{"old": "1.0.0", "new": "1.0.1"} {
		here(t, "..", fmt.Sprintf("make package VERSION=%s DIST=%s PLATFORMS=linux/%s", version, filepath.Join(shared, folder), runtime.GOARCH))
	}
	here(t, shared, "cd new; sha256sum -c SHA256SUMS")
	c := underSystemd(t, shared)
	const processID = "systemctl show -P MainPID swarmplace"
	const tasks = "docker service ps -q -f desired-state=running shop_web shop_db | sort"
	pid := func() string { return strings.TrimSpace(c.run(0, processID).Stdout) }
	install := func(folder string) {
		c.run(0, "cd /mnt/"+folder+"; "+strings.ReplaceAll(installSteps(t, installPackage)[0], "amd64", runtime.GOARCH))
	}

	install("old")
	if output := c.run(0, "systemd-analyze verify swarmplace.service"); output.Stdout+output.Stderr != "" {
		t.Errorf("the unit is not clean: %v", output)
	}
	c.run(0, "systemctl is-enabled swarmplace && man -w swarmplace-deploy")
	c.firstStart()
	c.followManual()
	t.Log(c.run(0, "systemd-analyze security swarmplace | tail -1; swarmplace doctor").Stdout)
	c.run(0, "swarmplace nodes --format json", `"network_bits_per_sec": 1000000000,`)

	t.Log("a bad reload changes nothing")
	before := pid()
	c.run(0, "echo 'celing: 70' >>/etc/swarmplace/config.yml; systemctl reload swarmplace")
	c.waitFor("journalctl -u swarmplace -p err | grep 'did you mean ceiling'")
	c.run(0, "sed -i 's/celing.*/listen: 127.0.0.1:2377/' /etc/swarmplace/config.yml; systemctl reload swarmplace")
	c.waitFor("journalctl -u swarmplace -p err | grep 'going back' && curl -fs localhost:7948/healthz")
	c.run(0, "sed -i /2377/d /etc/swarmplace/config.yml")

	t.Log("Docker restarts")
	c.run(0, "systemctl restart docker")
	c.waitForLiveLoad()
	must(t, equal(pid(), before))

	t.Log("kill -9")
	c.run(0, "kill -9 "+before)
	c.waitFor(fmt.Sprintf("systemctl is-active swarmplace && [ $(%s) != %s ]", processID, before))
	c.waitForLiveLoad()

	t.Log("the watchdog ends an agent that hangs, and only that")
	c.write("/etc/systemd/system/swarmplace.service.d/quick.conf", "[Service]\nWatchdogSec=4\nTimeoutAbortSec=1\n")
	c.run(0, "systemctl daemon-reload && systemctl restart swarmplace")
	before = pid()
	c.wait("shop_web to be learned", func(context.Context) error { return equal(c.learned("shop_web") > 0, true) })
	c.waitFor("[ $(ps -o etimes= " + before + ") -gt 10 ]")
	c.run(0, "kill -STOP "+before)
	c.waitFor(fmt.Sprintf("systemctl is-active swarmplace && [ $(%s) != %s ]", processID, before))
	c.run(0, "rm -r /etc/systemd/system/swarmplace.service.d; systemctl daemon-reload")

	t.Log("an upgrade keeps the keys, the settings and the history")
	c.write("gone.yml", oneService("V1", 1))
	c.run(0, "swarmplace deploy gone.yml --settle 0s")
	c.wait("gone_app to be learned", func(context.Context) error { return equal(c.learned("gone_app") > 0, true) })
	c.run(0, "swarmplace rm gone")
	const kept = "sha256sum /etc/swarmplace/* /var/lib/swarmplace/node.key; " + tasks
	state, before := c.run(0, kept).Stdout, pid()
	install("new")
	c.run(0, "/proc/"+pid()+"/exe version", "1.0.1")
	if pid() == before || c.learned("gone_app") == 0 {
		t.Error("the agent was not restarted with its history")
	}
	must(t, equal(c.run(0, kept).Stdout, state))

	t.Log("removing keeps the keys, and purging leaves only the operator's")
	c.run(0, "dpkg --remove swarmplace && ! systemctl is-active swarmplace")
	install("new")
	c.run(0, "systemctl is-enabled swarmplace && systemctl is-active swarmplace")
	running := c.run(0, tasks).Stdout
	for _, line := range installSteps(t, uninstall) {
		c.run(0, line)
	}
	must(t, equal(c.run(0, "find /etc /usr /var/lib /run -path /var/lib/docker -prune -o \\( -path '*swarmplace*' -o -name docker-place \\) -print").Stdout, "/etc/swarmplace\n/etc/swarmplace/operator.key\n"))
	must(t, equal(c.run(0, tasks).Stdout, running))
}

func TestAnInstallFromAClone(t *testing.T) {
	long(t)
	shared := t.TempDir()
	root, err := filepath.Abs("..")
	must(t, err)
	here(t, t.TempDir(), fmt.Sprintf("git clone -q file://%s clone; make -C clone install DESTDIR=%s; rm -rf clone", root, shared))
	c := underSystemd(t, shared)
	c.run(0, "cp -R /mnt/etc /mnt/usr / && systemctl daemon-reload && systemctl enable swarmplace")
	c.firstStart()

	here(t, root, "make uninstall DESTDIR="+shared)
	must(t, equal(here(t, shared, "find . ! -type d"), "./etc/swarmplace/config.yml\n"))
}

func TestTheAgentAsAGlobalService(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.stopAgents()
	const image = "registry:5000/swarmplace:lab"
	archive := filepath.Join(t.TempDir(), "image.tar")
	here(t, c.Root, fmt.Sprintf("make image IMAGE=%s; docker save -o %s %[1]s; docker rmi %[1]s", image, archive))
	for _, n := range c.Nodes {
		file, err := os.Open(archive)
		must(t, err)
		loaded, err := n.Engine.ImageLoad(t.Context(), file, client.ImageLoadWithQuiet(true))
		must(t, err)
		must(t, loaded.Close())
	}
	stack, err := os.ReadFile("../packaging/agent-stack.yml")
	must(t, err)
	c.write("agent-stack.yml", string(stack))
	for _, line := range installSteps(t, installService) {
		c.run(0, strings.ReplaceAll(line, "registry.example.com/swarmplace", image))
	}
	must(t, c.WaitAgents(t.Context()))

	// From inside its container, the agent must see the node's limits and other processes' load.
	must(t, c.Node("small-1").WaitLoad(t.Context(), func(load lab.NodeLoad) bool { return load.Capacity.MemoryBytes == c.Node("small-1").MemoryBytes }))
	c.hold("small-1", 1400)
	p := c.deploy("s", oneService("V1", 4, onWorkers, "labels: {swarmplace.demand.memory: 500M}"), "--require-live")
	must(t, equal(p.service("s_app").Nodes["small-1"], 0))
	c.waitFor("[ $(swarmplace ps s --format json | grep -c memory_bytes) = 4 ]")
}
