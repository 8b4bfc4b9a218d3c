//go:build linux

package agent

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

// connect opens a stream to node 0 with an agent's key and address.
func (c *cluster) connect(as *Agent) *tls.Conn {
	c.t.Helper()
	conn, err := as.dial(c.t.Context(), fmt.Sprintf("%s:%d", c.nodes[0].address, c.port))
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = conn.NetConn().Close() })
	return conn
}

func startManager(c *cluster) (*Agent, func()) {
	manager, stop := start(c.t, c.nodes[0].config())
	awaitReports(c.t, manager, "n0")
	return manager, stop
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestWrongKeyJoinsNothingAndReportsNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	manager, _ := startManager(c)
	config := c.nodes[1].config()
	config.KeyPath = newKeys(t)
	stranger, _ := start(t, config)
	eventually(t, "the stranger gossips", func() bool { return stranger.gossip.Load() != nil })
	if _, err := stranger.gossip.Load().list.Join([]string{fmt.Sprintf("%s:%d", c.nodes[0].address, c.port)}); err == nil {
		t.Error("it joined")
	}
	wantRefusal(t, stranger.greet(c.connect(stranger), wire.Hello{NodeID: "n1"}), "copy the same agent.key")
	if len(manager.members()) != 1 || len(stranger.members()) != 1 || len(manager.clusterLoad().Nodes) != 1 {
		t.Errorf("the manager knows %v, and the stranger %v", manager.members(), stranger.members())
	}
}

func TestOneSecretInCommonLetsAnAgentReport(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	startManager(c)
	worker := mustNew(t, c.nodes[1].config())
	worker.credentials.secrets = [][]byte{make([]byte, 32), worker.credentials.secrets[0]}
	if err := worker.greet(c.connect(worker), wire.Hello{NodeID: "n1"}); err != nil {
		t.Error(err)
	}
}

func TestNoAgentSpeaksForAnother(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	_, stop := startManager(c)
	owner, forger := mustNew(t, c.nodes[1].config()), mustNew(t, c.nodes[2].config())
	wantRefusal(t, forger.greet(c.connect(forger), wire.Hello{NodeID: "n1"}), "Swarm address")
	wantRefusal(t, forger.greet(c.connect(forger), wire.Hello{NodeID: "n0"}), "reports for itself")
	wantRefusal(t, forger.greet(c.connect(forger), wire.Hello{NodeID: "n9"}), "not in this cluster")
	if err := owner.greet(c.connect(owner), wire.Hello{NodeID: "n1"}); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, forger.greet(c.connect(forger), wire.Hello{NodeID: "n1"}), "Swarm address")
	forger.config.BindAddr = c.nodes[1].address
	wantRefusal(t, forger.greet(c.connect(forger), wire.Hello{NodeID: "n1"}), "another key")

	stop()
	startManager(c)
	owner.config.BindAddr = "127.0.1.99"
	if err := owner.greet(c.connect(owner), wire.Hello{NodeID: "n1"}); err != nil {
		t.Errorf("the pin should outlast a restart and a change of address: %v", err)
	}
}

func TestAHelloIsUselessOnAnotherStream(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	startManager(c)
	worker := mustNew(t, c.nodes[1].config())
	first := c.connect(worker)
	if err := first.Handshake(); err != nil {
		t.Fatal(err)
	}
	proofs, err := worker.credentials.prove(first, senderSide)
	if err != nil {
		t.Fatal(err)
	}
	_, err = exchange(c.connect(worker), &wire.Hello{NodeID: "n1", Proofs: proofs})
	wantRefusal(t, err, "different keys")
}

func TestReplayedAndAbsurdReportsChangeNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	manager, _ := startManager(c)
	worker := mustNew(t, c.nodes[1].config())
	for want, spoil := range map[string]func(*wire.Report){
		"replay":      func(r *wire.Report) { r.Sequence = 1 },
		"use of cpu":  func(r *wire.Report) { r.Host.Used.NanoCPUs = -1 },
		"4 times":     func(r *wire.Report) { r.Host.Capacity.NanoCPUs = 5000e9 },
		"rows of use": func(r *wire.Report) { r.Use = make([]wire.UseRow, 1) },
	} {
		conn := c.connect(worker)
		if err := worker.greet(conn, wire.Hello{NodeID: "n1"}); err != nil {
			t.Fatal(err)
		}
		some := metrics.Usage{NanoCPUs: 1, MemoryBytes: 1, NetworkBitsPerSec: 1, DiskBytes: 1, DiskIOBytesPerSec: 1}
		report := &wire.Report{Sequence: 1, Host: metrics.Host{Capacity: some, Used: some}, Roster: &wire.Roster{}, Inventory: &wire.Inventory{}}
		if _, err := exchange(conn, report); err != nil {
			t.Fatal(err)
		}
		report.Sequence, report.Host.Used.MemoryBytes = 2, 0
		spoil(report)
		_, err := exchange(conn, report)
		wantRefusal(t, err, want)
		if load, _ := loadOf(manager, "n1"); load.Used != some {
			t.Errorf("%s: the load became %+v", want, load.Used)
		}
	}
}

func TestNewerPinsAreRefusedAndDamagedOnesSetAside(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, pinsFile)
	load := func(content string) error {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := loadPins(dir, slog.New(slog.DiscardHandler))
		return err
	}
	wantRefusal(t, load(`{"version":2}`), "upgrade swarmplace")
	if err := load("{"); err != nil {
		t.Fatal(err)
	}
	if data, _ := os.ReadFile(path + ".damaged"); string(data) != "{" {
		t.Errorf("the file set aside holds %q", data)
	}
}

func TestOnlyAManagerGivesOrders(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	manager, _ := startManager(c)
	start(t, c.nodes[1].config())
	awaitReports(t, manager, "n1")
	absent := filepath.Join(t.TempDir(), "absent")
	answer := manager.send(t.Context(), "n1", wire.Order{Image: "app", Login: "token", Paths: []string{"/", absent}})
	if len(answer.Missing) != 1 || answer.Missing[0] != absent || answer.Error != "no registry has app for token" {
		t.Errorf("got %+v", answer)
	}
	if answer := manager.send(t.Context(), "n2", wire.Order{}); answer.Unreachable == "" {
		t.Errorf("a node without an agent gave %+v", answer)
	}

	worker := mustNew(t, c.nodes[2].config())
	worker.swarm.set(swarmView{self: identity{nodeID: "n2"}})
	_, _, err := worker.call(t.Context(), fmt.Sprintf("%s:%d", c.nodes[1].address, c.port), "", wire.Hello{Copy: "data"})
	wantRefusal(t, err, "no manager has ordered this copy")
	for _, claimed := range []string{"n0", "n2"} {
		conn, err := worker.dial(t.Context(), fmt.Sprintf("%s:%d", c.nodes[1].address, c.port))
		if err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, worker.greet(conn, wire.Hello{NodeID: claimed, Order: true}), "only from the agents of this Swarm's managers")
		_ = conn.NetConn().Close()
	}
}
