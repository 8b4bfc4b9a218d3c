// Package wire defines what agents send each other and the view of the
// cluster that a manager's agent serves. Every format is versioned, bounded in
// size and validated when it is read.
package wire

import (
	"fmt"
	"time"

	"github.com/swarmplace/swarmplace/metrics"
)

// Version is the version of every format in this package. Adding a field that
// a reader may ignore does not change it.
const Version = 1

// CheckVersion refuses a format that this build cannot read.
func CheckVersion(version int) error {
	switch {
	case version > Version:
		return fmt.Errorf("format version %d is newer than version %d, which this swarmplace reads: upgrade swarmplace here", version, Version)
	case version < 1:
		return fmt.Errorf("format version %d does not exist: the sender is not a swarmplace agent", version)
	}
	return nil
}

// ClusterLoad is the latest load of every node that has reported.
type ClusterLoad struct {
	Version int `json:"version"`
	// Nodes is sorted by node ID. A node that has gone silent stays, with a
	// growing Age, until it is removed from the Swarm.
	Nodes []NodeLoad `json:"nodes"`
	// Members lists the IDs of the agents that gossip finds alive.
	Members []string `json:"members,omitempty"`
	// Strangers lists the addresses of agents whose engines are in a Swarm while this one's is not, or the reverse.
	Strangers []string `json:"strangers,omitempty"`
	// History is set only in what the agent's API serves.
	History History `json:"history,omitzero"`
}

// NodeLoad is one node's latest report.
type NodeLoad struct {
	// NodeID is the Swarm node ID.
	NodeID string `json:"node_id"`
	// Name is the node's host name according to Swarm.
	Name string `json:"name"`
	// Age is how old the sample is. It comes from monotonic clocks alone.
	Age time.Duration `json:"age_ns"`
	// Host gives Capacity, Used, UnknownCapacity and UnknownUse.
	metrics.Host
	// Containers lists the running containers, sorted by ID.
	Containers []ContainerLoad `json:"containers,omitempty"`
	// ContainersError says why Containers may be incomplete or out of date.
	ContainersError string `json:"containers_error,omitempty"`
	Kills           []Kill `json:"kills,omitempty"`
	// Keys is the digest of the agent.key that its agent runs with.
	Keys string `json:"keys,omitempty"`
	// Traffic is nil unless its agent measures that.
	Traffic *Traffic `json:"traffic,omitempty"`
	// Inventory gives Images, Volumes and InventoryError.
	Inventory
}

// ContainerLoad is a running container and what it uses.
type ContainerLoad struct {
	Container
	// Running is how long the container had run when the sample was taken.
	Running time.Duration `json:"running_ns"`
	// Used is zero for the resources in Unknown.
	Used metrics.Usage `json:"used"`
}

// Container is the part of a container's load that seldom changes.
type Container struct {
	ID string `json:"id"`
	// TaskID and Service are empty for a container that Swarm did not start.
	TaskID  string `json:"task_id,omitempty"`
	Service string `json:"service,omitempty"`
	Image   string `json:"image,omitempty"`
	// ImageVolume says that the container has a volume which only its image asked for.
	ImageVolume bool `json:"image_volume,omitempty"`
	// Unknown says why a resource's use is not known.
	Unknown map[metrics.Resource]string `json:"unknown,omitempty"`
}

// Inventory is what a node's engine has stored.
type Inventory struct {
	Images []Image `json:"images,omitempty"`
	// Volumes names the volumes whose data is on the node, and RemoteVolumes the others, such as NFS mounts.
	Volumes       []string `json:"volumes,omitempty"`
	RemoteVolumes []string `json:"remote_volumes,omitempty"`
	// PluginVolumes names those of RemoteVolumes that may be on the node after all.
	PluginVolumes []string `json:"plugin_volumes,omitempty"`
	// VolumesUnknown says that a local volume which is not listed may still exist.
	VolumesUnknown bool `json:"volumes_unknown,omitempty"`
	// InventoryError says why the lists may be incomplete or out of date.
	InventoryError string `json:"inventory_error,omitempty"`
}

// Image is an image that a node holds.
type Image struct {
	ID string `json:"id"`
	// Tags are as the engine gives them, such as "nginx:1.27".
	Tags []string `json:"tags,omitempty"`
	// Digests are as the engine gives them, such as "nginx@sha256:…".
	Digests   []string `json:"digests,omitempty"`
	SizeBytes int64    `json:"size_bytes"`
}

// History is what a manager's agent has learned.
type History struct {
	// Services is keyed by name, Images by repository and Nodes by ID.
	Services map[string]ServiceUse `json:"services,omitempty"`
	Images   map[string]Use        `json:"images,omitempty"`
	Nodes    map[string]NodeUse    `json:"nodes,omitempty"`
	Traffic  []Pair                `json:"traffic,omitempty"`
}

// Traffic is what the connections opened by one node's containers have lately carried.
type Traffic struct {
	Pairs []Pair `json:"pairs,omitempty"`
	// Error says why Pairs may be incomplete.
	Error string `json:"error,omitempty"`
}

// Pair is the traffic between two services, in both directions and of all their replicas. A comes before B by name.
type Pair struct {
	A          string `json:"a"`
	B          string `json:"b"`
	BitsPerSec int64  `json:"bits_per_sec"`
	// Watched is how long a time the figure is the mean of. Only a [History] sets it.
	Watched time.Duration `json:"watched_ns,omitempty"`
}

// Daily is a service's usual day, by hour in UTC. Use is per replica.
type Daily struct {
	Use      [24]metrics.Usage `json:"use"`
	Replicas [24]float64       `json:"replicas"`
}

// Use sums up days of samples.
type Use struct {
	Mean      metrics.Usage `json:"mean"`
	Deviation metrics.Usage `json:"deviation"`
	Peak      metrics.Usage `json:"peak"`
}

// ServiceUse is per replica.
type ServiceUse struct {
	Use
	// Image is the repository that the service ran.
	Image string `json:"image,omitempty"`
	// Together is the part of Deviation in which it rises with the other services.
	Together metrics.Usage `json:"together,omitzero"`
	// Daily is nil unless its hours differ, and do so day after day.
	Daily *Daily `json:"daily,omitempty"`
}

// NodeUse is of a whole node.
type NodeUse struct {
	Use
	// Sustained is the mean of the last few minutes.
	Sustained *metrics.Usage `json:"sustained,omitempty"`
	// Outside leaves out the services. It is nil until the node has been watched for a while.
	Outside *Use `json:"outside,omitempty"`
}

// Kill is a container in which the kernel has lately killed a process for want of memory.
type Kill struct {
	ContainerID string `json:"container_id"`
	Service     string `json:"service,omitempty"`
	Image       string `json:"image,omitempty"`
	// MemoryBytes is its limit, or without one the most that it was seen to use.
	MemoryBytes int64 `json:"memory_bytes"`
}
