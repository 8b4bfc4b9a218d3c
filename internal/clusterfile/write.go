package clusterfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/placement"
)

// Format is a syntax for a cluster file.
type Format string

// The formats.
const (
	YAML Format = "yaml"
	JSON Format = "json"
)

type document struct {
	Version  int            `json:"version"            yaml:"version"`
	Backend  string         `json:"backend,omitempty"  yaml:"backend,omitempty"`
	Strategy string         `json:"strategy,omitempty" yaml:"strategy,omitempty"`
	Nodes    []nodeEntry    `json:"nodes"              yaml:"nodes"`
	Services []serviceEntry `json:"services,omitempty" yaml:"services,omitempty"`
	Homes    []homeEntry    `json:"homes,omitempty"    yaml:"homes,omitempty"`
	Samples  []sampleEntry  `json:"samples,omitempty"  yaml:"samples,omitempty"`
	Traffic  []pairEntry    `json:"traffic,omitempty"  yaml:"traffic,omitempty"`
}

type pairEntry struct {
	Between [2]string `json:"between" yaml:"between,flow"`
	Rate    string    `json:"rate"    yaml:"rate"`
	Watched string    `json:"watched" yaml:"watched"`
}

type homeEntry struct {
	Service string   `json:"service"           yaml:"service"`
	Node    string   `json:"node"              yaml:"node"`
	Volumes []string `json:"volumes,omitempty" yaml:"volumes,omitempty,flow"`
}

type sampleEntry struct {
	Demand  amounts        `json:"demand"            yaml:"demand,flow"`
	Require map[string]int `json:"require,omitempty" yaml:"require,omitempty,flow"`
}

type nodeEntry struct {
	Name         string            `json:"name"                    yaml:"name"`
	ID           string            `json:"id,omitempty"            yaml:"id,omitempty"`
	Hostname     string            `json:"hostname,omitempty"      yaml:"hostname,omitempty"`
	Address      string            `json:"address,omitempty"       yaml:"address,omitempty"`
	Role         string            `json:"role"                    yaml:"role"`
	Availability string            `json:"availability"            yaml:"availability"`
	State        string            `json:"state"                   yaml:"state"`
	Platform     string            `json:"platform"                yaml:"platform"`
	Labels       map[string]string `json:"labels,omitempty"        yaml:"labels,omitempty"`
	EngineLabels map[string]string `json:"engine_labels,omitempty" yaml:"engine_labels,omitempty"`
	Plugins      *pluginLists      `json:"plugins,omitempty"       yaml:"plugins,omitempty"`
	Capacity     amounts           `json:"capacity"                yaml:"capacity,flow"`
	Reservable   amounts           `json:"reservable"              yaml:"reservable,flow"`
	Used         amounts           `json:"used"                    yaml:"used,flow"`
	Sustained    *amounts          `json:"sustained,omitempty"     yaml:"sustained,omitempty,flow"`
	Outside      *historyEntry     `json:"outside,omitempty"       yaml:"outside,omitempty"`
	Stale        bool              `json:"stale,omitempty"         yaml:"stale,omitempty"`
	Stalled      []string          `json:"stalled,omitempty"       yaml:"stalled,omitempty,flow"`
	Generic      map[string]int64  `json:"generic,omitempty"       yaml:"generic,omitempty,flow"`
	Images       []string          `json:"images,omitempty"        yaml:"images,omitempty"`
	Volumes      []string          `json:"volumes,omitempty"       yaml:"volumes,omitempty"`
	MissingPaths []string          `json:"missing_paths,omitempty" yaml:"missing_paths,omitempty"`

	RemoteVolumes  []string `json:"remote_volumes,omitempty"  yaml:"remote_volumes,omitempty"`
	PluginVolumes  []string `json:"plugin_volumes,omitempty"  yaml:"plugin_volumes,omitempty"`
	Networks       []string `json:"networks,omitempty"        yaml:"networks,omitempty,flow"`
	SpareNetworks  *int     `json:"spare_networks,omitempty"  yaml:"spare_networks,omitempty"`
	RemotePaths    []string `json:"remote_paths,omitempty"    yaml:"remote_paths,omitempty"`
	VolumesUnknown bool     `json:"volumes_unknown,omitempty" yaml:"volumes_unknown,omitempty"`
}

type serviceEntry struct {
	Name          string            `json:"name"                   yaml:"name"`
	Stack         string            `json:"stack,omitempty"        yaml:"stack,omitempty"`
	Image         string            `json:"image,omitempty"        yaml:"image,omitempty"`
	ImageSize     string            `json:"image_size,omitempty"   yaml:"image_size,omitempty"`
	Mode          string            `json:"mode"                   yaml:"mode"`
	Replicas      *int              `json:"replicas,omitempty"     yaml:"replicas,omitempty"`
	Finished      int               `json:"finished,omitempty"     yaml:"finished,omitempty"`
	Running       map[string]int    `json:"running,omitempty"      yaml:"running,omitempty,flow"`
	Starting      map[string]int    `json:"starting,omitempty"     yaml:"starting,omitempty,flow"`
	Slots         []string          `json:"slots,omitempty"        yaml:"slots,omitempty,flow"`
	Used          amounts           `json:"used,omitzero"          yaml:"used,omitempty,flow"`
	StartingUsed  amounts           `json:"starting_used,omitzero" yaml:"starting_used,omitempty,flow"`
	Reserved      amounts           `json:"reserved,omitzero"      yaml:"reserved,omitempty,flow"`
	Generic       map[string]int64  `json:"generic,omitempty"      yaml:"generic,omitempty,flow"`
	Limits        amounts           `json:"limits,omitzero"        yaml:"limits,omitempty,flow"`
	Constraints   []string          `json:"constraints,omitempty"  yaml:"constraints,omitempty"`
	Spread        []string          `json:"spread,omitempty"       yaml:"spread,omitempty"`
	MaxPerNode    int               `json:"max_per_node,omitempty" yaml:"max_per_node,omitempty"`
	Platforms     []string          `json:"platforms,omitempty"    yaml:"platforms,omitempty,flow"`
	HostPorts     []string          `json:"host_ports,omitempty"   yaml:"host_ports,omitempty,flow"`
	Plugins       *pluginLists      `json:"plugins,omitempty"      yaml:"plugins,omitempty"`
	Volumes       []string          `json:"volumes,omitempty"      yaml:"volumes,omitempty"`
	Binds         []string          `json:"binds,omitempty"        yaml:"binds,omitempty"`
	SlotVolumes   []string          `json:"slot_volumes,omitempty" yaml:"slot_volumes,omitempty"`
	DataPaths     []string          `json:"data_paths,omitempty"   yaml:"data_paths,omitempty"`
	Collides      bool              `json:"collides,omitempty"     yaml:"collides,omitempty"`
	LocalData     bool              `json:"local_data,omitempty"   yaml:"local_data,omitempty"`
	StartFirst    bool              `json:"start_first,omitempty"  yaml:"start_first,omitempty"`
	LocalNetworks []string          `json:"local_networks,omitempty" yaml:"local_networks,omitempty,flow"`
	OneShot       bool              `json:"one_shot,omitempty"     yaml:"one_shot,omitempty"`
	UsesSlot      bool              `json:"uses_slot,omitempty"    yaml:"uses_slot,omitempty"`
	Updating      bool              `json:"updating,omitempty"     yaml:"updating,omitempty"`
	Pending       bool              `json:"pending,omitempty"      yaml:"pending,omitempty"`
	History       *historyEntry     `json:"history,omitempty"      yaml:"history,omitempty"`
	Labels        map[string]string `json:"labels,omitempty"       yaml:"labels,omitempty"`

	PluginVolumes  []string `json:"plugin_volumes,omitempty"  yaml:"plugin_volumes,omitempty"`
	PooledNetworks []string `json:"pooled_networks,omitempty" yaml:"pooled_networks,omitempty,flow"`
}

type historyEntry struct {
	Mean      amounts     `json:"mean"               yaml:"mean,flow"`
	Deviation amounts     `json:"deviation"          yaml:"deviation,flow"`
	Peak      amounts     `json:"peak"               yaml:"peak,flow"`
	Borrowed  bool        `json:"borrowed,omitempty" yaml:"borrowed,omitempty"`
	Together  amounts     `json:"together,omitzero"  yaml:"together,omitempty,flow"`
	Hours     []hourEntry `json:"hours,omitempty"    yaml:"hours,omitempty,flow"`
}

type hourEntry struct {
	amounts  `yaml:",inline"`
	Replicas float64 `json:"replicas" yaml:"replicas"`
}

func describeHistory(h *placement.History) *historyEntry {
	if h == nil {
		return nil
	}
	// A missing peak would read back as one that follows from the other two.
	implied := h.Mean
	addUse(&implied, h.Deviation)
	entry := &historyEntry{
		Mean: describeAmounts(h.Mean, cpuAndMemory), Deviation: describeAmounts(h.Deviation, cpuAndMemory), Peak: describeAmounts(h.Peak, implied),
		Borrowed: h.Borrowed, Together: describeAmounts(h.Together, placement.Resources{}),
	}
	for hour := 0; h.Daily != nil && hour < len(h.Daily.Use); hour++ {
		entry.Hours = append(entry.Hours, hourEntry{describeAmounts(h.Daily.Use[hour], placement.Resources{}), h.Daily.Replicas[hour]})
	}
	return entry
}

type pluginLists struct {
	Log     []string `json:"log,omitempty"     yaml:"log,omitempty,flow"`
	Network []string `json:"network,omitempty" yaml:"network,omitempty,flow"`
	Volume  []string `json:"volume,omitempty"  yaml:"volume,omitempty,flow"`
}

type amounts struct {
	CPUs    number `json:"cpus,omitempty"    yaml:"cpus,omitempty"`
	Memory  string `json:"memory,omitempty"  yaml:"memory,omitempty"`
	Network string `json:"network,omitempty" yaml:"network,omitempty"`
	Disk    string `json:"disk,omitempty"    yaml:"disk,omitempty"`
	DiskIO  string `json:"disk_io,omitempty" yaml:"disk_io,omitempty"`
}

// number is exact decimal text that is written without quotes.
type number string

func (n number) MarshalJSON() ([]byte, error) { return []byte(n), nil }

func (n number) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(n)}, nil
}

// Write writes a snapshot so that [Parse] reads it back. All is kept exactly,
// except that a service's replicas are given their mean use.
func Write(w io.Writer, snapshot placement.Snapshot, format Format) error {
	if err := snapshot.Validate(); err != nil {
		return fmt.Errorf("write the cluster file: %w", err)
	}
	file := describe(snapshot)
	switch format {
	case JSON:
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(file)
	case YAML:
		return writeYAML(w, file)
	}
	return fmt.Errorf("unknown format %q; use %s or %s", format, YAML, JSON)
}

func describe(snapshot placement.Snapshot) document {
	file := document{Version: version, Strategy: string(snapshot.Strategy)}
	if snapshot.Plain {
		file.Backend = "engines"
	}
	for _, home := range snapshot.Homes {
		file.Homes = append(file.Homes, homeEntry(home))
	}
	for _, sample := range snapshot.Samples {
		file.Samples = append(file.Samples, sampleEntry{describeAmounts(sample.Demand, placement.Resources{}), sample.Require})
	}
	for _, t := range snapshot.Traffic {
		file.Traffic = append(file.Traffic, pairEntry{[2]string{t.A, t.B}, labels.FormatAmount(placement.Network, t.BitsPerSec), t.Watched.String()})
	}
	stale := map[string]bool{}
	for _, node := range snapshot.Nodes {
		stale[node.Name] = node.Stale
	}
	// inUse marks the resources for which a node's missing figure would not read back as zero.
	inUse := cpuAndMemory
	for _, service := range snapshot.Services {
		file.Services = append(file.Services, describeService(&service, stale))
		addUse(&inUse, assumedUse(&service))
		for _, replica := range service.Running {
			addUse(&inUse, replica.Used)
		}
	}
	for _, node := range snapshot.Nodes {
		file.Nodes = append(file.Nodes, describeNode(&node, inUse))
	}
	return file
}

var cpuAndMemory = placement.Resources{NanoCPUs: 1, MemoryBytes: 1}

func describeNode(node *placement.Node, inUse placement.Resources) nodeEntry {
	entry := nodeEntry{
		Name: node.Name, ID: node.ID, Hostname: node.Hostname, Address: node.Address,
		Role: node.Role(), Availability: node.Availability.String(), State: "ready", Platform: node.Platform.String(),
		Labels: node.Labels, EngineLabels: node.EngineLabels, Plugins: describePlugins(node.Plugins),
		Capacity:   describeAmounts(node.Capacity, cpuAndMemory),
		Reservable: describeAmounts(reserved(node.Reservable), cpuAndMemory),
		Used:       describeAmounts(node.Used, inUse),
		Stale:      node.Stale, Generic: node.Reservable.Generic, Images: node.Images, MissingPaths: node.MissingPaths,
		Volumes: node.Volumes, RemoteVolumes: node.RemoteVolumes, VolumesUnknown: node.VolumesUnknown, RemotePaths: node.RemotePaths,
		PluginVolumes: node.PluginVolumes, Networks: node.Networks, SpareNetworks: node.SpareNetworks,
	}
	if entry.Outside = describeHistory(node.Outside); node.Sustained != nil {
		entry.Sustained = new(describeAmounts(*node.Sustained, cpuAndMemory))
	}
	for _, r := range node.Stalled {
		entry.Stalled = append(entry.Stalled, resourceKeys[r])
	}
	if node.Down {
		entry.State = "down"
	}
	return entry
}

func describeService(service *placement.Service, stale map[string]bool) serviceEntry {
	var none placement.Resources
	entry := serviceEntry{
		Name: service.Name, Stack: service.Stack, Image: service.Image, Mode: service.Mode.String(), Finished: service.Finished,
		Running: map[string]int{}, Starting: map[string]int{},
		Reserved: describeAmounts(reserved(service.Reserved), none), Generic: service.Reserved.Generic,
		Limits:      describeAmounts(service.Limit, none),
		Constraints: service.Constraints, Spread: service.Spread, MaxPerNode: service.MaxPerNode,
		Plugins: describePlugins(service.Plugins), Volumes: service.Volumes, Labels: labels.Of(*service),
		Binds: service.Binds, LocalData: service.LocalData, StartFirst: service.StartFirst,
		SlotVolumes: service.SlotVolumes, DataPaths: service.DataPaths, Collides: service.Collides,
		PluginVolumes: service.PluginVolumes, PooledNetworks: service.PooledNetworks,
		LocalNetworks: service.LocalNetworks, OneShot: service.OneShot, UsesSlot: service.UsesSlot, Updating: service.Updating,
		Pending: service.Pending, History: describeHistory(service.History),
	}
	if !service.Mode.IsGlobal() {
		entry.Replicas = &service.Replicas
	}
	if service.ImageBytes > 0 {
		entry.ImageSize = labels.FormatAmount(placement.Disk, service.ImageBytes)
	}
	for _, platform := range service.Platforms {
		entry.Platforms = append(entry.Platforms, platform.String())
	}
	for _, port := range service.HostPorts {
		entry.HostPorts = append(entry.HostPorts, port.String())
	}

	var order []string
	var settled, starting []placement.Resources
	for _, replica := range service.Running {
		order = append(order, replica.Node)
		entry.Running[replica.Node]++
		// Both mean that its use is not to be relied on.
		if replica.Starting = replica.Starting || replica.Unmeasured; replica.Starting {
			entry.Starting[replica.Node]++
		}
		switch {
		case stale[replica.Node]: // the planner does not trust the figure
		case replica.Starting:
			starting = append(starting, replica.Used)
		default:
			settled = append(settled, replica.Used)
		}
	}
	if len(settled) > 0 {
		entry.Used = describeAmounts(mean(settled), assumedUse(service))
	}
	if len(starting) > 0 {
		entry.StartingUsed = describeAmounts(mean(starting), none)
	}
	if !slices.Equal(order, defaultOrder(entry.Running, entry.Starting)) {
		entry.Slots = order
	}
	return entry
}

func mean(uses []placement.Resources) placement.Resources {
	var sum placement.Resources
	for _, use := range uses {
		addUse(&sum, use)
	}
	for _, r := range placement.AllResources() {
		sum.Set(r, sum.Get(r)/int64(len(uses)))
	}
	return sum
}

func reserved(r placement.Reservation) placement.Resources {
	return placement.Resources{NanoCPUs: r.NanoCPUs, MemoryBytes: r.MemoryBytes}
}

// describeAmounts leaves out zeros, except for the resources that keepZero has some of.
func describeAmounts(a, keepZero placement.Resources) amounts {
	text := func(r placement.Resource) string {
		if a.Get(r) == 0 && keepZero.Get(r) == 0 {
			return ""
		}
		return labels.FormatAmount(r, a.Get(r))
	}
	return amounts{
		CPUs: number(text(placement.CPU)), Memory: text(placement.Memory), Network: text(placement.Network),
		Disk: text(placement.Disk), DiskIO: text(placement.DiskIO),
	}
}

// describePlugins leaves out the kinds that play no part in scheduling.
func describePlugins(plugins []placement.Plugin) *pluginLists {
	if plugins == nil {
		return nil
	}
	var lists pluginLists
	for _, plugin := range plugins {
		switch plugin.Kind {
		case placement.LogPlugin:
			lists.Log = append(lists.Log, plugin.Name)
		case placement.NetworkPlugin:
			lists.Network = append(lists.Network, plugin.Name)
		case placement.VolumePlugin:
			lists.Volume = append(lists.Volume, plugin.Name)
		}
	}
	return &lists
}

// writeYAML escapes the characters that reverse text on a screen, which the encoder takes to be printable.
func writeYAML(w io.Writer, file document) error {
	var root yaml.Node
	if err := root.Encode(file); err != nil {
		return err
	}
	quoteReversing(&root)
	var text, escaped strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(&root), encoder.Close()); err != nil {
		return err
	}
	for _, r := range text.String() {
		if reverses(r) {
			fmt.Fprintf(&escaped, `\u%04X`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	_, err := io.WriteString(w, escaped.String())
	return err
}

func quoteReversing(node *yaml.Node) {
	if strings.ContainsFunc(node.Value, reverses) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteReversing(child)
	}
}

func reverses(r rune) bool { return unicode.Is(unicode.Bidi_Control, r) }
