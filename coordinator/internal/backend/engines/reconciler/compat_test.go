package reconciler

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

func v1Version(image string) Version {
	return Version{
		Spec: swarm.ServiceSpec{
			Annotations:  swarm.Annotations{Name: "shop_web", Labels: map[string]string{"com.docker.stack.namespace": "shop"}},
			TaskTemplate: swarm.TaskSpec{ContainerSpec: &swarm.ContainerSpec{Image: image, Env: []string{"A=1"}}},
			Mode:         swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: new(uint64(1))}},
		},
		Secrets: map[string]string{"password": "b1"}, Configs: map[string]string{"site": "b2"}, Login: "b3",
		Networks:  map[string]client.NetworkCreateOptions{"shop_default": {Driver: "bridge", Internal: true}},
		DependsOn: []compose.Dependency{{Service: "shop_migrate", Completes: true}},
		Revision:  "of " + image,
	}
}

// v1State is what is sealed in the wanted.json of version 1. It has every field set.
var v1State = &State{
	Stamp: wire.Stamp{Lineage: "lineage", Generation: 7, Writer: "writer"},
	Hosts: map[string]*host{"h1": {
		Description: swarm.NodeDescription{Hostname: "big", Resources: swarm.Resources{NanoCPUs: 4e9, MemoryBytes: 8 << 30}},
		Labels:      map[string]string{"zone": "a"}, Address: "192.0.2.1", Drained: true,
	}},
	Services: map[string]*Service{
		"shop_web": {
			Current: v1Version("web:3"), Earlier: []Version{v1Version("web:2")},
			Rollout: Paused, Failure: "unhealthy", ImageVolume: true,
			Slots: []*Slot{{
				Number: 1, HostID: "h1", Settle: 5 * time.Second, MoveError: "no room",
				Task:   &Task{ID: "t1", HostID: "h1", Revision: "of web:2", Stopped: true},
				Next:   &Task{ID: "t2", HostID: "h2", Revision: "of web:3", Resuming: true},
				Failed: &Task{ID: "t3", HostID: "h3", Revision: "of web:3", Ended: true, ExitCode: 137},
			}},
		},
		"shop_a": {Rollout: deploying}, "shop_b": {Rollout: rollingBack}, "shop_c": {Rollout: rolledBack},
	},
	Homes:    map[string]Home{"shop_db": {HostID: "h1", Volumes: []string{"shop_data"}}},
	Previous: map[string][]Version{"shop": {v1Version("web:1")}},
	Blobs:    map[string][]byte{"b1": []byte("secret"), "b2": []byte("config"), "b3": []byte("login")},
	Strategy: "hybrid",
	Decisions: []autopilot.Decision{{
		At: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), Automatic: true, Outcome: autopilot.Failed,
		Service: "shop_web", From: "big", To: "small", Cause: placement.CauseOverload, Reason: "reason", Detail: "detail",
	}},
}

// The state was sealed before the rotation, through all of which it must open.
func TestCompatSealedStateV1(t *testing.T) {
	type wanted struct{ Sealed []byte }
	sealed := compat.Unmarshal[wanted](t, compat.V1.Read(t, "state/wanted.json")).Sealed
	for _, stage := range []string{"init", "add", "use", "retire"} {
		operator, err := keys.LoadOperator(compat.V1.Path(t, "keys/"+stage+"/"+keys.OperatorFile))
		if err != nil {
			t.Fatal(err)
		}
		opener, err := newSealer(operator)
		if err != nil {
			t.Fatal(err)
		}
		got, err := opener.open(sealed)
		if err != nil {
			t.Fatalf("%s: %v", stage, err)
		}
		if diff := cmp.Diff(v1State, got); diff != "" {
			t.Errorf("%s (-stored +read):\n%s", stage, diff)
		}
	}
}

// A command of an earlier release may talk to this coordinator.
func TestCompatRoutesV1(t *testing.T) {
	mux := http.NewServeMux()
	new(Reconciler).Handle(mux)
	for _, route := range []string{"GET /v1/engines", "POST /v1/engines/edit", "POST /v1/engines/lock", "POST /v1/engines/logs"} {
		method, path, _ := strings.Cut(route, " ")
		if _, pattern := mux.Handler(httptest.NewRequest(method, path, nil)); pattern == "" {
			t.Errorf("%s is gone", route)
		}
	}
}
