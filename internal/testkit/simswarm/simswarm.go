// Package simswarm answers the Docker API's reads for a Swarm that is too large, or too
// odd, for the lab. Its nodes have loopback addresses, and node 0 is the manager.
package simswarm

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
)

// The size of every node.
const (
	NanoCPUs    = 64e9
	MemoryBytes = 256 << 30
)

const nodeHeader = "X-Node"

// Swarm is every node's engine, on one socket.
type Swarm struct {
	// Host is the socket, as DOCKER_HOST names it. A client that is not from [Swarm.Engine] reaches the manager.
	Host string
	// Calls counts the requests to the manager.
	Calls atomic.Int64

	tb       testing.TB
	dataRoot string
	nodes    []swarm.Node

	mu       sync.Mutex
	services map[string]swarm.Service
	tasks    map[string][]swarm.Task
	started  int
}

// NodeID is Swarm's name for a node.
func NodeID(node int) string { return fmt.Sprintf("n%024d", node) }

// Address is a node's IP address.
func Address(node int) string { return fmt.Sprintf("127.2.%d.%d", node/250, node%250+1) }

// Start serves until the test ends.
func Start(tb testing.TB, nodes int) *Swarm {
	socket := filepath.Join(tb.TempDir(), "s")
	s := &Swarm{Host: "unix://" + socket, tb: tb, dataRoot: tb.TempDir(), services: map[string]swarm.Service{}, tasks: map[string][]swarm.Task{}}
	for i := range nodes {
		s.nodes = append(s.nodes, swarm.Node{
			ID: NodeID(i), Spec: swarm.NodeSpec{Role: swarm.NodeRoleWorker, Availability: swarm.NodeAvailabilityActive},
			Status: swarm.NodeStatus{State: swarm.NodeStateReady, Addr: Address(i)},
			Description: swarm.NodeDescription{
				Hostname: fmt.Sprintf("node-%04d", i), Platform: swarm.Platform{OS: "linux", Architecture: "x86_64"},
				Resources: swarm.Resources{NanoCPUs: NanoCPUs, MemoryBytes: MemoryBytes},
			},
		})
	}
	s.nodes[0].Spec.Role, s.nodes[0].ManagerStatus = swarm.NodeRoleManager, &swarm.ManagerStatus{Leader: true, Addr: Address(0) + ":2377"}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		tb.Fatal(err)
	}
	server := &http.Server{Handler: s.routes(), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	tb.Cleanup(func() { _ = server.Close() })
	return s
}

// Engine returns a client of a node's engine.
func (s *Swarm) Engine(node int) *client.Client {
	engine, err := client.New(client.WithHost(s.Host), client.WithHTTPHeaders(map[string]string{nodeHeader: strconv.Itoa(node)}))
	if err != nil {
		s.tb.Fatal(err)
	}
	s.tb.Cleanup(func() { _ = engine.Close() })
	return engine
}

// overlay gives a task's JSON the bulk of a real one.
var overlay = swarm.NetworkAttachment{
	Addresses: []netip.Prefix{netip.MustParsePrefix("10.0.1.5/24")},
	Network: swarm.Network{
		ID: strings.Repeat("w", 25), Spec: swarm.NetworkSpec{Annotations: swarm.Annotations{Name: "shop_default", Labels: map[string]string{"com.docker.stack.namespace": "shop"}}, Scope: "swarm"},
		DriverState: swarm.Driver{Name: "overlay", Options: map[string]string{"com.docker.network.driver.overlay.vxlanid_list": "4097"}},
		IPAMOptions: &swarm.IPAMOptions{Driver: swarm.Driver{Name: "default"}, Configs: []swarm.IPAMConfig{{Subnet: netip.MustParsePrefix("10.0.1.0/24"), Gateway: netip.MustParseAddr("10.0.1.1")}}},
	},
}

// Run creates or replaces a service, whose tasks go to the nodes in turn.
func (s *Swarm) Run(name string, replicas int, labels map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	spec := swarm.ServiceSpec{
		Annotations: swarm.Annotations{Name: name, Labels: labels}, Mode: swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: new(uint64(replicas))}},
		TaskTemplate: swarm.TaskSpec{ContainerSpec: &swarm.ContainerSpec{Image: "example/app:1", Env: []string{"MODE=production", "PORT=8080"}}},
	}
	s.services[name], s.tasks[name] = swarm.Service{ID: "id-" + name, Spec: spec}, nil
	for slot := range replicas {
		s.tasks[name] = append(s.tasks[name], swarm.Task{
			ID: fmt.Sprintf("t%024d", s.started), ServiceID: "id-" + name, Slot: slot + 1, NodeID: NodeID(s.started % len(s.nodes)),
			Spec: spec.TaskTemplate, DesiredState: swarm.TaskStateRunning, NetworksAttachments: []swarm.NetworkAttachment{overlay, overlay},
			Status: swarm.TaskStatus{State: swarm.TaskStateRunning, Message: "started", ContainerStatus: &swarm.ContainerStatus{ContainerID: fmt.Sprintf("%064d", s.started)}},
		})
		s.started++
	}
}

// Remove deletes a service.
func (s *Swarm) Remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.services, name)
	delete(s.tasks, name)
}

// Tasks lists them all, by ID.
func (s *Swarm) Tasks() []swarm.Task {
	s.mu.Lock()
	defer s.mu.Unlock()
	tasks := slices.Concat(slices.Collect(maps.Values(s.tasks))...)
	slices.SortFunc(tasks, func(a, b swarm.Task) int { return strings.Compare(a.ID, b.ID) })
	return tasks
}

func (s *Swarm) listServices() []swarm.Service {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.services))
}

func (s *Swarm) info(node int) system.Info {
	return system.Info{DockerRootDir: s.dataRoot, SystemTime: time.Now().Format(time.RFC3339Nano), Swarm: swarm.Info{
		NodeID: NodeID(node), NodeAddr: Address(node), LocalNodeState: swarm.LocalNodeStateActive, ControlAvailable: node == 0,
		RemoteManagers: []swarm.Peer{{NodeID: NodeID(0), Addr: Address(0) + ":2377"}},
	}}
}

func nodeOf(r *http.Request) int {
	node, _ := strconv.Atoi(r.Header.Get(nodeHeader)) // none is the manager
	return node
}

func serve[Answer any](mux *http.ServeMux, path string, answer func(node int) Answer) {
	mux.HandleFunc("GET /{version}/"+path, func(w http.ResponseWriter, r *http.Request) { _ = json.NewEncoder(w).Encode(answer(nodeOf(r))) })
}

func (s *Swarm) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.45") })
	mux.HandleFunc("GET /{version}/events", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	serve(mux, "info", s.info)
	serve(mux, "nodes", func(int) []swarm.Node { return s.nodes })
	serve(mux, "services", func(int) []swarm.Service { return s.listServices() })
	serve(mux, "tasks", func(int) []swarm.Task { return s.Tasks() })
	serve(mux, "volumes", func(int) struct{} { return struct{}{} })
	for _, path := range []string{"networks", "secrets", "configs", "containers/json", "images/json"} {
		serve(mux, path, func(int) []struct{} { return nil })
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if nodeOf(r) == 0 {
			s.Calls.Add(1)
		}
		w.Header().Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
	})
}
