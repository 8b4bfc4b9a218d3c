package swarm

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
)

// What the records of version 1 hold. Each has every field set.
var (
	v1RecordTime = time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	v1Settings   = settings{Strategy: "hybrid"}
	v1Homes      = homes{"shop_db": {NodeID: "n1", Hostname: "big", Volumes: []string{"shop_data", "shop_logs"}}}
	v1Samples    = []sample{{
		Demand:  metrics.Usage{NanoCPUs: 1, MemoryBytes: 2, NetworkBitsPerSec: 3, DiskBytes: 4, DiskIOBytesPerSec: 5},
		Require: map[string]int{"reliability": 6},
	}}
	v1Decisions = []autopilot.Decision{
		{
			At: v1RecordTime, Automatic: true, Outcome: autopilot.Failed, Service: "shop_web", From: "big", To: "small",
			Cause: placement.CauseOverload, Reason: "reason", Detail: "detail",
		},
		{Outcome: autopilot.Moved}, {Outcome: autopilot.Proposed}, {Outcome: autopilot.Held}, {Outcome: autopilot.Unrelieved},
	}
	v1History = history{
		Previous: []api.ServiceSpec{{
			Annotations: api.Annotations{Name: "shop_web", Labels: map[string]string{"com.docker.stack.namespace": "shop"}},
			Mode:        api.ServiceMode{Replicated: &api.ReplicatedService{Replicas: new(uint64(2))}},
			TaskTemplate: api.TaskSpec{
				ContainerSpec: &api.ContainerSpec{Image: "web:1", Env: []string{"A=1"}},
				Placement:     &api.Placement{Constraints: []string{"node.role == worker"}},
			},
		}},
		Next:     "next",
		Services: map[string]lastDeploy{"shop_web": {ServiceID: "s1", Version: "version", Replicas: 3, Login: "login", LoginAt: v1RecordTime}},
	}
	// v1LongStack is too long for a config's name, which has its digest instead.
	v1LongStack = strings.Repeat("long", 12)
)

func TestCompatRecordsV1(t *testing.T) {
	configs := compat.Unmarshal[[]api.Config](t, compat.V1.Read(t, "configs.json"))
	checkV1Record(t, configs, settingsRecord, v1Settings)
	checkV1Record(t, configs, homesRecord, v1Homes)
	checkV1Record(t, configs, samplesRecord, v1Samples)
	checkV1Record(t, configs, decisionsRecord, v1Decisions)
	checkV1Record(t, configs, historyRecord("shop"), v1History)
	checkV1Record(t, configs, historyRecord(v1LongStack), v1History)
}

func checkV1Record[T any](t *testing.T, configs []api.Config, record store.Document[T], want T) {
	t.Helper()
	got, err := record.Read(configs)
	if err != nil {
		t.Error(err)
	} else if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-stored +read):\n%s", record.Name, diff)
	}
}
