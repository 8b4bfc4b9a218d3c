package placement

// Snapshot is a cluster at one moment.
type Snapshot struct {
	Nodes []Node
	// Services are those that exist already, with their Running replicas.
	Services []Service
	// Strategy is the cluster's default, if it has one.
	Strategy Strategy
	// Plain says that the nodes are plain engines. Any plan can be reached there, and no network spans two.
	Plain bool
	// Homes says where volumes were last held, also for services that are gone.
	Homes []Home
	// Samples describe earlier deploys, for the strategies that learn.
	Samples []Sample
	// Traffic is what has been measured, also of services that are gone.
	Traffic []Traffic
}

// Sample is what one replica of a deployed service asked for.
type Sample struct {
	Demand  Resources
	Require map[string]int
}

// Node is one machine. The zero values describe a ready, active, measured worker.
type Node struct {
	// Name identifies the node in plans, and must be unique.
	Name string
	// ID, Hostname and Address are what constraints see. The first two default to Name.
	ID       string
	Hostname string
	Address  string

	Manager      bool
	Down         bool
	Availability Availability
	// Platform is spelled as the engine reports it, such as linux/x86_64.
	Platform     Platform
	Labels       map[string]string
	EngineLabels map[string]string
	// Plugins lists the engine's drivers. Nil means unknown, and rules nothing out.
	Plugins []Plugin

	// Capacity is the real size. A resource left at zero is neither limited nor scored.
	Capacity Resources
	// Reservable is what Swarm checks reservations against.
	Reservable Reservation
	// Used is all measured use, running replicas included.
	Used Resources
	// Stale says that there is no fresh measurement, so that Used is at best a last known figure.
	Stale bool
	// Stalled lists the resources that its tasks spend much of their time waiting for. It then counts as having no room.
	Stalled []Resource
	// Sustained is the part of Used that has lasted some minutes and is not on its way
	// out. Outside is the history of what the node uses besides its replicas. Either may be nil.
	Sustained *Resources
	Outside   *History

	// Images and Volumes name the images and local volumes that exist here.
	Images  []string
	Volumes []string
	// RemoteVolumes names the volumes here whose data is elsewhere, such as NFS mounts.
	RemoteVolumes []string
	// PluginVolumes names those of RemoteVolumes that may be on this node alone after all.
	PluginVolumes []string
	// VolumesUnknown says that the node reports, but that Volumes may be incomplete.
	VolumesUnknown bool
	// MissingPaths lists the sources of bind mounts that are known not to exist here, and
	// RemotePaths those that are known to be on a network file system.
	MissingPaths, RemotePaths []string
	// Networks names the local networks that exist here, and SpareNetworks is how
	// many more the engine's address pools allow. Nil rules nothing out.
	Networks      []string
	SpareNetworks *int
}

// Role returns "manager" or "worker".
func (n *Node) Role() string {
	if n.Manager {
		return "manager"
	}
	return "worker"
}

func (n *Node) takesTasks() bool { return !n.Down && n.Availability == Active }

func (n *Node) measured() bool { return !n.Stale && !n.Down }

// Availability says whether a node takes new tasks and keeps its old ones.
type Availability int

// The availabilities of Swarm.
const (
	Active Availability = iota
	Pause
	Drain
)

// String returns Docker's word for the availability.
func (a Availability) String() string { return [...]string{"active", "pause", "drain"}[a] }

// Platform is an operating system and a processor architecture. In a service,
// an empty field matches anything.
type Platform struct {
	OS           string
	Architecture string
}

// String returns the platform as "os/architecture".
func (p Platform) String() string { return p.OS + "/" + p.Architecture }

// Plugin is a driver that an engine has, or that a service needs.
type Plugin struct {
	Kind PluginKind
	Name string
}

// PluginKind is what a plugin drives.
type PluginKind string

// The kinds of plugin that Swarm's scheduler looks at, as engines spell them.
const (
	VolumePlugin  PluginKind = "Volume"
	NetworkPlugin PluginKind = "Network"
	LogPlugin     PluginKind = "Log"
)
