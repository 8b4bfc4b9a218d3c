package e2e

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// findings runs doctor, and returns the worst severity of each check.
func (c cluster) findings(exitCode int, flags string) map[string]string {
	c.tb.Helper()
	var report struct {
		Findings []struct{ Check, Severity, Message, Remedy string }
	}
	must(c.tb, json.Unmarshal([]byte(c.run(exitCode, "swarmplace doctor --format json "+flags).Stdout), &report))
	worst := map[string]string{}
	for _, finding := range report.Findings {
		if finding.Severity != "ok" && finding.Remedy == "" {
			c.tb.Errorf("%+v has no remedy", finding)
		}
		if worst[finding.Check] == "" || worst[finding.Check] == "ok" || finding.Severity == "fault" {
			worst[finding.Check] = finding.Severity
		}
	}
	return worst
}

func TestDoctorFindsAndFixes(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.deploy("shop", manualStack)
	c.waitFor("swarmplace doctor | grep 'gossip reaches'")
	for check, severity := range c.findings(0, "") {
		if severity != "ok" {
			t.Errorf("on a sound cluster, %s is a %s", check, severity)
		}
	}
	c.on("big", "swarmplace doctor")

	must(t, c.Node("small-1").StopAgent(t.Context()))
	c.waitFor("swarmplace doctor | grep 'stale.*small-1'")
	must(t, c.Manager.StopAgent(t.Context()))
	must(t, c.Manager.StartAgent(t.Context()))
	c.waitFor("swarmplace doctor | grep 'no agent answers on TCP port 7947 of small-1$'")

	// A manager's agent would remove the gate by itself.
	must(t, c.Manager.StopAgent(t.Context()))
	c.run(0, "docker node update --label-add swarmplace.gate.shop_web=abc small-1; chmod 644 /etc/swarmplace/operator.key")
	c.run(0, "docker stack deploy -c shop.yml shop")
	found := c.findings(1, "")
	for _, check := range []string{"keys", "gates", "data"} {
		must(t, equal(check+" "+found[check], check+" fault"))
	}
	c.run(0, "chmod 600 /etc/swarmplace/operator.key; swarmplace data adopt shop_db "+c.nodeOf("shop_db"))
	must(t, equal(c.findings(0, "--fix")["gates"], "ok"))
	must(t, c.atRest(t.Context()))
}

func TestReleaseLeavesNoTraceAndRestartsNothing(t *testing.T) {
	c := freshCluster(t)
	c.run(0, "docker node update --label-add swarmplace.attribute.speed=2 big")
	c.deploy("shop", manualStack)
	c.deploy("other", oneService("V1", 2, quickly, "labels: {swarmplace.require.speed: '2'}"))
	tasks := c.taskIDs()
	const constraints = "docker service inspect -f '{{json .Spec.TaskTemplate.Placement}} {{if .PreviousSpec}}{{json .PreviousSpec.TaskTemplate.Placement}}{{end}}' "

	c.run(2, "swarmplace release nothing", "no stack named")
	c.run(0, "swarmplace release shop", `constraints: ["node.id == `+c.Node(c.nodeOf("shop_db")).ID)
	c.run(1, constraints+"shop_web shop_db | grep swarmplace")
	c.run(0, constraints+"other_app | grep swarmplace")

	c.run(0, "swarmplace release")
	c.run(1, constraints+"other_app | grep swarmplace")
	c.run(1, "docker node inspect $(docker node ls -q) | grep -v swarmplace.attribute | grep '\"swarmplace\\.'")
	c.run(1, "docker service inspect $(docker service ls -q) | grep -v swarmplace.require | grep swarmplace")
	c.run(1, "docker config ls | grep swarmplace")
	c.waitFor("! docker service inspect $(docker service ls -q) | grep '\"State\": \"updating\"'")
	must(t, equal(c.survivors(tasks), len(tasks)))
}

func TestTheDockerPlugIn(t *testing.T) {
	c := freshCluster(t)
	c.write("s.yml", oneService("V1", 1))
	const docker = "env -u DOCKER_HOST docker --config /work/client "
	c.run(0, "mkdir -p client/cli-plugins && cat /lab/bin/swarmplace >client/cli-plugins/docker-place && chmod +x client/cli-plugins/docker-place")
	c.run(0, docker+"context create nowhere --docker host=unix:///work/absent.sock")
	c.run(0, docker+"place deploy --help", "docker place deploy")
	c.run(1, docker+"--context nowhere place nodes", "/work/absent.sock")
	c.run(0, docker+"context use nowhere")
	c.run(1, docker+"place nodes", "/work/absent.sock")
	c.run(0, docker+"--context default place deploy s.yml --settle 0s --require-live")
	_, err := c.WaitRunning(t.Context(), "s_app", 1)
	must(t, err)
}

func TestPrometheusAcceptsTheMetricsAndTheRules(t *testing.T) {
	promtool := need(t, "promtool")
	here(t, "../packaging", promtool+" check rules alerts.yml; "+promtool+" test rules alerts_test.yml")
	c := freshCluster(t)
	c.deploy("s", oneService("V1", 1))
	c.write("large.yml", oneService("V1", 1, "labels: {swarmplace.demand.memory: 1T}"))
	c.run(3, "swarmplace deploy large.yml")
	c.run(0, "docker service create -d --name stuck --constraint node.labels.none==here "+lab.WorkloadV1)
	// Two of the metrics exist only for a service whose hold has been erased.
	c.deploy("held", oneService("V1", 1, quickly)+"\n    volumes: [data:/data]\nvolumes: {data: {}}\n")
	c.run(0, "docker stack deploy -c held.yml held")
	const scrape = "workload get http://127.0.0.1:7948/metrics"
	c.waitFor(scrape + ` | grep -F 'swarmplace_service_unheld{service="held_app"} 1'`)
	c.waitFor(scrape + ` | grep -F 'swarmplace_service_unplaced_replicas{service="stuck"} 1'`)
	manager := c.run(0, scrape, `plans_total{outcome="done"} 2`, `plans_total{outcome="refused"} 1`, `node_load_ratio{node="big",resource="memory"}`, "class=").Stdout
	for _, metrics := range []string{manager, c.on("big", scrape)} {
		check := exec.CommandContext(t.Context(), promtool, "check", "metrics")
		check.Stdin = strings.NewReader(metrics)
		if output, err := check.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, output)
		}
	}
	for name := range strings.FieldsSeq(here(t, "../packaging", "grep -o 'swarmplace_[a-z_]*' alerts.yml")) {
		// That one takes a minute to appear, so a test on virtual time looks for it.
		if name != "swarmplace_service_needed_replicas" && !strings.Contains(manager, "# TYPE "+name+" ") {
			t.Errorf("the rules use %s, which is not served", name)
		}
	}
}
