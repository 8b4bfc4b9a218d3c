package memswarm_test

import (
	"fmt"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
)

func TestCutKeepsTheWriteAndLosesTheAnswer(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		connection := c.Connect()
		var writes []memswarm.Write
		connection.AfterWrite(func(write memswarm.Write) {
			writes = append(writes, write)
			connection.Cut()
		})
		_, createErr := connection.Client.ServiceCreate(t.Context(), client.ServiceCreateOptions{Spec: web(1)})
		_, listErr := connection.Client.NodeList(t.Context(), client.NodeListOptions{})
		_, dialErr := connection.Client.Dialer()(t.Context())
		if createErr == nil || listErr == nil || dialErr == nil {
			t.Errorf("want three errors, got %v, %v and %v", createErr, listErr, dialErr)
		}
		expect(t, "writes", writes, []memswarm.Write{{Number: 1, Kind: "service", ID: c.service().ID}})
	})
}

func TestLoginOutlastsAnUpdateWithoutOne(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		c.create(web(1))
		c.update(client.ServiceUpdateOptions{Spec: web(1), EncodedRegistryAuth: "token"})
		c.update(client.ServiceUpdateOptions{Spec: web(2)})
		expect(t, "login", c.RegistryLogin("web"), "token")
	})
}

func TestNetworksAreStoredByID(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		created, err := c.Client().NetworkCreate(t.Context(), "back", client.NetworkCreateOptions{Driver: "overlay"})
		must(t, err)
		spec := web(1)
		spec.TaskTemplate.Networks = []swarm.NetworkAttachmentConfig{{Target: "back"}}
		c.create(spec)
		expect(t, "target", c.service().Spec.TaskTemplate.Networks[0].Target, created.ID)

		_, err = c.Client().NetworkCreate(t.Context(), "back", client.NetworkCreateOptions{Driver: "overlay"})
		expect(t, "a second network conflicts", errdefs.IsConflict(err), true)
	})
}

func TestErrorsReadAsTheEngines(t *testing.T) {
	inCluster(t, func(t *testing.T, c cluster) {
		c.create(web(1))
		_, err := c.Client().ServiceCreate(t.Context(), client.ServiceCreateOptions{Spec: web(1)})
		expect(t, "a second service conflicts", errdefs.IsConflict(err), true)
		_, err = c.Client().ConfigInspect(t.Context(), "missing", client.ConfigInspectOptions{})
		expect(t, "a missing config is not found", errdefs.IsNotFound(err), true)
		_, err = c.Client().ServiceUpdate(t.Context(), "web", client.ServiceUpdateOptions{Spec: web(2)})
		expect(t, "stale update", fmt.Sprint(err),
			"Error response from daemon: rpc error: code = Unknown desc = update out of sequence")
	})
}
