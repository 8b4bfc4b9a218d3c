package wire

import (
	"bytes"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/logstream"
	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/metrics"
)

var (
	v1Time  = time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	v1Stamp = Stamp{Lineage: "lineage", Generation: 7, Writer: "writer"}
)

// v1Messages is what the frames of version 1 hold, by file. Each has every field set.
var v1Messages = map[string]Message{
	"hello": &Hello{NodeID: "node-1", Proofs: [][]byte{{1}, {2}}, Order: true, API: true, Authority: []byte{3}},
	"reply": &Reply{Refused: "refused", Proofs: [][]byte{{4}}, Authority: []byte{5}},
	"report": &Report{
		Sequence: 3, Age: time.Second,
		Host: metrics.Host{
			Capacity:        metrics.Usage{NanoCPUs: 4e9, MemoryBytes: 8 << 30, NetworkBitsPerSec: 1e9, DiskBytes: 1 << 40},
			Used:            metrics.Usage{NanoCPUs: 1e9, MemoryBytes: 2 << 30, DiskBytes: 1 << 35, DiskIOBytesPerSec: 1 << 20},
			UnknownCapacity: map[metrics.Resource]string{metrics.DiskIO: "no speed"},
			UnknownUse:      map[metrics.Resource]string{metrics.Network: "no counters"},
		},
		Use: []UseRow{NewUseRow(time.Minute, metrics.Usage{NanoCPUs: 1, MemoryBytes: 2, NetworkBitsPerSec: 3, DiskBytes: 4, DiskIOBytesPerSec: 5})},
		Roster: &Roster{
			Containers: []Container{{
				ID: "c1", TaskID: "t1", Service: "shop_web", Image: "web:1", ImageVolume: true,
				Unknown: map[metrics.Resource]string{metrics.Disk: "not measured"},
			}},
			Kills: []Kill{{ContainerID: "c0", Service: "shop_db", Image: "db:1", MemoryBytes: 1 << 29}},
			Keys:  "digest", Error: "roster error",
		},
		Inventory: &Inventory{
			Images:  []Image{{ID: "i1", Tags: []string{"web:1"}, Digests: []string{"web@sha256:01"}, SizeBytes: 1 << 27}},
			Volumes: []string{"shop_data"}, RemoteVolumes: []string{"shop_nfs"}, InventoryError: "inventory error",
		},
	},
	"order": &Order{Image: "web:2", Login: "pull login", Paths: []string{"/srv"}, Command: &Command{
		Stamp: v1Stamp, Keep: []byte{6}, Fetch: true, Survey: true,
		Stop: "t1", Restart: "t2", Remove: "t3", RemoveNetwork: "shop_old",
		Logs: &LogQuery{TaskID: "t4", After: v1Time, Tail: 10},
		Run: &Run{
			TaskID: "t5", Name: "shop_web.1", Login: "run login", Exclusive: true,
			Config: container.Config{Image: "web:2", Env: []string{"A=1"}, Labels: map[string]string{
				ClusterLabel: "cluster", TaskLabel: "t5", ServiceLabel: "shop_web", SlotLabel: "1",
			}},
			HostConfig: container.HostConfig{Binds: []string{"/srv:/srv"}, Resources: container.Resources{Memory: 1 << 28}},
			Networks: []Attachment{{
				Name: "shop_default", Endpoint: network.EndpointSettings{Aliases: []string{"web"}},
				Create: &client.NetworkCreateOptions{Driver: "bridge", Internal: true},
			}},
			Files: []File{{Path: "/run/secrets/a", Data: []byte{7}, UID: 8, GID: 9, Mode: 0o440}},
		},
	}},
	"answer": &Answer{Missing: []string{"/srv"}, Error: "error", Unreachable: "unreachable", Result: &Result{
		Later: true, Held: v1Stamp, State: []byte{10}, Lines: []logstream.Line{{At: v1Time, Text: "line"}}, More: true,
		Survey: &Survey{
			Description: swarm.NodeDescription{Hostname: "big", Resources: swarm.Resources{NanoCPUs: 4e9, MemoryBytes: 8 << 30}},
			Labels:      map[string]string{"zone": "a"}, Networks: []string{"shop_default"},
			Containers: map[string]ContainerState{"t1": {
				State: container.StateExited, Health: container.Unhealthy, ExitCode: 137, Restarts: 2,
				Age: time.Hour, Up: time.Minute, OutOfMemory: true, ImageVolume: true,
			}},
		},
	}},
}

var v1Metas = map[string]Meta{
	"meta-manager":     {Manager: true},
	"meta-plain":       {Plain: true},
	"meta-coordinator": {Manager: true, Plain: true, Warrant: strings.Repeat("w", 64)},
}

func TestCompatMessagesV1(t *testing.T) {
	for name, want := range v1Messages {
		got := reflect.New(reflect.TypeOf(want).Elem()).Interface().(Message)
		if err := Read(bytes.NewReader(compat.V1.Read(t, "wire/"+name)), got); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{})); diff != "" {
			t.Errorf("%s (-sent +read):\n%s", name, diff)
		}
	}
	for name, want := range v1Metas {
		if got, err := DecodeMeta(compat.V1.Read(t, "wire/"+name)); err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
}

func TestCompatLoadDocument(t *testing.T) {
	var lines []string
	for _, level := range compat.Levels {
		document := compat.Marshal(t, compat.Filled[ClusterLoad](level))
		lines = append(lines, compat.Fields(t, "/v1/load ("+string(level)+")", document)...)
	}
	compat.Check(t, "load", lines)
}
