package coordinator_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator"
)

// deployFolder deploys the stack.yml among files, as the stack s.
func (c *cluster) deployFolder(files map[string]string) operation {
	c.t.Helper()
	dir := c.t.TempDir()
	for name, content := range files {
		c.must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	stack, err := compose.Load(compose.Options{Name: "s", Files: []string{filepath.Join(dir, "stack.yml")}})
	c.must(err)
	return func(ctx context.Context, co *coordinator.Coordinator) (coordinator.Result, error) {
		return co.Deploy(ctx, stack, options)
	}
}

// stackObjects lists the services, networks, secrets and configs of the stack s.
func (c *cluster) stackObjects() (names []string) {
	c.t.Helper()
	ctx, filters := c.t.Context(), client.Filters{}.Add("label", "com.docker.stack.namespace=s")
	services, err := c.docker.ServiceList(ctx, client.ServiceListOptions{Filters: filters})
	c.must(err)
	for _, service := range services.Items {
		names = append(names, "service "+service.Spec.Name)
	}
	networks, err := c.docker.NetworkList(ctx, client.NetworkListOptions{Filters: filters})
	c.must(err)
	for _, network := range networks.Items {
		names = append(names, "network "+network.Name)
	}
	secrets, err := c.docker.SecretList(ctx, client.SecretListOptions{Filters: filters})
	c.must(err)
	for _, secret := range secrets.Items {
		names = append(names, "secret "+secret.Spec.Name)
	}
	configs, err := c.docker.ConfigList(ctx, client.ConfigListOptions{Filters: filters})
	c.must(err)
	for _, config := range configs.Items {
		names = append(names, "config "+config.Spec.Name)
	}
	return names
}

func TestSecretsConfigsAndNetworks(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		stack := func(token, motd, owner string) operation {
			return c.deployFolder(map[string]string{"token": token, "motd": motd, "stack.yml": fmt.Sprintf(`
version: "3.8"
services:
  app: {image: app, networks: [back], secrets: [token], configs: [motd]}
networks: {back: {}}
secrets: {token: {file: token, labels: {owner: %s}}}
configs: {motd: {file: motd, labels: {owner: %[1]s}}}
`, owner)})
		}
		wantEqual(c, "the writes", c.run(stack("sesame", "hello", "ann")).Review.Resources,
			[]string{"create network s_back", "create secret s_token", "create config s_motd"})
		wantEqual(c, "the stack", c.stackObjects(), []string{"service s_app", "network s_back", "secret s_token", "config s_motd"})
		c.wantUnchanged(stack("sesame", "hello", "ann"))

		c.wantKept("s_app", 1, func() {
			wantEqual(c, "the writes", c.run(stack("sesame", "hello", "bob")).Review.Resources,
				[]string{"relabel secret s_token", "relabel config s_motd"})
		})
		c.wantUnchanged(stack("sesame", "hello", "bob"))

		c.wantRefused(stack("open", "hello", "bob"), "secret s_token has changed", "s_token_v2")
		c.wantRefused(stack("sesame", "goodbye", "bob"), "config s_motd has changed")
		c.run(removeStack)
		wantEqual(c, "what is left", c.stackObjects(), nil)
	})
}

func TestWhatSwarmWouldRefuseHalfwayIsRefusedFirst(t *testing.T) {
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		c.run(deploy("squatter", withKeys(app("app", "", 0), `ports: ["8000:80"]`), "each: {image: app, deploy: {mode: global}}"))
		_, err := c.docker.NetworkCreate(c.t.Context(), "s_taken", client.NetworkCreateOptions{Driver: "overlay"})
		c.must(err)
		for phrase, rest := range map[string]string{
			"external network absent does not exist":             "}}\nnetworks: {default: {external: true, name: absent}}",
			"network s_taken exists but is not this stack's":     ", networks: [taken]}}\nnetworks: {taken: {}}",
			"external secret absent does not exist":              ", secrets: [absent]}}\nsecrets: {absent: {external: true}}",
			"external config absent does not exist":              ", configs: [absent]}}\nconfigs: {absent: {external: true}}",
			"port 8000 is published by the service squatter_app": `, ports: ["8000:81"]}}`,
		} {
			c.wantRefused(c.deployFolder(map[string]string{"stack.yml": "version: '3.8'\nservices: {app: {image: app" + rest}), phrase)
		}
		c.wantRefused(scale("absent", 1), "no service named absent")
		c.wantRefused(scale("squatter_each", 1), "has no replica count")
		c.wantRefused(action(func(ctx context.Context, co *coordinator.Coordinator) error {
			return co.Logs(ctx, "absent", coordinator.LogOptions{}, func(coordinator.LogLine) {})
		}), "no service named absent")

		c.setAvailability(swarm.NodeAvailabilityDrain, "n2")
		c.wantNoFit(deploy("s", app("app", "", 1, "labels: {swarmplace.demand.memory: 40G}")), "availability is drain", "short (needs")
	})
}

func TestAnUnchangedComposeFileNeverUpdates(t *testing.T) {
	nodes := evenNodes[:3]
	withAgents(t, nodes, func(c *cluster) {
		for _, node := range nodes {
			c.agents.on(node.Name, func(h *hostScript) { h.paths = []string{"/etc/hosts"} })
		}
		files := map[string]string{".env": "\ufeffTAG=v2\r\nGREETING='h\u00e9llo there'\r\n", "a.txt": "a", "stack.yml": `
name: shop
services:
  web:
    image: app:${TAG}
    depends_on: {db: {condition: service_started}}
    environment: {GREETING: "${GREETING}", DEBUG: true, B: 2, A: 1}
    cpus: 0.5
    mem_limit: 200m
    ports: ["8081:8080", "8082:8080/udp", {target: 9000, published: "9000", mode: host}]
    networks: [front, back]
    secrets: [a, {source: a, target: again}, b]
    volumes: [one:/one, two:/two, /etc/hosts:/hosts:ro]
    tmpfs: /scratch
  db:
    image: app
    networks: {back: {aliases: [store, base]}}
    configs: [motd]
networks: {front: {}, back: {driver: bridge}}
volumes: {one: {}, two: {}}
secrets: {a: {file: a.txt}, b: {environment: GREETING}}
configs: {motd: {content: welcome}}
`}
		c.run(c.deployFolder(files))
		environment := c.service("s_web").Spec.TaskTemplate.ContainerSpec.Env
		wantEqual(c, "the environment", strings.Join(environment, " "), "A=1 B=2 DEBUG=true GREETING=h\u00e9llo there")
		for _, node := range nodes {
			c.agents.hold(node.Name, 20*gib)
			c.wantUnchanged(c.deployFolder(files))
			c.agents.hold(node.Name, 0)
		}
	})
}
