package labels

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/placement"
)

func TestApplyAndOfAreInverses(t *testing.T) {
	labels := map[string]string{
		"swarmplace.demand.cpus":    "0.5",
		"swarmplace.demand.memory":  "512M",
		"swarmplace.demand.network": "100Mbit",
		"swarmplace.demand.disk":    "0",
		"swarmplace.demand.disk-io": "20M",
	}
	var service placement.Service
	if err := Apply(&service, labels); err != nil {
		t.Fatal(err)
	}
	want := placement.Sizes{
		placement.CPU: 5e8, placement.Memory: 512 << 20, placement.Network: 1e8, placement.Disk: 0, placement.DiskIO: 20 << 20,
	}
	if !maps.Equal(service.Demand, want) {
		t.Errorf("demand = %v, want %v", service.Demand, want)
	}
	if got := Of(service); !maps.Equal(got, labels) {
		t.Errorf("Of = %v, want %v", got, labels)
	}
}

func TestABadLabelDoesNotStopTheGoodOnes(t *testing.T) {
	for key, want := range map[string]string{
		"swarmplace.demand.cpu":          "did you mean swarmplace.demand.cpus?",
		"swarmplace.demand.disk_io":      "did you mean swarmplace.demand.disk-io?",
		"Swarmplace.demand.cpus":         "did you mean swarmplace.demand.cpus?",
		"swarmplace.memory":              "did you mean swarmplace.demand.memory?",
		"swarmplace.moveable":            "did you mean swarmplace.movable?",
		"swarmplace.requires.speed":      "did you mean swarmplace.require.speed?",
		"swarmplace.colour":              "use one of swarmplace.demand.cpus",
		"swarmplace.demand.cpus":         `"lots" is not an amount`,
		"swarmplace.require.reliability": "is not a level",
		"swarmplace.priority":            "is not a whole number",
		"swarmplace.replicas.min":        "is not a whole number from 0",
		"swarmplace.replica.min":         "did you mean swarmplace.replicas.min?",
		"swarmplace.yielded":             "is damaged",
	} {
		var service placement.Service
		err := Apply(&service, map[string]string{key: "lots", "swarmplace.demand.memory": "1G", "traefik.enable": "true"})
		if bad, ok := errors.AsType[*Error](err); !ok || bad.Key != key || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", key, err, want)
		}
		if !maps.Equal(service.Demand, placement.Sizes{placement.Memory: 1 << 30}) {
			t.Errorf("%s: demand = %v, want the memory alone", key, service.Demand)
		}
	}
}

func TestTheRecordOfAYield(t *testing.T) {
	for stored, want := range map[string]string{
		`{"version":1,"replicas":3,"of":5,"for":["shop_api"]}`: "owed 2",
		`{"version":1,"replicas":4,"of":5}`:                    "owed 0", // someone has scaled it since
		`{"version":1,"replicas":3,"of":2}`:                    "is damaged",
		`{"version":2,"replicas":"three"}`:                     "upgrade swarmplace",
	} {
		service := placement.Service{Replicas: 3}
		err := Apply(&service, map[string]string{Yielded: stored})
		if got := fmt.Sprint(err, " owed ", service.Owed()); !strings.Contains(got, want) || err == nil && Of(service)[Yielded] != stored {
			t.Errorf("%s: got %q, want %q", stored, got, want)
		}
	}
}

func FuzzApply(f *testing.F) {
	for _, seed := range [][2]string{
		{"demand.cpus", "0.5"}, {"demand.memory", "-1"}, {"demand.network", "NaN"}, {"demand.disk", "9e99T"}, {"require.speed", "3"},
		{"with", "a,~b"}, {"traffic", "a=1Mbit, b = 0"}, {"prefer", "node.role == worker,"}, {"movable", "no"}, {"data", "shared"}, {"strategy", "cmr"}, {"", ""},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		var first, second placement.Service
		if err := Apply(&first, map[string]string{Prefix + key: value}); err != nil {
			if _, isNamed := errors.AsType[*Error](err); !isNamed {
				t.Errorf("the error does not name the label: %v", err)
			}
			return
		}
		if err := Apply(&second, Of(first)); err != nil || !maps.Equal(Of(first), Of(second)) {
			t.Errorf("%v came back as %v, %v", Of(first), Of(second), err)
		}
	})
}

func TestALabelCannotSmuggleInAConstraint(t *testing.T) {
	if err := Apply(&placement.Service{}, map[string]string{Prefix + "require.a != b": "1"}); err == nil {
		t.Error("an attribute's name becomes part of a constraint, and this one was taken")
	}
}
