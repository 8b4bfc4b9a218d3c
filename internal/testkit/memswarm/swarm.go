// Package memswarm runs a Swarm in process, for tests: SwarmKit's own manager loops behind the
// Docker Engine API, with a scripted agent. It must run inside a [testing/synctest] bubble.
//
// A container's environment tells the agent what the container does:
//
//	START=3s       stays Starting for this long (default 1s)
//	STOP=2s        takes this long to stop (default 200ms)
//	HANG=1         stays Starting for ever; HANG_ON=name does so on one node
//	FAIL=1         fails after START; FAIL_ON=name does so on one node
//	EXIT_AFTER=2s  exits with code 0 after running for this long; CRASH_AFTER=2s does so with code 1
//	PRINT=text     has this line in its log
package memswarm

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/controlapi"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

const (
	clusterID = "memswarm"
	// taskHistory is Docker's default for the ended tasks kept in a slot.
	taskHistory = 5
	// drainTime outlasts the delayed starts that SwarmKit does not cancel when it stops.
	drainTime = 25 * time.Hour
)

// isRunning keeps Swarms apart, since all schedulers in a process share their filters.
var isRunning atomic.Bool

// Swarm is a cluster with one manager. Its methods are safe for concurrent use.
type Swarm struct {
	tb      testing.TB
	manager Node
	store   *store.MemoryStore
	control *controlapi.Server
	journal *journal
	agent   *agent
	plain   *Connection

	writes   atomic.Int64
	registry atomic.Pointer[Registry]
	skew     atomic.Pointer[Skew]
	wording  atomic.Pointer[strings.Replacer]

	hasLeader atomic.Bool
	// leader holds the running loops, and is empty during an election and closed at the end.
	// Waiting for a mutex instead would stop the bubble's clock.
	leader chan *leader

	mu          sync.Mutex
	connections []*Connection
}

// Start runs a Swarm until the test ends. The first node is the manager.
// A process can run only one Swarm at a time.
func Start(tb testing.TB, nodes ...Node) *Swarm {
	tb.Helper()
	if len(nodes) == 0 {
		tb.Fatal("memswarm: a Swarm needs a node")
	}
	if isRunning.Swap(true) {
		tb.Fatal("memswarm: another Swarm is running in this process")
	}
	tb.Cleanup(func() { isRunning.Store(false) })

	s := &Swarm{tb: tb, manager: nodes[0], journal: newJournal(), leader: make(chan *leader, 1)}
	s.store = store.NewMemoryStore(&proposer{journal: s.journal})
	s.control = controlapi.NewServer(s.store, nil, nil, anyDriver{}, nil)
	s.agent = newAgent(s.store, s.check)
	if err := s.store.Update(func(tx store.Tx) error { return seed(tx, nodes) }); err != nil {
		tb.Fatalf("memswarm: create the cluster: %v", err)
	}
	// The task reaper reads the cluster's history limit as it starts.
	s.elect()
	tb.Cleanup(s.close)
	s.plain = s.Connect()
	return s
}

func seed(tx store.Tx, nodes []Node) error {
	err := store.CreateCluster(tx, &api.Cluster{ID: clusterID, Spec: api.ClusterSpec{
		Annotations:   api.Annotations{Name: store.DefaultClusterName},
		Orchestration: api.OrchestrationConfig{TaskHistoryRetentionLimit: taskHistory},
	}})
	for i, node := range nodes {
		err = errors.Join(err, store.CreateNode(tx, node.object(i)))
	}
	for _, network := range builtInNetworks() {
		err = errors.Join(err, store.CreateNetwork(tx, network))
	}
	return err
}

// Client returns a client that is never cut, for acting as plain Docker or as somebody else.
func (s *Swarm) Client() *client.Client { return s.plain.Client }

// Writes counts the successful writes of all connections.
func (s *Swarm) Writes() int64 { return s.writes.Load() }

func (s *Swarm) close() {
	s.mu.Lock()
	for _, connection := range s.connections {
		connection.Cut()
	}
	s.mu.Unlock()

	s.depose(<-s.leader)
	close(s.leader)
	time.Sleep(drainTime)
	s.check(s.store.Close())
}

// check fails the test without ending it, so any goroutine may call it.
func (s *Swarm) check(err error) {
	if err != nil {
		s.tb.Errorf("memswarm: %v", err)
	}
}
