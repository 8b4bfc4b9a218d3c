package labels_test

import (
	"testing"

	"github.com/swarmplace/swarmplace/internal/labels"
)

func TestMisspelled(t *testing.T) {
	for key, want := range map[string]string{
		"swarmplce.scale.cpus":    "swarmplace.scale.cpus",
		"swarm-place.require.ssd": "swarmplace.require.ssd",
		"swarmplace.priority":     "",
		"swarm.cronjob.enable":    "",
		"swarmpit.service.deploy": "",
		"traefik.priority":        "",
	} {
		if got, ok := labels.Misspelled(key); ok != (want != "") || ok && got != want {
			t.Errorf("%s: got %q, %v; want %q", key, got, ok, want)
		}
	}
}
