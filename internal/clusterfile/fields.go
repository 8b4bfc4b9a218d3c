package clusterfile

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/placement"
)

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
	fields := v.record("mean", "deviation", "peak", "borrowed")
	amounts := func(v value) placement.Resources { return resources(v.record(resourceKeys...).sizes()) }
	h := &placement.History{Mean: amounts(fields.get("mean").required()), Deviation: amounts(fields.get("deviation")), Borrowed: fields.get("borrowed").boolean()}
	for _, r := range placement.AllResources() {
		h.Peak.Set(r, h.Mean.Get(r)+2*h.Deviation.Get(r))
	}
	h.Peak = overridden(h.Peak, fields.get("peak").record(resourceKeys...).sizes())
	return h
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
