package wire

import (
	"errors"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/logstream"
	"github.com/swarmplace/swarmplace/metrics"
)

// maxOrderPaths is far more bind mounts than any stack has.
const maxOrderPaths = 4096

// Order is what a manager's agent asks of a node's. Only its Command can start or stop anything, and only its Copy can touch data.
type Order struct {
	// Image is to be pulled, unless the node has it, with Login if that is set.
	// The node uses the login for this pull, and keeps no copy.
	Image string `json:"image,omitempty"`
	Login string `json:"login,omitempty"`
	// Paths are to be looked for on the host.
	Paths []string `json:"paths,omitempty"`
	// Volumes are to be measured, and Container is one that has ended, to be asked about.
	Volumes   []string   `json:"volumes,omitempty"`
	Container string     `json:"container,omitempty"`
	Command   *Command   `json:"command,omitempty"`
	Copy      *CopyOrder `json:"copy,omitempty"`
	// Host asks how the host is, and History for a manager's usage history.
	Host    bool `json:"host,omitempty"`
	History bool `json:"history,omitempty"`
}

// Answer is what came of an [Order].
type Answer struct {
	// Missing lists those of the order's paths that are known not to exist.
	Missing []string `json:"missing,omitempty"`
	// Remote lists those that are on a network file system.
	Remote []string `json:"remote,omitempty"`
	// Volumes has those of the order's volumes that exist. It is nil if that is unknown.
	Volumes map[string]VolumeSize `json:"volumes,omitzero"`
	// Unhealthy says whether the order's container had failed its health check, if that is known.
	Unhealthy *bool `json:"unhealthy,omitempty"`
	// Error says why the pull, or the command, failed.
	Error string `json:"error,omitempty"`
	// Unreachable, which the manager's agent sets, says why the order was not carried out at all.
	Unreachable string      `json:"unreachable,omitempty"`
	Result      *Result     `json:"result,omitempty"`
	Copy        *CopyStatus `json:"copy,omitempty"`
	Host        *HostState  `json:"host,omitempty"`
	History     []byte      `json:"history,omitempty"`
}

// HostState tells whether a host has restarted, or is about to.
type HostState struct {
	// BootID changes at each boot.
	BootID string `json:"boot_id"`
	// IsUp says that its engine answers, and that no shutdown is scheduled.
	IsUp bool `json:"up"`
}

// VolumeSize is what a volume holds. Partial says that only some of it could be read in time.
type VolumeSize struct {
	Bytes     int64     `json:"bytes"`
	ChangedAt time.Time `json:"changed_at"`
	Partial   bool      `json:"partial,omitempty"`
	// DiskBytes is the space that it takes, and Entries counts its files and folders.
	DiskBytes int64 `json:"disk_bytes,omitempty"`
	Entries   int64 `json:"entries,omitempty"`
	// Driver is empty from an agent that cannot copy volumes. Device is set if the data is not in Docker's own folder.
	Driver string `json:"driver,omitempty"`
	Device string `json:"device,omitempty"`
	// Users names the services, or else the containers, that are running with it.
	Users []string `json:"users,omitempty"`
}

// Orders is one order for several nodes, as a command gives it to its manager's agent.
type Orders struct {
	Version int      `json:"version"`
	NodeIDs []string `json:"node_ids"`
	Order
}

// Answers is keyed by node ID.
type Answers struct {
	Version int               `json:"version"`
	Nodes   map[string]Answer `json:"nodes"`
}

// MaxStateBytes bounds the sealed state of plain engines, which is compressed. A message has it in base64.
const MaxStateBytes = 16 << 20

func (*Order) maxBytes() int  { return 2 * MaxStateBytes }
func (*Answer) maxBytes() int { return 2 * MaxStateBytes }

// Validate implements [Message].
func (o *Order) Validate() error {
	return errors.Join(checkText(o.Image, o.Container), checkCount("paths", len(o.Paths)+len(o.Volumes), maxOrderPaths))
}

// Validate implements [Message].
func (a *Answer) Validate() error {
	return errors.Join(checkText(a.Error, a.Unreachable), checkCount("paths", len(a.Missing)+len(a.Remote)+len(a.Volumes), maxOrderPaths), a.Result.validate())
}

// The labels of what swarmplace makes on a plain engine. Nothing without ClusterLabel is ever touched.
const (
	// ClusterLabel holds a digest of the operator's public key.
	ClusterLabel = "swarmplace.cluster"
	TaskLabel    = "swarmplace.task"
	ServiceLabel = "swarmplace.service"
	SlotLabel    = "swarmplace.slot"
)

// Stamp names one version of a cluster's wanted state.
type Stamp struct {
	// Lineage is drawn when a cluster is first deployed to, and Writer when a coordinator starts.
	Lineage    string `json:"lineage"`
	Generation uint64 `json:"generation"`
	Writer     string `json:"writer"`
}

// Command is what the coordinator of plain engines asks of a host. It needs the operator key.
// A host refuses a change whose Stamp is older than that of the state it holds.
type Command struct {
	Stamp Stamp `json:"stamp"`
	// Keep is the wanted state, sealed so that the host cannot read it. Fetch asks for it back.
	Keep   []byte `json:"keep,omitempty"`
	Fetch  bool   `json:"fetch,omitempty"`
	Survey bool   `json:"survey,omitempty"`

	Run *Run `json:"run,omitempty"`
	// Stop, Restart and Remove each name a task.
	Stop          string    `json:"stop,omitempty"`
	Restart       string    `json:"restart,omitempty"`
	Remove        string    `json:"remove,omitempty"`
	RemoveNetwork string    `json:"remove_network,omitempty"`
	Logs          *LogQuery `json:"logs,omitempty"`
}

// Run makes a task's container if there is none, and starts it.
type Run struct {
	TaskID     string               `json:"task_id"`
	Name       string               `json:"name"`
	Config     container.Config     `json:"config"`
	HostConfig container.HostConfig `json:"host_config"`
	Networks   []Attachment         `json:"networks,omitempty"`
	Files      []File               `json:"files,omitempty"`
	Login      string               `json:"login,omitempty"`
	// Exclusive puts the start off while another container of the same replica runs.
	Exclusive bool `json:"exclusive,omitempty"`
}

// Attachment is a network to join.
type Attachment struct {
	Name     string                   `json:"name"`
	Endpoint network.EndpointSettings `json:"endpoint"`
	// Create is nil for a network that must exist already.
	Create *client.NetworkCreateOptions `json:"create,omitempty"`
}

// File is a secret or a config.
type File struct {
	Path string `json:"path"`
	Data []byte `json:"data"`
	UID  int    `json:"uid"`
	GID  int    `json:"gid"`
	Mode uint32 `json:"mode"`
}

// LogQuery asks for the last Tail lines of a task that are later than After. Below zero, Tail is all.
type LogQuery struct {
	TaskID string    `json:"task_id"`
	After  time.Time `json:"after"`
	Tail   int       `json:"tail"`
}

// Result is what came of a [Command].
type Result struct {
	// Later says that the command was put off, and may be given again.
	Later bool `json:"later,omitempty"`
	// Held is the stamp of the state that the host has.
	Held   Stamp            `json:"held"`
	State  []byte           `json:"state,omitempty"`
	Survey *Survey          `json:"survey,omitempty"`
	Lines  []logstream.Line `json:"lines,omitempty"`
	// More says that there are further lines.
	More bool `json:"more,omitempty"`
}

// Survey is a host, and what swarmplace has made on it.
type Survey struct {
	Description swarm.NodeDescription `json:"description"`
	Labels      map[string]string     `json:"labels,omitempty"`
	// Containers is keyed by task ID.
	Containers map[string]ContainerState `json:"containers,omitempty"`
	Networks   []string                  `json:"networks,omitempty"`
	// SpareNetworks is the most that the engine's address pools still allow.
	SpareNetworks *int `json:"spare_networks,omitempty"`
}

// ContainerState is how a task's container is doing.
type ContainerState struct {
	State    container.ContainerState `json:"state"`
	Health   container.HealthStatus   `json:"health,omitempty"`
	ExitCode int                      `json:"exit_code,omitempty"`
	Restarts int                      `json:"restarts,omitempty"`
	// Age is the time since it was made, and Up that since it last started.
	Age         time.Duration `json:"age_ns"`
	Up          time.Duration `json:"up_ns"`
	OutOfMemory bool          `json:"out_of_memory,omitempty"`
	ImageVolume bool          `json:"image_volume,omitempty"`
	// EndedBeforeEngine says that it has exited, and that the engine has started since.
	EndedBeforeEngine bool `json:"ended_before_engine,omitempty"`
}

func (r *Result) validate() error {
	if r == nil || r.Survey == nil {
		return nil
	}
	size := r.Survey.Description.Resources
	for _, generic := range size.GenericResources {
		if discrete := generic.DiscreteResourceSpec; discrete != nil && (discrete.Value < 0 || discrete.Value > 1<<32) {
			return errors.New("a generic resource has an impossible count")
		}
	}
	return errors.Join(
		checkText(r.Survey.Description.Hostname), checkCount("containers", len(r.Survey.Containers), MaxContainers),
		CheckUsage(metrics.Usage{NanoCPUs: size.NanoCPUs, MemoryBytes: size.MemoryBytes}),
	)
}
