package clusterfile

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/cli/cli/compose/convert"
	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/suggest"
	"github.com/swarmplace/swarmplace/placement"
)

// cluster is a snapshot in the making.
type cluster struct {
	placement.Snapshot
	nodeIndex map[string]int
	// nodeLines and givenUse run parallel to Nodes.
	nodeLines    []int
	givenUse     []placement.Sizes
	serviceLines map[string]int
	replicas     int
	// labelsStacks says that some service has Docker's label for its stack.
	labelsStacks bool
}

func readCluster(root value) placement.Snapshot {
	top := record{root, root.entries()}
	if services := top.get("services"); !top.get("nodes").isSet() && services.isSet() && services.node.Kind == yaml.MappingNode {
		root.failf("this looks like a stack file; a cluster file has a list of nodes")
	}
	// The version comes first, because a newer file is likely to have unknown keys.
	if given := top.get("version"); given.count(1, math.MaxInt) > version {
		given.failf("version %s is newer than this swarmplace reads (%d); upgrade swarmplace", given.word(), version)
	}
	top.allow("version", "backend", "strategy", "nodes", "services", "homes", "samples", "traffic")

	c := cluster{nodeIndex: map[string]int{}, serviceLines: map[string]int{}}
	c.Plain = top.get("backend").choice("swarm", "engines") == 1
	for _, node := range top.get("nodes").required().items() {
		c.readNode(node)
	}
	if len(c.Nodes) == 0 {
		top.get("nodes").failf("is empty; list at least one node")
	}
	for _, service := range top.get("services").items() {
		c.readService(service)
	}
	// A snapshot has a version, and gives every service's stack.
	if c.labelsStacks || !top.get("version").isSet() {
		c.guessStacks()
	}
	if strategy := top.get("strategy"); strategy.isSet() {
		var err error
		if c.Strategy, err = labels.ParseStrategy(strategy.word()); err != nil {
			strategy.failf("%w", err)
		}
	}
	for _, item := range top.get("homes").items() {
		fields := item.record("service", "node", "volumes")
		c.Homes = append(c.Homes, placement.Home{
			Service: fields.get("service").required().word(), Node: fields.get("node").required().text(), Volumes: fields.get("volumes").words(),
		})
	}
	for _, sample := range top.get("samples").items() {
		c.Samples = append(c.Samples, readSample(sample))
	}
	for _, pair := range top.get("traffic").items() {
		c.Traffic = append(c.Traffic, pair.traffic())
	}
	for i, given := range c.givenUse {
		c.Nodes[i].Used = overridden(c.Nodes[i].Used, given)
	}
	return c.Snapshot
}

// guessStacks goes by their names for the services without a stack, if others have one.
func (c *cluster) guessStacks() {
	stacks := map[string]bool{}
	for _, service := range c.Services {
		stacks[service.Stack] = true
	}
	if delete(stacks, ""); len(stacks) == 0 {
		return
	}
	for i := range c.Services {
		service := &c.Services[i]
		// The longest stack that the name starts with, or else its first word.
		for stack := service.Name; service.Stack == "" && strings.Contains(stack, "_"); {
			if stack = stack[:strings.LastIndex(stack, "_")]; stacks[stack] || !strings.Contains(stack, "_") {
				service.Stack = stack
			}
		}
	}
}

func readSample(v value) placement.Sample {
	fields := v.record("demand", "require")
	sample := placement.Sample{Demand: resources(fields.get("demand").record(resourceKeys...).sizes())}
	for _, entry := range fields.get("require").entries() {
		if sample.Require == nil {
			sample.Require = map[string]int{}
		}
		sample.Require[entry.key] = entry.required().count(0, math.MaxInt32)
	}
	return sample
}

func (c *cluster) readNode(v value) {
	valuesBefore := v.file.values
	fields := v.record("name", "count", "id", "hostname", "address", "role", "availability", "state", "platform", "labels",
		"engine_labels", "plugins", "capacity", "reservable", "used", "sustained", "outside", "stale", "stalled", "generic", "images", "volumes",
		"remote_volumes", "volumes_unknown", "missing_paths", "remote_paths", "plugin_volumes", "networks", "spare_networks")
	node := placement.Node{
		Name:         fields.get("name").required().word(),
		ID:           fields.get("id").word(),
		Hostname:     fields.get("hostname").word(),
		Address:      fields.get("address").address(),
		Manager:      fields.get("role").choice("worker", "manager") == 1,
		Availability: placement.Availability(fields.get("availability").choice("active", "pause", "drain")),
		Down:         fields.get("state").choice("ready", "down") == 1,
		Platform:     fields.get("platform").platform(),
		Labels:       fields.get("labels").textMap(),
		EngineLabels: fields.get("engine_labels").textMap(),
		Plugins:      fields.get("plugins").plugins(),
		Stale:        fields.get("stale").boolean(),
		Images:       fields.get("images").words(),
		Volumes:      fields.get("volumes").words(),
		MissingPaths: fields.get("missing_paths").words(),
		RemotePaths:  fields.get("remote_paths").words(),
	}
	node.RemoteVolumes, node.VolumesUnknown = fields.get("remote_volumes").words(), fields.get("volumes_unknown").boolean()
	node.PluginVolumes, node.Networks = fields.get("plugin_volumes").words(), fields.get("networks").words()
	if spare := fields.get("spare_networks"); spare.isSet() {
		node.SpareNetworks = new(spare.count(0, math.MaxInt32))
	}
	readCapacity(&node, fields)
	if sustained := fields.get("sustained"); sustained.isSet() {
		node.Sustained = new(resources(sustained.record(resourceKeys...).sizes()))
	}
	for _, item := range fields.get("stalled").items() {
		node.Stalled = append(node.Stalled, placement.Resource(item.required().choice(resourceKeys...)))
	}
	node.Outside = fields.get("outside").history()
	used := fields.get("used").record(resourceKeys...).sizes()
	if err := (placement.Snapshot{Nodes: []placement.Node{node}}).Validate(); err != nil {
		v.failf("%w", err)
	}

	count := fields.get("count").count(1, maxNodes)
	if count == 0 {
		c.addNode(fields.get("name"), node, used)
		return
	}
	if node.ID+node.Hostname+node.Address != "" {
		fields.get("count").failf("nodes cannot share an id, a hostname or an address; remove those, or list the nodes one by one")
	}
	fields.get("count").spend(min(v.file.values-valuesBefore, maxValues/count+1) * count)
	for i := 1; i <= count && v.file.err == nil; i++ {
		copied := cloneNode(node)
		copied.Name += "-" + strconv.Itoa(i)
		c.addNode(fields.get("name"), copied, used)
	}
}

func readCapacity(node *placement.Node, fields record) {
	capacity := fields.get("capacity").required().record(resourceKeys...)
	node.Capacity = resources(capacity.sizes())
	for _, r := range []placement.Resource{placement.CPU, placement.Memory} {
		// Zero would mean unlimited. Only a node that has never reported has no size.
		if given := capacity.get(resourceKeys[r]).required(); node.Capacity.Get(r) == 0 && !node.Down && !node.Stale {
			given.failf("is zero; give the node's real size, or set availability: drain to keep it empty")
		}
	}
	reservable := overridden(node.Capacity, fields.get("reservable").record("cpus", "memory").sizes())
	node.Reservable = reservation(reservable, fields.get("generic"))
}

func cloneNode(node placement.Node) placement.Node {
	node.Labels, node.EngineLabels = maps.Clone(node.Labels), maps.Clone(node.EngineLabels)
	node.Reservable.Generic = maps.Clone(node.Reservable.Generic)
	node.Plugins, node.Images, node.Volumes = slices.Clone(node.Plugins), slices.Clone(node.Images), slices.Clone(node.Volumes)
	return node
}

func (c *cluster) addNode(name value, node placement.Node, used placement.Sizes) {
	if other, taken := c.nodeIndex[node.Name]; taken {
		name.failf("line %d already has a node named %s; rename one", c.nodeLines[other], node.Name)
	}
	if len(c.Nodes) == maxNodes {
		name.failf("there are more than %d nodes; describe a smaller cluster", maxNodes)
	}
	c.nodeIndex[node.Name] = len(c.Nodes)
	c.Nodes, c.nodeLines, c.givenUse = append(c.Nodes, node), append(c.nodeLines, name.line), append(c.givenUse, used)
}

func (c *cluster) readService(v value) {
	fields := v.record("name", "stack", "image", "image_size", "mode", "replicas", "finished", "running", "starting", "slots",
		"used", "starting_used", "reserved", "generic", "limits", "constraints", "spread", "max_per_node", "platforms",
		"host_ports", "plugins", "volumes", "slot_volumes", "binds", "data_paths", "local_data", "collides",
		"start_first", "one_shot", "uses_slot", "updating", "pending", "history", "local_networks", "pooled_networks", "plugin_volumes", "labels")
	service := placement.Service{
		Name:          fields.get("name").required().word(),
		Stack:         fields.get("stack").word(),
		Image:         fields.get("image").word(),
		ImageBytes:    fields.get("image_size").amount(placement.Disk),
		Mode:          placement.Mode(fields.get("mode").choice("replicated", "global", "replicated-job", "global-job")),
		Replicas:      fields.get("replicas").count(0, maxReplicas),
		Finished:      fields.get("finished").count(0, maxReplicas),
		Reserved:      reservation(resources(fields.get("reserved").record("cpus", "memory").sizes()), fields.get("generic")),
		Limit:         resources(fields.get("limits").record(resourceKeys...).sizes()),
		Spread:        fields.get("spread").words(),
		MaxPerNode:    fields.get("max_per_node").count(0, math.MaxInt),
		Plugins:       fields.get("plugins").plugins(),
		Volumes:       fields.get("volumes").words(),
		Binds:         fields.get("binds").words(),
		SlotVolumes:   fields.get("slot_volumes").words(),
		DataPaths:     fields.get("data_paths").words(),
		Collides:      fields.get("collides").boolean(),
		LocalData:     fields.get("local_data").boolean(),
		StartFirst:    fields.get("start_first").boolean(),
		LocalNetworks: fields.get("local_networks").words(),
		OneShot:       fields.get("one_shot").boolean(),
		UsesSlot:      fields.get("uses_slot").boolean(),
		Pending:       fields.get("pending").boolean(),
		Updating:      fields.get("updating").boolean(),
		History:       fields.get("history").history(),
	}
	service.PluginVolumes, service.PooledNetworks = fields.get("plugin_volumes").words(), fields.get("pooled_networks").words()
	if line, taken := c.serviceLines[service.Name]; taken {
		fields.get("name").failf("line %d already has a service named %s; rename one", line, service.Name)
	}
	c.serviceLines[service.Name] = fields.get("name").line
	for _, item := range fields.get("constraints").items() {
		service.Constraints = append(service.Constraints, item.required().text())
		if err := (&placement.Service{Name: service.Name, Constraints: []string{item.text()}}).Validate(); err != nil {
			item.failf("%w", err)
		}
	}
	for _, item := range fields.get("platforms").items() {
		service.Platforms = append(service.Platforms, item.required().platform())
	}
	for _, item := range fields.get("host_ports").items() {
		service.HostPorts = append(service.HostPorts, item.hostPort())
	}
	for _, label := range fields.get("labels").entries() {
		if label.key == convert.LabelNamespace && service.Stack == "" {
			service.Stack, c.labelsStacks = label.text(), true
		}
		if err := labels.Apply(&service, map[string]string{label.key: label.text()}); err != nil {
			label.failf("%w", err)
		}
	}
	if err := service.Validate(); err != nil {
		v.failf("%w", err)
	}

	service.Running = c.readReplicas(&service, fields)
	switch replicas := fields.get("replicas"); {
	case service.Mode.IsGlobal() && replicas.isSet():
		replicas.failf("a %s service has no number of replicas; remove it", service.Mode)
	case !service.Mode.IsGlobal() && !replicas.isSet():
		service.Replicas = len(service.Running) + service.Finished
	}
	c.Services = append(c.Services, service)
}

// readReplicas also adds what the replicas use to their nodes.
func (c *cluster) readReplicas(service *placement.Service, fields record) []placement.Replica {
	running, starting := c.countsByNode(fields.get("running")), c.countsByNode(fields.get("starting"))
	for _, entry := range fields.get("starting").entries() {
		if starting[entry.key] > running[entry.key] {
			entry.failf("is more than the %d under running, which counts starting replicas too", running[entry.key])
		}
	}
	for _, count := range running {
		if c.replicas += count; c.replicas > maxReplicas {
			fields.get("running").failf("there are more than %d replicas; describe a smaller cluster", maxReplicas)
			break
		}
	}
	settledUse := overridden(assumedUse(service), fields.get("used").record(resourceKeys...).sizes())
	startingUse := resources(fields.get("starting_used").record(resourceKeys...).sizes())
	if fields.file.err != nil {
		return nil
	}

	order := defaultOrder(running, starting)
	if slots := fields.get("slots"); slots.isSet() {
		given := slots.words()
		if !slices.Equal(slices.Sorted(slices.Values(given)), slices.Sorted(slices.Values(order))) {
			slots.failf("must name each node as many times as running counts it; correct the list, or remove it")
			return nil
		}
		order = given
	}
	var replicas []placement.Replica
	for _, name := range order {
		replica := placement.Replica{Node: name, Used: settledUse}
		if running[name]--; running[name] < starting[name] {
			replica.Used, replica.Starting = startingUse, true
		}
		replicas = append(replicas, replica)
		addUse(&c.Nodes[c.nodeIndex[name]].Used, replica.Used)
	}
	return replicas
}

// assumedUse is what a replica counts as using where the file gives no figure.
func assumedUse(service *placement.Service) placement.Resources {
	return overridden(reserved(service.Reserved), service.Demand)
}

// addUse saturates, so that an absurd sum is refused as too large rather than as negative.
func addUse(sum *placement.Resources, use placement.Resources) {
	for _, r := range placement.AllResources() {
		sum.Set(r, sum.Get(r)+min(use.Get(r), math.MaxInt64-sum.Get(r)))
	}
}

// defaultOrder lists each replica's node, by name, with the starting replicas last.
func defaultOrder(running, starting map[string]int) []string {
	var settled, last []string
	for _, name := range slices.Sorted(maps.Keys(running)) {
		settled = append(settled, slices.Repeat([]string{name}, running[name]-starting[name])...)
		last = append(last, slices.Repeat([]string{name}, starting[name])...)
	}
	return append(settled, last...)
}

func (c *cluster) countsByNode(v value) map[string]int {
	counts := map[string]int{}
	for _, entry := range v.entries() {
		if _, known := c.nodeIndex[entry.key]; !known && v.file.err == nil {
			entry.failf("no node has this name; %s", c.adviseOnNode(entry.key))
		}
		counts[entry.key] = entry.required().count(0, maxReplicas)
	}
	return counts
}

func (c *cluster) adviseOnNode(name string) string {
	names := slices.Sorted(maps.Keys(c.nodeIndex))
	if _, isGroup := c.nodeIndex[name+"-1"]; isGroup {
		return "nodes with a count are named " + name + "-1, " + name + "-2 and so on"
	}
	if nearest, ok := suggest.Nearest(name, names); ok {
		return "did you mean " + nearest + "?"
	}
	return "add it under nodes"
}
