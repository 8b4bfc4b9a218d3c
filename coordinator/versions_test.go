package coordinator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const healthCheck = "healthcheck: {test: [CMD, 'true']}"

// A new engine stores these in another form than an old one did, though its API shows them alike.
var storedDifferently = map[string]string{
	"a health check": healthCheck,
	"a tmpfs":        "volumes: [{type: tmpfs, target: /t, tmpfs: {size: 4096}}]",
}

func TestAMoveAfterAnEngineUpgradeRestartsNothing(t *testing.T) {
	for name, key := range storedDifferently {
		t.Run(name, func(t *testing.T) {
			onSwarm(t, evenNodes, func(c *cluster) {
				services := []string{withKeys(app("old", "", 3), key), withKeys(app("fresh", "", 3), key)}
				c.deployOn(evenNodes, deploy("s", services...), "n1", "n2", "n3")
				c.StoreAsOlderEngine("s_old")
				c.wantUnchanged(deploy("s", services...))

				c.wantKept("s_old", 3, func() {
					_, err := c.runAs(c.command(), drain("n1"))
					c.wantPhrases(fmt.Sprint(err), "s_old", "an older engine")
					time.Sleep(time.Minute)
					c.succeed(sweep(""))
					c.wantNoFit(moveWith(coordinator.MoveOptions{Drain: "n1", Apply: true}, new(coordinator.MoveResult)), "s_old is not moved: an older engine")
				})
				c.wantRunning("s_old", counts{"n1": 1, "n2": 1, "n3": 1})
				if target := c.service("s_old").PreviousSpec.TaskTemplate.Placement; len(target.Platforms)+len(target.Constraints) > 0 {
					c.t.Errorf("a rollback would leave it no node: %+v", target)
				}

				// The next change restarts it, under Docker too. The plan says so, and then it moves like any other.
				services[0] = withKeys(app("old", "", 3, "labels: {a: b}"), key)
				wantEqual(c, "the restarts", c.succeed(deploy("s", services...)).Review.Services["s_old"].Restarts, 3)
				c.wantStops(c.running("s_old")["n1"]+c.running("s_fresh")["n1"], func() { c.run(drain("n1")) })
			})
		})
	}
}

func TestAScalingAfterAnEngineUpgradeIsAsDockers(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", withKeys(app("ours", "", 3), healthCheck), withKeys(app("control", "", 3), healthCheck)))
		c.StoreAsOlderEngine("s_ours")
		c.StoreAsOlderEngine("s_control")
		fewest := c.wantStops(6, func() {
			c.must(c.dockerUpdate("s_control", "", func(spec *swarm.ServiceSpec) { spec.Mode.Replicated.Replicas = new(uint64(9)) }))
			c.succeed(scale("s_ours", 9))
		})
		if c.wantNotice("an older engine"); fewest["s_ours"] < fewest["s_control"] || len(c.healthy("s_ours")) != 9 {
			c.t.Errorf("the fewest that ran were %v", fewest)
		}
		c.must(c.atRest())
	})
}

func TestAReleaseAfterAnEngineUpgradeRestartsNothing(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", withKeys(database, healthCheck)))
		c.run(deploy("fresh", withKeys(database, healthCheck)))
		c.StoreAsOlderEngine("s_db")
		since := len(c.Events())
		c.wantStops(0, func() {
			_, err := c.runAs(c.command(), release("", new([]coordinator.Pin)))
			c.wantPhrases(fmt.Sprint(err), "s_db is not released", "an older engine")
		})
		for _, event := range c.Events()[since:] {
			if event.Node != "" {
				c.t.Errorf("a second writer was given a node: %+v", event)
			}
		}
		wantEqual(c, "the traces of the other", c.hasTraces("fresh_db"), false)
	})
}

func TestAKillWhileAnUpgradeIsTestedForIsUndone(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", withKeys(app("old", "START=5s", 4), healthCheck)))
		c.StoreAsOlderEngine("s_old")
		c.wantStops(0, func() {
			c.succeed(sweep(c.killAtTrial(drain("n1")).holder))
		})
		wantEqual(c, "whether it is steered", isSteering(new(c.service("s_old").Spec)), false)
	})
}

func TestTheOrderOfAListRestartsNothing(t *testing.T) {
	keys := func(first, second int) []string {
		pair := func(format string, values ...string) string {
			return fmt.Sprintf(format, values[first], values[second])
		}
		return []string{
			pair("ports: ['53:53/%s', '53:53/%s']", "udp", "tcp"),
			pair("volumes: [{type: tmpfs, target: /%s}, {type: tmpfs, target: /%s}]", "b", "a"),
			pair("extra_hosts: ['%s:192.0.2.1', '%s:192.0.2.1']", "b", "a"),
		}
	}
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", withKeys(app("dns", "", 2), keys(0, 1)...)))
		// Docker's client before 29 sorts ports by their number alone.
		c.must(c.dockerUpdate("s_dns", "", func(spec *swarm.ServiceSpec) {
			ports := spec.EndpointSpec.Ports
			ports[0], ports[1], spec.TaskTemplate.ForceUpdate = ports[1], ports[0], 1
		}))
		time.Sleep(time.Minute)
		c.wantUnchanged(deploy("s", withKeys(app("dns", "", 2), keys(1, 0)...)))
		c.wantKept("s_dns", 2, func() { c.run(deploy("s", withKeys(app("dns", "", 3), keys(1, 0)...))) })
	})
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(plainWeb("app:1", strings.Join(keys(0, 1), ", "), ""))
		c.wantNoWrites(func() { c.deploy(plainWeb("app:1", strings.Join(keys(1, 0), ", "), "")) })
	})
}

func TestASettingThatTheEngineDropsIsNoChange(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.Reword(`"ServerVersion":"28.5.2"`, `"ServerVersion":"20.10.24"`, `,"StartInterval":2000000000`, "")
		service := withKeys(app("app", "", 2), "healthcheck: {test: [CMD, 'true'], start_period: 9s, start_interval: 2s}")
		c.wantPhrases(describe(c.run(deploy("s", service))), "s_app: Engine 20.10.24 ignores healthcheck.start_interval")
		c.wantUnchanged(deploy("s", service))
	})
}

func TestAnObjectThatCannotBeParsedFailsNoCommand(t *testing.T) {
	withAgents(t, evenNodes, func(c *cluster) {
		var options client.NetworkCreateOptions
		options.IPAM = &network.IPAM{Config: []network.IPAMConfig{{}}}
		c.must(options.IPAM.Config[0].Subnet.UnmarshalText([]byte("fd00::/64")))
		c.must(options.IPAM.Config[0].Gateway.UnmarshalText([]byte("fd00::1")))
		_, err := c.docker.NetworkCreate(c.t.Context(), "six", options)
		c.must(err)
		c.dockerDeploy("other", withKeys(app("app", "", 4), "dns: [192.0.2.53]"))
		c.awaitRunning("other_app", 4)

		c.Reword(`"fd00::1"`, `"fd00::1/64"`, `"192.0.2.53"`, `"dns.internal"`)
		c.wantKept("other_app", 4, func() {
			c.succeed(deploy("s", app("app", "", 2)))
			c.succeed(scale("s_app", 1))
			wantEqual(c, "the services", len(c.observe().Snapshot.Services), 2)
			wantEqual(c, "the complaints", c.examine(0), "")
		})
		c.Reword()
	})
}

// Engine 29 added these to a service's resources, and to a network.
func TestFieldsOfEngine29ChangeNothing(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		service := app("app", "", 2, "resources: {limits: {memory: 1G}}")
		c.run(deploy("s", service))
		c.Reword(`"ServerVersion":"28.5.2"`, `"ServerVersion":"29.1.0","NRI":{"Info":[]}`,
			`"Resources":{"Limits"`, `"Resources":{"SwapBytes":null,"MemorySwappiness":null,"Limits"`,
			`"Ingress":`, `"Status":{"IPAM":{"Subnets":{"10.0.0.0/24":{"IPsInUse":3}}}},"Ingress":`)
		c.wantUnchanged(deploy("s", service))
		c.wantStops(1, func() { c.run(drain(c.Events()[len(c.Events())-1].Node)) })
	})
}

// The wordings are those of the containerd image store, and of Docker Hub's limit.
func TestAMoveGoesAheadWhereSwarmMayHaveALogin(t *testing.T) {
	for _, refusal := range []string{
		"error from registry: access to the requested resource is not authorized",
		`failed to resolve reference "r/app@sha256:0": unexpected status from HEAD request to https://r/v2/app/manifests/0: 403 Forbidden`,
		"toomanyrequests: You have reached your unauthenticated pull rate limit",
	} {
		withAgents(t, evenNodes[:2], func(c *cluster) {
			c.deployOn(evenNodes[:2], deploy("s", app("app", "", 1)), "n1")
			c.agents.with(func(s *agentScript) { s.pullError = func(string, wire.Order) string { return refusal } })
			c.run(drain("n1"))
			c.wantRunning("s_app", counts{"n2": 1})
			c.wantNotice(refusal)
		})
	}
}

// Some registries hide from strangers that an image exists.
func TestOnlyAMoveWithAGapWaitsForAMissingImage(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		c.deployOn(evenNodes[:2], deploy("s", app("app", "", 2)), "n1")
		c.agents.with(func(s *agentScript) {
			s.pullError = func(string, wire.Order) string { return `failed to resolve reference "r/app": r/app: not found` }
		})
		c.run(drain("n1"))
		c.succeed(activate("n1"))
		c.run(scale("s_app", 1))
		c.wantStops(0, func() { c.fail(drain("n2"), "cannot pull") })
	})
}

func TestAMoveWithAGapNeedsARegistryThatAnswers(t *testing.T) {
	for _, failure := range []string{
		`Get "https://r/v2/": net/http: request canceled while waiting for connection (Client.Timeout exceeded while awaiting headers)`,
		"received unexpected HTTP status: 503 Service Unavailable",
	} {
		withAgents(t, evenNodes[:2], func(c *cluster) {
			c.deployOn(evenNodes[:2], deploy("s", app("app", "", 1)), "n1")
			c.agents.with(func(s *agentScript) { s.pullError = func(string, wire.Order) string { return failure } })
			c.wantStops(0, func() { c.fail(drain("n1"), "cannot pull") })
		})
	}
}

// killAtTrial ends an operation just after its first write to a service.
func (c *cluster) killAtTrial(do operation) *command {
	m := c.command()
	m.AfterWrite(func(write memswarm.Write) {
		if write.Kind == "service" {
			m.kill()
		}
	})
	_, _ = c.runAs(m, do)
	return m
}

func (c *cluster) rollBackByHand(name string) {
	c.t.Helper()
	service := c.service(name)
	_, err := c.docker.ServiceUpdate(c.t.Context(), service.ID, client.ServiceUpdateOptions{Version: service.Version, Spec: service.Spec, Rollback: "previous"})
	c.must(err)
}

func TestATrialStartsNoSecondWriter(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.run(deploy("s", withKeys(app("db", "", 2), healthCheck, "volumes: ['/srv:/srv']")))
		c.StoreAsOlderEngine("s_db")
		c.wantStops(0, func() {
			m := c.killAtTrial(scale("s_db", 3))
			time.Sleep(time.Minute)
			c.succeed(sweep(m.holder))
			time.Sleep(time.Minute)
			wantEqual(c, "the spec", []any{isSteering(new(c.service("s_db").Spec)), c.service("s_db").Spec.RollbackConfig == nil}, []any{false, true})
			// The trial is now the spec before.
			c.rollBackByHand("s_db")
		})
	})
}

func TestATrialThatIsUndoneByHandProvesNothing(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.deployOn(evenNodes, deploy("s", withKeys(app("app", "", 3), healthCheck)), "n1", "n2", "n3")
		m := c.killAtTrial(drain("n1"))
		c.rollBackByHand("s_app")
		time.Sleep(time.Second)
		c.succeed(sweep(m.holder))
		c.wantStops(1, func() { c.run(drain("n1")) })
	})
}

// A manager's agent keeps its connection through the upgrade.
func TestAnUpgradeIsNoticedByACoordinatorThatWasConnected(t *testing.T) {
	onSwarm(t, evenNodes, func(c *cluster) {
		c.deployOn(evenNodes, deploy("s", withKeys(app("app", "", 3), healthCheck)), "n1", "n2", "n3")
		c.Reword(`"28.5.2"`, `"24.0.9"`)
		co, err := c.connect(c.command())
		c.must(err)
		defer co.Close()
		c.Reword()
		c.StoreAsOlderEngine("s_app")
		c.wantStops(0, func() {
			_, err := drain("n1")(c.t.Context(), co)
			c.wantPhrases(fmt.Sprint(err), "an older engine")
		})
	})
}
