package clusterfile

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/swarmplace/swarmplace/internal/textfile"
	"github.com/swarmplace/swarmplace/placement"
)

const withDefaults = `
x-small: &small {cpus: "2", memory: 2G}
nodes:
  - name: big
    role: Manager
    labels: {version: 1.10, eu: no}
    capacity: {<<: *small, cpus: 8, network: 1Gbit}
    reservable: {cpus: 6}
    used: {memory: 1G}
  - {name: small, count: "2", capacity: *small}
services:
  - name: web
    running: {small-1: 1, big: 2}
    used: {network: 1Mbit}
    reserved: {cpus: 0.25, memory: 128M}
    labels: {swarmplace.demand.cpus: 0.5, owner: shop}
`

func TestDefaults(t *testing.T) {
	use := placement.Resources{NanoCPUs: 5e8, MemoryBytes: 128 << 20, NetworkBitsPerSec: 1e6}
	small := func(name string, used placement.Resources) placement.Node {
		return placement.Node{
			Name: name, Platform: defaultPlatform, Used: used,
			Capacity:   placement.Resources{NanoCPUs: 2e9, MemoryBytes: 2 << 30},
			Reservable: placement.Reservation{NanoCPUs: 2e9, MemoryBytes: 2 << 30},
		}
	}
	want := placement.Snapshot{
		Nodes: []placement.Node{
			{
				Name: "big", Manager: true, Platform: placement.Platform{OS: "linux", Architecture: "amd64"},
				Labels:     map[string]string{"version": "1.10", "eu": "no"},
				Capacity:   placement.Resources{NanoCPUs: 8e9, MemoryBytes: 2 << 30, NetworkBitsPerSec: 1e9},
				Reservable: placement.Reservation{NanoCPUs: 6e9, MemoryBytes: 2 << 30},
				Used:       placement.Resources{NanoCPUs: 1e9, MemoryBytes: 1 << 30, NetworkBitsPerSec: 2e6},
			},
			small("small-1", use), small("small-2", placement.Resources{}),
		},
		Services: []placement.Service{{
			Name: "web", Replicas: 3,
			Reserved: placement.Reservation{NanoCPUs: 25e7, MemoryBytes: 128 << 20},
			Demand:   placement.Sizes{placement.CPU: 5e8},
			Running:  []placement.Replica{{Node: "big", Used: use}, {Node: "big", Used: use}, {Node: "small-1", Used: use}},
		}},
	}
	got, err := parse("c.yml", []byte(withDefaults))
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestLastOfRepeatedMergesWins(t *testing.T) {
	got, err := parse("c.yml", []byte(`
x-a: &a {cpus: 2, memory: 2G}
x-b: &b {cpus: "8"}
nodes:
  - name: n
    labels:
    capacity: {<<: *a, <<: *b}
`))
	if want := (placement.Resources{NanoCPUs: 8e9, MemoryBytes: 2 << 30}); err != nil || got.Nodes[0].Capacity != want {
		t.Errorf("got %+v, %v; want %+v", got.Nodes, err, want)
	}
}

// everyField leaves no field of the model at its zero value everywhere.
func everyField() placement.Snapshot {
	use := placement.Resources{NanoCPUs: 123456789, NetworkBitsPerSec: 999, DiskBytes: 5, DiskIOBytesPerSec: 1 << 20}
	plugins := []placement.Plugin{
		{Kind: placement.LogPlugin, Name: "loki"}, {Kind: placement.NetworkPlugin, Name: "overlay"}, {Kind: placement.VolumePlugin, Name: "ebs:latest"},
	}
	return placement.Snapshot{
		Strategy: "hybrid", Plain: true,
		Homes:   []placement.Home{{Service: "db", Node: "old (no longer in the Swarm)", Volumes: []string{"data"}}},
		Samples: []placement.Sample{{Demand: use, Require: map[string]int{"speed": 3}}, {}},
		Traffic: []placement.Traffic{{A: "logs", B: "web", BitsPerSec: 1234, Watched: time.Minute}},
		Nodes: []placement.Node{
			{
				Name: "007", ID: "x1", Hostname: "a.example", Address: "10.0.0.1", Manager: true, Availability: placement.Drain,
				Platform: placement.Platform{OS: "linux", Architecture: "x86_64"},
				Labels:   map[string]string{"null": "null", "empty": "", "x-ray": "yes"}, EngineLabels: map[string]string{"disk": "ssd"},
				Plugins:    plugins,
				Capacity:   placement.Resources{NanoCPUs: 15e8, MemoryBytes: 1<<30 + 1, NetworkBitsPerSec: 1e9, DiskBytes: 1 << 40, DiskIOBytesPerSec: 1 << 28},
				Reservable: placement.Reservation{NanoCPUs: 4e9, MemoryBytes: 8 << 30, Generic: map[string]int64{"gpu": 2}},
				Used:       placement.Resources{NanoCPUs: 1, DiskBytes: 7},
				Images:     []string{"nginx:1.27"}, Volumes: []string{"data"}, RemoteVolumes: []string{"nfs"}, VolumesUnknown: true, MissingPaths: []string{"/srv"},
				PluginVolumes: []string{"nfs"}, Networks: []string{"back"}, SpareNetworks: new(0),
				RemotePaths: []string{"/mnt"}, Stalled: []placement.Resource{placement.CPU, placement.DiskIO},
				Sustained: &use, Outside: &placement.History{Mean: use, Together: use, Daily: &placement.Daily{Use: [24]placement.Resources{3: {NanoCPUs: 5, NetworkBitsPerSec: 7}}, Replicas: [24]float64{3: 2.5}}},
			},
			{Name: "b", Plugins: []placement.Plugin{}, Capacity: placement.Resources{NanoCPUs: 1e9, MemoryBytes: 1 << 30}},
			{Name: "silent", Down: true, Stale: true},
		},
		Services: []placement.Service{
			{
				Name: "web", Replicas: 6, Image: "nginx:1.27", ImageBytes: 70 << 20,
				Reserved: placement.Reservation{NanoCPUs: 1e8, MemoryBytes: 1 << 26, Generic: map[string]int64{"gpu": 1}},
				Limit:    placement.Resources{MemoryBytes: 1 << 28}, Demand: placement.Sizes{placement.Disk: 0, placement.Network: 1e6},
				Constraints: []string{"node.role != worker"}, Spread: []string{"node.labels.zone"}, MaxPerNode: 3,
				Platforms: []placement.Platform{{OS: "linux"}}, HostPorts: []placement.HostPort{{Port: 53, Protocol: "udp"}},
				Plugins: plugins, Volumes: []string{"data"}, Require: map[string]int{"speed": 2}, Strategy: "cmr",
				Stack: "shop", Binds: []string{"/srv"}, LocalData: true, Data: placement.DataShared, Movable: placement.NeverMove, StartFirst: true,
				SlotVolumes: []string{"v-{{.Task.Slot}}"}, DataPaths: []string{"/srv"}, Collides: true, NoWait: true,
				Pending: true, Priority: new(-5), MinReplicas: new(0), MaxReplicas: new(9), ScaleBy: placement.Sizes{placement.Network: 5e6},
				Traffic:       map[string]int64{"logs": 2e8, "idle": 0},
				Yielded:       &placement.Yielded{Replicas: 6, Of: 7, For: []string{"db"}},
				PluginVolumes: []string{"ebs"}, PooledNetworks: []string{"back"},
				LocalNetworks: []string{"back"}, Independent: true, OneShot: true, UsesSlot: true, Updating: true, History: &placement.History{Mean: use, Deviation: placement.Resources{MemoryBytes: 3}, Peak: use, Borrowed: true},
				With: []placement.Peer{{Service: "logs"}}, Apart: []placement.Peer{{Service: "idle", Soft: true}}, Prefer: []string{"node.role == worker"},
				Running: []placement.Replica{
					{Node: "b", Used: use}, {Node: "007", Used: use}, {Node: "b", Starting: true, Used: placement.Resources{MemoryBytes: 9}},
				},
			},
			{Name: "logs", Mode: placement.Global, Running: []placement.Replica{{Node: "b"}}},
			{Name: "idle", Mode: placement.ReplicatedJob, Replicas: 2, Finished: 2, AllLocal: true},
		},
	}
}

func written(t testing.TB, snapshot placement.Snapshot, format Format) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := Write(&out, snapshot, format); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestRoundTrip(t *testing.T) {
	for _, format := range []Format{YAML, JSON} {
		got, err := parse("c", written(t, everyField(), format))
		if diff := cmp.Diff(everyField(), got); diff != "" || err != nil {
			t.Errorf("%s: %v (-want +got):\n%s", format, err, diff)
		}
	}
}

// A field that is added to the model needs a key, or a saved snapshot would plan differently.
func TestTheRoundTripCoversTheModel(t *testing.T) {
	snapshot := everyField()
	for _, list := range []reflect.Value{reflect.ValueOf(snapshot.Nodes), reflect.ValueOf(snapshot.Services)} {
		for field := range list.Type().Elem().Fields() {
			covered := field.Name == "Change" // only a request has one
			for _, item := range list.Seq2() {
				covered = covered || !item.FieldByIndex(field.Index).IsZero()
			}
			if !covered {
				t.Errorf("%s.%s is not set in everyField; give it a key in the cluster file", list.Type().Elem(), field.Name)
			}
		}
	}
}

func TestUseIsWrittenAsTheMeanOfTrustedReplicas(t *testing.T) {
	snapshot := everyField()
	snapshot.Services = []placement.Service{{Name: "web", Running: []placement.Replica{
		{Node: "b", Used: placement.Resources{MemoryBytes: 100}},
		{Node: "b", Used: placement.Resources{MemoryBytes: 300}},
		{Node: "silent"},
		{Node: "b", Starting: true},
	}}}
	got, err := parse("c", written(t, snapshot, YAML))
	if err != nil {
		t.Fatal(err)
	}
	if memory := got.Services[0].Running[0].Used.MemoryBytes; memory != 200 {
		t.Errorf("a replica uses %d bytes, want 200", memory)
	}
}

const oneNode = "nodes:\n  - name: big\n    capacity: {cpus: 1, memory: 1G}\n"

var badFiles = map[string]string{
	"":                               "c.yml is empty",
	"- a":                            "c.yml:1: must be a mapping",
	"nodes: []":                      "c.yml:1: nodes: is empty",
	"version: 2\nracks: []":          "c.yml:1: version: version 2 is newer",
	"services: {web: {image: x}}":    "looks like a stack file",
	"nodes: [{name: a}]":             "c.yml:1: nodes[0].capacity: is required",
	"nodes: [&a {<<: *a}]":           "contains itself",
	oneNode + "---\n" + oneNode:      "c.yml:5: a second YAML document",
	oneNode + "    lables: {}":       "c.yml:4: nodes[0].lables: unknown key; did you mean labels?",
	oneNode + "    name: again":      "c.yml:4: nodes[0].name: is already given on line 2",
	oneNode + "    role: boss":       `"boss" is not known; use one of worker, manager`,
	oneNode + "    count: 1.000":     "c.yml:4: nodes[0].count: \"1.000\" is not a whole number",
	oneNode + "    count: 9999999":   "from 1 to 100000",
	oneNode + "    platform: arm":    "is not a platform",
	oneNode + "    images: nginx":    "c.yml:4: nodes[0].images: must be a list",
	oneNode + `    id: "a\tb"`:       "has a control character",
	oneNode + "    address: big":     "is not an IP address",
	oneNode + "    used: {cpus: -1}": "c.yml:4: nodes[0].used.cpus: \"-1\" is negative",

	oneNode + "    used: {cpus: 1,5}":                            "if a comma split a number",
	oneNode + "    used: {network: 100}":                         "has no unit",
	oneNode + "    count: 2\n    id: x":                          "cannot share an id",
	oneNode + "  - {name: big, capacity: {cpus: 1, memory: 1G}}": "c.yml:4: nodes[1].name: line 2 already has a node named big",
	"nodes: [{name: a, capacity: {cpus: 0, memory: 1G}}]":        "capacity.cpus: is zero",
	"nodes: [{name: a, capacity: {cpus: 1}}]":                    "capacity.memory: is required",

	oneNode + "services: [{name: a}, {name: a}]":                              "already has a service named a",
	oneNode + "services: [{name: a, running: {bog: 1}}]":                      "c.yml:4: services[0].running.bog: no node has this name; did you mean big?",
	oneNode + "    count: 2\nservices: [{name: a, running: {big: 1}}]":        "are named big-1, big-2",
	oneNode + "services: [{name: a, running: {big: 1}, starting: {big: 2}}]":  "is more than the 1 under running",
	oneNode + "services: [{name: a, running: {big: 1}, slots: [big, big]}]":   "slots: must name each node",
	oneNode + "services: [{name: a, constraints: [zone]}]":                    "c.yml:4: services[0].constraints[0]: ",
	oneNode + "services: [{name: a, labels: {swarmplace.demand.cpu: 1}}]":     "did you mean swarmplace.demand.cpus?",
	oneNode + "services: [{name: a, mode: global, replicas: 1}]":              "has no number of replicas",
	oneNode + "services: [{name: a, host_ports: [70000]}]":                    "is not a port",
	oneNode + "services: [{name: a, running: {big: 3}, used: {disk: 8000P}}]": "is over the limit",
}

func TestParseRefuses(t *testing.T) {
	for text, want := range badFiles {
		if _, err := parse("c.yml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestExpansionIsBounded(t *testing.T) {
	merges := "x-0: &a0 {name: a}\n"
	for i := range 30 {
		merges += fmt.Sprintf("x-%d: &a%[1]d {<<: [*a%d, *a%[2]d, *a%[2]d]}\n", i+1, i)
	}
	counts := oneNode + "    count: 100000\n    images: [" + strings.Repeat("a, ", 1000) + "]"
	for _, text := range []string{merges + "nodes: [*a30]", counts} {
		if _, err := parse("c.yml", []byte(text)); err == nil || !strings.Contains(err.Error(), "to more than 5000000 values") {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(withDefaults))
	f.Add(written(f, everyField(), YAML))
	f.Add(written(f, everyField(), JSON))
	for text := range badFiles {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		snapshot, err := parse("c.yml", data)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "c.yml") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		again, err := parse("written", written(t, snapshot, YAML))
		if err != nil || len(again.Nodes) != len(snapshot.Nodes) || len(again.Services) != len(snapshot.Services) {
			t.Errorf("what was written does not read back: %v", err)
		}
	})
}

func parse(name string, data []byte) (placement.Snapshot, error) {
	text, err := textfile.Decode(name, data)
	if err != nil {
		return placement.Snapshot{}, err
	}
	return parseText(name, text)
}

func TestTextThatReversesAScreenIsEscapedAndKept(t *testing.T) {
	const label = "rack\u202e1"
	snapshot := placement.Snapshot{Nodes: []placement.Node{{
		Name: "a", Capacity: placement.Resources{NanoCPUs: 1e9, MemoryBytes: 1 << 30}, Labels: map[string]string{label: label},
	}}}
	text := written(t, snapshot, YAML)
	read, err := parse("cluster.yml", text)
	if err != nil || strings.Contains(string(text), label) || read.Nodes[0].Labels[label] != label {
		t.Errorf("wrote %q, and read back %v, %v", text, read.Nodes, err)
	}
}
