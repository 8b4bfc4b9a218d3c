package coordinator_test

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/agentlink"
	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/internal/testkit/pipe"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

const mib = 1 << 20

// agents plays every node's agent, and runs the real daemon as the manager's.
type agents struct {
	cluster  *cluster
	stateDir string
	stop     func()

	// mu is never held while time passes, since a wait for it would stop the clock.
	mu       sync.Mutex
	listener *pipe.Listener
	script   agentScript
	orders   []sentOrder
}

// agentScript is what the agents report, beyond what the Swarm shows.
type agentScript struct {
	// hosts is keyed by node name, and the other maps by service.
	hosts       map[string]*hostScript
	memoryBytes map[string]int64
	imageVolume map[string]bool
	// sharedBytes is memory that a service's replicas divide among them.
	sharedBytes map[string]int64
	// pullError, if set, says why a pull fails.
	pullError func(node string, order wire.Order) string
	// copyFault, if set, is called as each order about a volume begins, and may fail it.
	copyFault func(wire.CopyOrder) error
	// eventsWritten counts the Swarm's events that the volumes have taken in.
	eventsWritten int
	// exportHistory is the daemon's own, and peerHistory what any other node answers.
	exportHistory func() []byte
	peerHistory   []byte
	strangers     []string
	isWorker      bool
	isFollower    bool
}

type hostScript struct {
	wire.Inventory
	// outsideBytes is memory that is held outside Swarm.
	outsideBytes int64
	// paths exist on the host, and remotePaths are those of them on a network file system.
	paths, remotePaths []string
	sizes              map[string]wire.VolumeSize
	// rows is what each volume holds.
	rows        map[string][]string
	bootID      string
	diskBytes   int64
	unhealthy   bool
	kills       []wire.Kill
	keys        string
	silentSince time.Time
	// hasNoAgent says that it has never reported.
	hasNoAgent bool
	// isTask says that its agent is a global service, and so takes no orders while the node is drained.
	isTask bool
	// isBusyUntil is how long something outside Swarm uses all of its CPU.
	isBusyUntil time.Time
}

func (s *agentScript) host(name string) *hostScript {
	if s.hosts[name] == nil {
		// With the image's size known, no strategy asks a registry for it.
		images := []wire.Image{{ID: "app", Tags: []string{"app:latest"}, SizeBytes: 10 * mib}}
		s.hosts[name] = &hostScript{Inventory: wire.Inventory{Images: images}, rows: map[string][]string{}}
	}
	return s.hosts[name]
}

type sentOrder struct {
	node string
	wire.Order
}

// withAgents is [onSwarm] with an agent on every node.
func withAgents(t *testing.T, nodes []memswarm.Node, test func(*cluster)) {
	t.Helper()
	onSwarm(t, nodes, func(c *cluster) {
		c.agents = &agents{cluster: c, stateDir: c.t.TempDir(), stop: func() {}, script: agentScript{
			hosts: map[string]*hostScript{}, memoryBytes: map[string]int64{}, imageVolume: map[string]bool{},
		}}
		c.agents.restart(coordinator.ServeConfig{})
		defer func() { c.agents.stop() }()
		test(c)
	})
}

// restart stops the manager's daemon, if it runs, and starts one with the same state folder.
func (a *agents) restart(config coordinator.ServeConfig) {
	a.stop()
	c, listener := a.cluster, pipe.Listen()
	a.mu.Lock()
	a.listener = listener
	a.mu.Unlock()
	connection := c.Connect()
	connection.AfterWrite(a.countEventWrites)
	config.Docker, config.StateDir = connection.Client, a.stateDir
	config.Logger = slog.New(slog.NewTextHandler(noticeWriter{c}, nil))
	daemon, err := coordinator.NewDaemon(config, a.link(), a.dial)
	c.must(err)
	ctx, cancel := context.WithCancel(c.t.Context())
	server := &http.Server{Handler: daemon.Routes}
	var jobs sync.WaitGroup
	jobs.Go(func() { daemon.Run(ctx) })
	go func() { _ = server.Serve(listener) }() // it fails only once it is closed
	a.stop = func() {
		cancel()
		jobs.Wait()
		_, _ = listener.Close(), server.Close()
	}
}

func (a *agents) countEventWrites(write memswarm.Write) {
	if write.Name == "swarmplace-events" {
		a.cluster.eventWrites.Add(1)
	}
}

// noticeWriter puts the daemon's log among the notices.
type noticeWriter struct{ *cluster }

func (w noticeWriter) Write(line []byte) (int, error) {
	w.note(strings.TrimSpace(string(line)))
	return len(line), nil
}

func (a *agents) dial(ctx context.Context) (net.Conn, error) {
	a.mu.Lock()
	listener := a.listener
	a.mu.Unlock()
	return listener.Dial(ctx)
}

// with gives access to the script.
func (a *agents) with(edit func(*agentScript)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit(&a.script)
}

func (a *agents) on(node string, edit func(*hostScript)) {
	a.with(func(s *agentScript) { edit(s.host(node)) })
}

// hold sets how much of a node's memory is taken outside Swarm.
func (a *agents) hold(node string, bytes int64) {
	a.on(node, func(h *hostScript) { h.outsideBytes = bytes })
}

// use sets the memory that each of a service's replicas uses.
func (a *agents) use(service string, bytes int64) {
	a.with(func(s *agentScript) { s.memoryBytes[service] = bytes })
}

// silence makes a node's last sample a minute old.
func (a *agents) silence(node string) {
	a.on(node, func(h *hostScript) { h.silentSince = time.Now().Add(-time.Minute) })
}

// takeOrders returns the orders that nodes have been sent since the last call.
func (a *agents) takeOrders() (orders []sentOrder) {
	a.mu.Lock()
	defer a.mu.Unlock()
	orders, a.orders = a.orders, nil
	return orders
}

func (a *agents) link() agentlink.Link {
	isManager := func() (is bool) {
		a.with(func(s *agentScript) { is = !s.isWorker })
		return is
	}
	return agentlink.Link{
		Load: a.load, Send: a.send, Copy: a.copy, IsManager: isManager,
		ShareHistory: func(export func() []byte) { a.with(func(s *agentScript) { s.exportHistory = export }) },
		IsLeader: func() (is bool) {
			a.with(func(s *agentScript) { is = !s.isWorker && !s.isFollower })
			return is
		},
		Members: func() []string { return a.load().Members },
		// The manager is taken to be the node with the first ID.
		Sample: func() (metrics.Host, time.Duration, bool) {
			if nodes := a.load().Nodes; len(nodes) > 0 {
				return nodes[0].Host, nodes[0].Age, true
			}
			return metrics.Host{}, 0, false
		},
	}
}

func (a *agents) load() wire.ClusterLoad {
	hosts := a.cluster.Hosts()
	a.mu.Lock()
	defer a.mu.Unlock()
	load := wire.ClusterLoad{Version: wire.Version, Strangers: a.script.strangers}
	for service, bytes := range a.script.sharedBytes {
		replicas := int64(0)
		for _, host := range hosts {
			replicas += int64(len(slices.DeleteFunc(slices.Clone(host.Containers), func(c memswarm.Container) bool { return c.Service != service })))
		}
		a.script.memoryBytes[service] = bytes / max(1, replicas)
	}
	for _, host := range hosts {
		if a.script.host(host.Name).hasNoAgent {
			continue
		}
		report := a.script.report(host)
		if load.Nodes = append(load.Nodes, report); report.Age == 0 {
			load.Members = append(load.Members, host.ID)
		}
	}
	return load
}

func (s *agentScript) report(host memswarm.Host) wire.NodeLoad {
	own := s.host(host.Name)
	report := wire.NodeLoad{NodeID: host.ID, Name: host.Name, Inventory: own.Inventory, Kills: own.kills, Keys: own.keys}
	report.Capacity = metrics.Usage{NanoCPUs: host.NanoCPUs, MemoryBytes: host.MemoryBytes, NetworkBitsPerSec: 1e9, DiskBytes: own.diskBytes}
	report.Volumes = slices.AppendSeq(slices.Clone(own.Volumes), maps.Keys(own.rows))
	if report.Used.MemoryBytes = own.outsideBytes; time.Now().Before(own.isBusyUntil) {
		report.Used.NanoCPUs = host.NanoCPUs
	}
	for _, since := range []time.Time{own.silentSince, host.DiedAt} {
		if !since.IsZero() {
			report.Age = max(report.Age, time.Since(since))
		}
	}
	for _, task := range host.Containers {
		used := metrics.Usage{MemoryBytes: s.memoryBytes[task.Service]}
		report.Used.MemoryBytes += used.MemoryBytes
		report.Containers = append(report.Containers, wire.ContainerLoad{
			Container: wire.Container{
				ID: "c" + task.TaskID, TaskID: task.TaskID, Service: task.Service, Image: task.Image, ImageVolume: s.imageVolume[task.Service],
			},
			Running: time.Since(task.Started), Used: used,
		})
	}
	return report
}

func (a *agents) send(_ context.Context, nodeID string, order wire.Order) (answer wire.Answer) {
	a.writeRows()
	hosts := a.cluster.Hosts()
	i := slices.IndexFunc(hosts, func(host memswarm.Host) bool { return host.ID == nodeID })
	isTask := false
	if i >= 0 {
		a.on(hosts[i].Name, func(h *hostScript) { isTask = h.isTask })
	}
	isDrained := isTask && a.cluster.availability(hosts[i].Name) == swarm.NodeAvailabilityDrain
	a.mu.Lock()
	defer a.mu.Unlock()
	if i < 0 || a.script.host(hosts[i].Name).hasNoAgent || a.script.report(hosts[i]).Age > 0 {
		return wire.Answer{Unreachable: "its agent does not answer"}
	}
	name := hosts[i].Name
	if isDrained {
		return wire.Answer{Unreachable: "its agent has not reported"}
	}
	a.orders = append(a.orders, sentOrder{name, order})
	if order.Image != "" && a.script.pullError != nil {
		answer.Error = a.script.pullError(name, order)
	}
	for _, path := range order.Paths {
		if !slices.Contains(a.script.host(name).paths, path) {
			answer.Missing = append(answer.Missing, path)
		} else if slices.Contains(a.script.host(name).remotePaths, path) {
			answer.Remote = append(answer.Remote, path)
		}
	}
	if len(order.Volumes) > 0 {
		answer.Volumes = a.script.host(name).measure(hosts[i], order.Volumes)
	}
	if order.History {
		answer.History = a.script.peerHistory
	}
	if order.Host {
		answer.Host = &wire.HostState{BootID: "boot" + a.script.host(name).bootID, IsUp: true}
	}
	if order.Container != "" {
		answer.Unhealthy = new(a.script.host(name).unhealthy)
	}
	return answer
}

// request asks the daemon for a route, and checks the answer's status and that it has each phrase. A body makes it a POST.
func (a *agents) request(path, body string, status int, phrases ...string) string {
	c := a.cluster
	c.t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://agent"+path, strings.NewReader(body))
	c.must(err)
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return a.dial(ctx) },
	}
	response, err := transport.RoundTrip(request)
	c.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	c.must(err)
	if response.StatusCode != status {
		c.t.Errorf("%s: got %s, want %d: %s", path, response.Status, status, text)
	}
	c.wantPhrases(string(text), phrases...)
	return string(text)
}
