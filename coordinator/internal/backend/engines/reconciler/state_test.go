package reconciler

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// bench is the wanted state over the hosts a, b and c, on which containers do at once what is wanted, unless their image is "bad".
type bench struct {
	*Status
	t *testing.T
	// most and fewest count the containers that have run at one time.
	most, fewest int
}

func newBench(t *testing.T) *bench {
	b := &bench{Status: &Status{State: newState(), Up: map[string]*wire.Survey{}}, t: t}
	for _, id := range []string{"a", "b", "c"} {
		b.State.Hosts[id] = &host{Description: swarm.NodeDescription{Hostname: id, Resources: swarm.Resources{NanoCPUs: 1e9, MemoryBytes: 1 << 30}}}
		b.Up[id] = &wire.Survey{}
	}
	return b
}

func (b *bench) deploy(image string, counts map[string]int, edit func(*swarm.ServiceSpec)) {
	b.t.Helper()
	replicas := uint64(0)
	for _, count := range counts {
		replicas += uint64(count)
	}
	spec := swarm.ServiceSpec{
		Annotations: swarm.Annotations{Name: "x"}, Mode: swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: &replicas}},
		TaskTemplate: swarm.TaskSpec{ContainerSpec: &swarm.ContainerSpec{Image: image}},
	}
	if edit != nil {
		edit(&spec)
	}
	if err := b.put(Put{Version: Version{Spec: spec, Revision: image}, Replaces: b.State.Services["x"].Layout(), Counts: counts}); err != nil {
		b.t.Fatal(err)
	}
	b.settle()
}

func (b *bench) settle() {
	s := b.State.Services["x"]
	b.most, b.fewest = 0, len(s.Slots)
	for range 30 {
		updater{b.Status, time.Now(), map[string]time.Time{}}.advance(s)
		b.State.dropUnused()
		up := 0
		for _, survey := range b.Up {
			survey.Containers = map[string]wire.ContainerState{}
		}
		for _, slot := range s.Slots {
			for _, t := range slot.Tasks() {
				c := wire.ContainerState{State: container.StateRunning, Up: time.Hour}
				switch {
				case t.Stopped:
					c.State = container.StateExited
				case t.Revision == "bad":
					c.Health = container.Unhealthy
				default:
					up++
				}
				if survey := b.Up[t.HostID]; survey != nil {
					survey.Containers[t.ID] = c
				}
			}
		}
		b.most, b.fewest = max(b.most, up), min(b.fewest, up)
	}
}

func (b *bench) want(want string) {
	b.t.Helper()
	s := b.State.Services["x"]
	var parts []string
	for _, slot := range s.Slots {
		parts = append(parts, fmt.Sprintf("%d:%s@%s", slot.Number, slot.Task.Revision, slot.Task.HostID))
	}
	if got := strings.TrimSpace(fmt.Sprintf("%s %d-%d %s", strings.Join(parts, " "), b.fewest, b.most, s.Rollout)); got != want {
		b.t.Errorf("got %q, want %q", got, want)
	}
}

func updating(config swarm.UpdateConfig) func(*swarm.ServiceSpec) {
	return func(spec *swarm.ServiceSpec) { spec.UpdateConfig = &config }
}

func TestUpdatesKeepTheirOrderAndTheirLastGoodVersion(t *testing.T) {
	b := newBench(t)
	ab := func() map[string]int { return map[string]int{"a": 1, "b": 1} }
	b.deploy("v1", ab(), nil)
	b.deploy("v2", ab(), nil)
	b.want("1:v2@a 2:v2@b 2-2")
	b.deploy("v3", ab(), updating(swarm.UpdateConfig{Order: swarm.UpdateOrderStartFirst, Parallelism: 1}))
	b.want("1:v3@a 2:v3@b 2-3")

	first := b.State.Services["x"].Slots[0].Task.ID
	b.deploy("bad", ab(), updating(swarm.UpdateConfig{FailureAction: swarm.UpdateFailureActionPause, Parallelism: 1}))
	b.want("1:v3@a 2:v3@b 1-2 paused")
	b.deploy("bad", map[string]int{"b": 1, "c": 1}, nil)
	b.want("1:v3@a 2:v3@b 1-2 rolled-back")
	if s := b.State.Services["x"]; s.Current.Revision != "v3" || s.Slots[0].Task.ID != first {
		t.Errorf("after two bad versions it is at %s, with the task %+v", s.Current.Revision, s.Slots[0].Task)
	}
}

func TestAMoveOutlivesItsSource(t *testing.T) {
	b := newBench(t)
	b.deploy("v1", map[string]int{"a": 1}, nil)
	s := b.State.Services["x"]
	s.Slots[0].HostID = "b"
	updater{b.Status, time.Now(), nil}.advance(s)
	delete(b.Up, "a")
	updater{b.Status, time.Now(), map[string]time.Time{}}.advance(s)
	if slot := s.Slots[0]; slot.Next != nil || slot.Task.HostID != "b" {
		t.Errorf("it waits for a host that is gone: %+v", slot)
	}
}

func TestAFailoverDoesNotRiskAnUnprovenVersion(t *testing.T) {
	b := newBench(t)
	b.deploy("v1", map[string]int{"a": 1}, nil)
	delete(b.Up, "a")
	b.deploy("bad", map[string]int{"b": 1}, nil)
	b.want("1:v1@b 0-1 rolled-back")
}

func TestScalingTouchesOnlyWhatItMust(t *testing.T) {
	b := newBench(t)
	b.deploy("v1", map[string]int{"a": 2, "b": 1}, nil)
	b.deploy("v1", map[string]int{"a": 1, "b": 1}, nil)
	b.want("1:v1@a 3:v1@b 2-2")
	b.deploy("v1", map[string]int{"a": 1, "b": 1, "c": 1}, nil)
	b.want("1:v1@a 2:v1@c 3:v1@b 3-3")
}

func TestOnlyStatelessReplicasLeaveALostHost(t *testing.T) {
	for want, edit := range map[string]func(*swarm.ServiceSpec){
		"1:v1@c 2:v1@b 2-2": nil,
		"1:v1@a 2:v1@b 2-2": func(spec *swarm.ServiceSpec) {
			spec.TaskTemplate.ContainerSpec.Mounts = []mount.Mount{{Type: mount.TypeBind, Source: "/srv", Target: "/srv"}}
		},
	} {
		b := newBench(t)
		b.deploy("v1", map[string]int{"a": 1, "b": 1}, edit)
		delete(b.Up, "a")
		inventory := b.Inventory()
		inventory.Services[0].Running = []placement.Replica{{Node: "b"}}
		unassigned := b.unassigned(func(id string) bool { return id == "a" })
		if _, err := b.reassign(t.Context(), unassigned, placement.Snapshot{Nodes: inventory.Nodes, Services: inventory.Services, Plain: true}); err != nil {
			t.Fatal(err)
		}
		b.settle()
		b.want(want)
	}
}

func TestTheSealedStateOpensWithItsKeyAlone(t *testing.T) {
	sealerOf := func(seed byte) sealer {
		s, err := newSealer(keys.Operator{ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))})
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	wanted := newState()
	wanted.Blobs["d"] = []byte("sesame")
	sealed, err := sealerOf(1).seal(wanted)
	if err != nil {
		t.Fatal(err)
	}
	if opened, err := sealerOf(1).open(sealed); err != nil || string(opened.Blobs["d"]) != "sesame" {
		t.Errorf("got %+v, %v", opened, err)
	}
	if _, err := sealerOf(2).open(sealed); err == nil {
		t.Error("another key opened it")
	}
	if _, err := sealerOf(1).open(sealerOf(1)[0].Seal([]byte{2}, nil, nil, []byte{2})); !errors.Is(err, errNewerState) {
		t.Errorf("a newer format gave %v", err)
	}
}

// FuzzEdit takes what the API may be sent. Whatever is accepted is stored, and so must never crash a coordinator.
func FuzzEdit(f *testing.F) {
	const spec = `"spec":{"Name":"y","Mode":{"Replicated":{"Replicas":1}},"TaskTemplate":{"ContainerSpec":{"Image":"i"}}}`
	for _, seed := range []string{
		`{"put":[{"version":{` + spec + `},"counts":{"a":1}}]}`, `{"put":[{"version":{` + spec + `},"counts":{"nowhere":-1}}]}`,
		`{"put":[{"version":{` + spec + `},"counts":{"a":99999999999}}]}`, `{"put":[{"version":{"spec":{"TaskTemplate":{"ContainerSpec":{}}}},"counts":{"a":1}}]}`,
		`{"move":{"service":"x","slot":1,"from":"a","to":"b"}}`, `{"homes":{"x":{"host_id":"nowhere"}},"adopt":true}`, `{"drained":{"a":true},"remove":["z"],"stack":"s"}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		b := newBench(t)
		b.deploy("v1", map[string]int{"a": 1}, nil)
		var e Edit
		if json.Unmarshal([]byte(text), &e) != nil || b.apply(&e) != nil {
			return
		}
		for _, s := range b.State.Services {
			updater{b.Status, time.Now(), map[string]time.Time{}}.advance(s)
		}
		b.State.dropUnused()
		if inventory := b.Inventory(); len(inventory.Services) != len(b.State.Services) {
			t.Errorf("%d services became %d", len(b.State.Services), len(inventory.Services))
		}
	})
}
