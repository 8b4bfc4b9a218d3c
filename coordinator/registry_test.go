package coordinator_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/internal/wire"
)

func digestOf(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }

// serveImages has the manager and the nodes find every image, at a build, unless refusal objects to their login.
func (c *cluster) serveImages(build string, refusal func(login string) string) {
	c.SetRegistry(func(image, login string) (memswarm.Manifest, error) {
		if refused := refusal(login); refused != "" {
			return memswarm.Manifest{}, errors.New(refused)
		}
		return memswarm.Manifest{Digest: digestOf(image + build), Platforms: []swarm.Platform{
			{OS: "linux", Architecture: "amd64"}, {OS: "linux", Architecture: "arm"}, {OS: "unknown", Architecture: "unknown"},
		}}, nil
	})
	c.agents.with(func(s *agentScript) {
		s.pullError = func(_ string, order wire.Order) string { return refusal(order.Login) }
	})
}

func anyLogin(string) string { return "" }

func resolving(when coordinator.Resolve) coordinator.Options {
	return optionsWith(func(o *coordinator.Options) { o.ResolveImage = when })
}

func TestAnImageIsPinnedToItsDigest(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		service := app("app", "", 2)
		c.serveImages("first", anyLogin)
		c.run(deployWith(resolving("always"), "s", service))
		wantEqual(c, "the image", c.imageOf("s_app"), "app:latest@"+digestOf("app:latestfirst"))
		wantEqual(c, "the platforms", c.service("s_app").Spec.TaskTemplate.Placement.Platforms,
			[]swarm.Platform{{OS: "linux", Architecture: "amd64"}, {OS: "linux"}})
		c.wantUnchanged(deployWith(resolving("always"), "s", service))

		c.serveImages("second", anyLogin)
		c.wantUnchanged(deployWith(resolving("changed"), "s", service))
		c.wantUnchanged(deployWith(resolving("never"), "s", service))
		c.wantKept("s_app", 0, func() { c.run(deployWith(resolving("always"), "s", service)) })
		wantEqual(c, "the image", c.imageOf("s_app"), "app:latest@"+digestOf("app:latestsecond"))
		c.wantNotice("app:latest is ready on 2 of 2 nodes")
	})
}

func TestARegistryThatIsDown(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		version := func(image string) operation {
			return deployWith(resolving("always"), "s", withImage(image, app("app", "", 2)))
		}
		c.serveImages("", anyLogin)
		c.run(version("app:1"))
		c.serveImages("", func(string) string { return "connection refused" })
		c.wantKept("s_app", 2, func() {
			c.wantPhrases(describe(c.wantUnchanged(version("app:1"))), "could not look up")
			c.wantNoWrites(func() { c.fail(version("app:3"), "cannot pull app:3") })
			c.run(scale("s_app", 4))
		})
	})
}

func TestAPrivateRegistry(t *testing.T) {
	withAgents(t, evenNodes[:2], func(c *cluster) {
		accept := func(password string) {
			c.serveImages("", func(login string) string {
				if login != password {
					return "unauthorized"
				}
				return ""
			})
		}
		version := func(image, login string) operation {
			with := resolving("always")
			if login != "" {
				with.RegistryAuth = withLogin(login).RegistryAuth
			}
			return deployWith(with, "s", withImage(image, app("app", "", 1, "labels: {swarmplace.prefer: node.hostname == n1}")))
		}
		accept("first")
		c.run(version("app:1", "first"))
		c.run(version("app:2", "first"))
		c.wantNotice("is ready on 1 of 1 nodes")
		// As under Docker, the login that Swarm has serves a deploy that brings none.
		c.wantPhrases(describe(c.run(version("app:1", ""))), "could not look up")
		wantEqual(c, "the task's login", c.Hosts()[0].Containers[0].Login, "first")

		c.run(version("app:2", "first"))
		accept("second")
		c.wantKept("s_app", 1, func() {
			result := c.run(version("app:2", "second"))
			wantEqual(c, "the review", fmt.Sprint(result.Review.Services), "map[s_app:{[registry login] 0 0}]")
			if strings.Contains(describe(result), "second") || c.countNotices(0, "second") > 0 {
				c.t.Error("the password shows")
			}
			c.wantUnchanged(version("app:2", "second"))
		})
		c.setAvailability(swarm.NodeAvailabilityDrain, "n1")
		c.awaitOn("s_app", counts{"n2": 1})
		wantEqual(c, "the task's login", c.Hosts()[1].Containers[0].Login, "second")
	})
}
