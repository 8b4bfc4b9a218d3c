// Package clusterfile reads and writes cluster files, which describe nodes and
// what runs on them so that a plan can be made without an engine.
package clusterfile

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/textfile"
	"github.com/swarmplace/swarmplace/placement"
)

// version is the newest format that is read, and the one that is written.
const version = 1

// These bound the memory that a small file can claim through counts and
// aliases. All are far above any real Swarm.
const (
	maxNodes    = 100_000
	maxReplicas = 1_000_000
	maxValues   = 5_000_000
)

// resourceKeys spells the resources, in the order of [placement.AllResources].
var resourceKeys = []string{"cpus", "memory", "network", "disk", "disk_io"}

// pluginKinds maps the keys under plugins to what they list.
var pluginKinds = map[string]placement.PluginKind{
	"log": placement.LogPlugin, "network": placement.NetworkPlugin, "volume": placement.VolumePlugin,
}

var defaultPlatform = placement.Platform{OS: "linux", Architecture: "amd64"}

// Read reads the cluster file at path, or standard input if path is "-".
func Read(path string) (placement.Snapshot, error) {
	text, err := textfile.Read(path, os.Stdin)
	if err != nil {
		return placement.Snapshot{}, err
	}
	return parseText(textfile.Name(path), text)
}

func parseText(name string, text []byte) (placement.Snapshot, error) {
	documents, err := textfile.YAMLDocuments(name, text, maxValues)
	if err != nil {
		return placement.Snapshot{}, err
	}
	if len(documents) > 1 {
		return placement.Snapshot{}, fmt.Errorf("%s:%d: a second YAML document starts here; a cluster file has one", name, documents[1].Line)
	}
	file := &reader{name: name}
	snapshot := readCluster(value{file: file, node: documents[0], line: documents[0].Line})
	if file.err != nil {
		return placement.Snapshot{}, file.err
	}
	if err := snapshot.Validate(); err != nil {
		return placement.Snapshot{}, fmt.Errorf("%s: %w", name, err)
	}
	return snapshot, nil
}

func (v value) amount(r placement.Resource) int64 {
	text := v.text()
	if !v.isSet() {
		return 0
	}
	amount, err := labels.ParseAmount(r, text)
	if err != nil {
		v.failf("%w", err)
	}
	return amount
}

// sizes returns the amounts that a record gives.
func (r record) sizes() placement.Sizes {
	sizes := placement.Sizes{}
	for _, resource := range placement.AllResources() {
		if field := r.get(resourceKeys[resource]); field.isSet() {
			sizes[resource] = field.amount(resource)
		}
	}
	return sizes
}

func resources(sizes placement.Sizes) placement.Resources {
	return overridden(placement.Resources{}, sizes)
}

// overridden replaces those of amounts that sizes gives.
func overridden(amounts placement.Resources, sizes placement.Sizes) placement.Resources {
	for r, amount := range sizes {
		amounts.Set(r, amount)
	}
	return amounts
}

func (v value) history() *placement.History {
	if !v.isSet() {
		return nil
	}
	fields := v.record("mean", "deviation", "peak", "borrowed", "together", "hours")
	amounts := func(v value) placement.Resources { return resources(v.record(resourceKeys...).sizes()) }
	h := &placement.History{Mean: amounts(fields.get("mean").required()), Deviation: amounts(fields.get("deviation")), Borrowed: fields.get("borrowed").boolean()}
	h.Together, h.Daily = amounts(fields.get("together")), fields.get("hours").daily()
	for _, r := range placement.AllResources() {
		h.Peak.Set(r, h.Mean.Get(r)+2*h.Deviation.Get(r))
	}
	h.Peak = overridden(h.Peak, fields.get("peak").record(resourceKeys...).sizes())
	return h
}

func (v value) daily() *placement.Daily {
	if !v.isSet() {
		return nil
	}
	var daily placement.Daily
	hours := v.items()
	if len(hours) != len(daily.Use) {
		v.failf("has %d entries; give 24, from midnight in UTC", len(hours))
		return nil
	}
	for h, hour := range hours {
		fields := hour.record("cpus", "memory", "network", "replicas")
		daily.Use[h], daily.Replicas[h] = resources(fields.sizes()), 1
		if replicas := fields.get("replicas"); replicas.isSet() {
			var err error
			if daily.Replicas[h], err = strconv.ParseFloat(replicas.word(), 64); err != nil {
				replicas.failf("%q is not a number", replicas.word())
			}
		}
	}
	return &daily
}

func (v value) traffic() placement.Traffic {
	fields := v.record("between", "rate", "watched")
	t := placement.Traffic{BitsPerSec: fields.get("rate").required().amount(placement.Network), Watched: 24 * time.Hour}
	if names := fields.get("between").required().words(); len(names) == 2 && names[0] != names[1] {
		t.A, t.B = names[0], names[1]
	} else {
		fields.get("between").failf("give the names of two different services, such as [shop_web, shop_db]")
	}
	if watched := fields.get("watched"); watched.isSet() {
		var err error
		if t.Watched, err = time.ParseDuration(watched.word()); err != nil || t.Watched < 0 {
			watched.failf("%q is not a length of time; give one such as 2h", watched.word())
		}
	}
	return t
}

func reservation(amounts placement.Resources, generic value) placement.Reservation {
	reserved := placement.Reservation{NanoCPUs: amounts.NanoCPUs, MemoryBytes: amounts.MemoryBytes}
	for _, entry := range generic.entries() {
		if reserved.Generic == nil {
			reserved.Generic = map[string]int64{}
		}
		reserved.Generic[entry.key] = int64(entry.required().count(0, math.MaxInt))
	}
	return reserved
}

func (v value) address() string {
	text := v.word()
	if _, err := netip.ParseAddr(text); err != nil && text != "" {
		v.failf("%q is not an IP address; write one such as 10.0.0.5", text)
	}
	return text
}

func (v value) platform() placement.Platform {
	text := v.word()
	if !v.isSet() {
		return defaultPlatform
	}
	system, architecture, ok := strings.Cut(text, "/")
	if !ok || strings.Contains(architecture, "/") {
		v.failf("%q is not a platform; write OS/ARCHITECTURE, such as linux/x86_64, with no variant", text)
	}
	return placement.Platform{OS: system, Architecture: architecture}
}

func (v value) hostPort() placement.HostPort {
	text := v.required().word()
	digits, protocol, hasProtocol := strings.Cut(strings.ToLower(text), "/")
	if !hasProtocol {
		protocol = "tcp"
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 || !slices.Contains([]string{"tcp", "udp", "sctp"}, protocol) {
		v.failf("%q is not a port; write one such as 80 or 53/udp", text)
	}
	return placement.HostPort{Port: uint16(port), Protocol: protocol}
}

// plugins returns nil only if the key is absent, since for a node that means unknown.
func (v value) plugins() []placement.Plugin {
	if !v.isSet() {
		return nil
	}
	keys := slices.Sorted(maps.Keys(pluginKinds))
	fields := v.record(keys...)
	plugins := []placement.Plugin{}
	for _, key := range keys {
		for _, name := range fields.get(key).words() {
			plugins = append(plugins, placement.Plugin{Kind: pluginKinds[key], Name: name})
		}
	}
	return plugins
}
