package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

const (
	// exchangeTimeout bounds a handshake, or a report and its reply. A sender
	// has one report in flight, so this also bounds how much older than its
	// stated age a sample can be.
	exchangeTimeout = 5 * time.Second
	// idleTimeout ends the stream of a sender that has vanished.
	idleTimeout = maxInterval + 2*exchangeTimeout
)

var errNotManager = errors.New("this agent's node is not a Swarm manager, or has not listed the nodes yet")

// receiver accepts streams of reports.
type receiver struct {
	*Agent
	ctx      context.Context
	refusals trouble

	mu sync.Mutex
	// streams holds the one open stream of each node.
	streams map[string]net.Conn
}

func (a *Agent) newReceiver(ctx context.Context) *receiver {
	return &receiver{Agent: a, ctx: ctx, refusals: trouble{log: a.log, failing: "refused another agent"}, streams: map[string]net.Conn{}}
}

// refusal is an error that the sender is told.
type refusal struct{ error }

// serve reads a stream until it ends. The caller closes raw.
func (r *receiver) serve(raw net.Conn) {
	conn := tls.Server(raw, r.credentials.tls)
	err := r.receive(conn, raw)
	var invalid *wire.InvalidError
	if !errors.As(err, &refusal{}) && !errors.As(err, &invalid) {
		r.log.Debug("a stream of reports ended", "from", raw.RemoteAddr(), "error", err)
		return
	}
	r.refusals.note(r.ctx, fmt.Errorf("%s: %w", raw.RemoteAddr(), err))
	_ = wire.Write(conn, &wire.Reply{Refused: wire.Text(err.Error())}) // The stream ends either way.
}

func (r *receiver) receive(conn *tls.Conn, raw net.Conn) error {
	if err := conn.SetDeadline(time.Now().Add(exchangeTimeout)); err != nil {
		return err
	}
	var hello wire.Hello
	if err := wire.Read(conn, &hello); err != nil {
		return err
	}
	if hello.API {
		return r.admitRemote(conn, hello)
	}
	if !r.credentials.verify(conn, senderSide, hello.Proofs) {
		return refusal{errors.New("the two agents have different keys: copy the same agent.key to every host")}
	}
	if hello.Order {
		return r.obey(conn, hello)
	}
	if hello.Copy != "" {
		return r.receiveVolume(conn, hello.Copy)
	}
	if err := r.open(hello.NodeID, conn, raw); err != nil {
		// Swarm may know more by now: a promotion, a new node or a new address.
		r.askSwarm.raise()
		return refusal{err}
	}
	defer r.close(hello.NodeID, raw)
	proofs, err := r.credentials.prove(conn, receiverSide)
	if err != nil {
		return err
	}
	var state nodeState
	for reply := (&wire.Reply{Proofs: proofs}); ; reply = (&wire.Reply{}) {
		if err := errors.Join(wire.Write(conn, reply), conn.SetDeadline(time.Now().Add(idleTimeout))); err != nil {
			return err
		}
		var report wire.Report
		if err := wire.Read(conn, &report); err != nil {
			return err
		}
		if state, err = r.accept(hello.NodeID, state, &report); err != nil {
			return refusal{err}
		}
	}
}

// open makes raw the stream of a node, if its key may speak for that node.
func (r *receiver) open(nodeID string, conn *tls.Conn, raw net.Conn) error {
	node, err := r.lookUp(nodeID)
	if err != nil {
		return err
	}
	if nodeID == r.swarm.get().self.nodeID {
		return fmt.Errorf("node %s is this manager, which reports for itself", nodeID)
	}
	key := peerKey(conn)
	if key == nil {
		return errors.New("the sender's key is not an Ed25519 key")
	}
	from, err := netip.ParseAddrPort(raw.RemoteAddr().String())
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	previous, reporting := r.streams[nodeID]
	if !r.swarm.get().self.plain {
		err = r.pins.admit(node, key, from.Addr().Unmap().WithZone(""), reporting)
	} else if fingerprint(key) != nodeID {
		err = fmt.Errorf("the key of node %s is another", nodeID)
	}
	if err != nil {
		return err
	}
	if reporting {
		_ = previous.Close() // Its sender has given up on it.
	}
	r.streams[nodeID] = raw
	r.reporterKeys.Store(nodeID, key)
	return nil
}

func (r *receiver) close(nodeID string, raw net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.streams[nodeID] == raw {
		delete(r.streams, nodeID)
		r.reporterKeys.Delete(nodeID)
	}
}

func (a *Agent) lookUp(nodeID string) (swarmNode, error) {
	nodes := a.swarm.get().nodes
	if nodes == nil {
		return swarmNode{}, errNotManager
	}
	node, ok := nodes[nodeID]
	if !ok {
		return swarmNode{}, fmt.Errorf("node %s is not in this cluster", nodeID)
	}
	return node, nil
}

// accept stores a validated report from a stream whose state so far is given.
func (a *Agent) accept(nodeID string, state nodeState, report *wire.Report) (nodeState, error) {
	node, err := a.lookUp(nodeID)
	if err != nil {
		return state, err
	}
	if state, err = state.next(report, node); err != nil {
		return state, err
	}
	a.loads.put(nodeID, state)
	return state, nil
}

// maxOvercommit is how many times its engine's CPUs or memory a node may
// claim. It leaves room for an override, but not for drawing the cluster's work.
const maxOvercommit = 4

// nodeState is what one stream's reports add up to. It is never changed.
type nodeState struct {
	sequence uint64
	// taken is on the receiver's monotonic clock.
	taken     time.Time
	host      metrics.Host
	use       []wire.UseRow
	roster    *wire.Roster
	inventory *wire.Inventory
	traffic   *wire.Traffic
}

// next returns the state after a validated report, or why it is refused.
func (s nodeState) next(r *wire.Report, node swarmNode) (nodeState, error) {
	if r.Sequence <= s.sequence {
		return s, fmt.Errorf("report %d is a replay: %d came before it", r.Sequence, s.sequence)
	}
	n := nodeState{
		sequence: r.Sequence, taken: time.Now().Add(-r.Age), host: r.Host, use: r.Use,
		roster: cmp.Or(r.Roster, s.roster), inventory: cmp.Or(r.Inventory, s.inventory), traffic: cmp.Or(r.Traffic, s.traffic),
	}
	if n.roster == nil || n.inventory == nil {
		return s, errors.New("the first report must carry the roster and the inventory")
	}
	if len(n.use) != len(n.roster.Containers) {
		return s, fmt.Errorf("the report has %d rows of use for %d containers", len(n.use), len(n.roster.Containers))
	}
	return n, errors.Join(
		checkClaim(metrics.CPU, r.Host.Capacity.NanoCPUs, node.nanoCPUs),
		checkClaim(metrics.Memory, r.Host.Capacity.MemoryBytes, node.memoryBytes),
	)
}

func checkClaim(resource metrics.Resource, claimed, engine int64) error {
	if engine > 0 && claimed > maxOvercommit*engine {
		return fmt.Errorf("the %s capacity %d is over %d times the %d that the node's engine reports: lower the override", resource, claimed, maxOvercommit, engine)
	}
	return nil
}

// loads holds each node's latest state on a manager.
type loads struct {
	mu     sync.Mutex
	states map[string]nodeState
}

func (l *loads) put(nodeID string, state nodeState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.states == nil {
		l.states = map[string]nodeState{}
	}
	l.states[nodeID] = state
}

func (l *loads) keepOnly(nodes map[string]swarmNode) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.states, func(id string, _ nodeState) bool {
		_, ok := nodes[id]
		return !ok
	})
}

// list returns the load of those of nodes that have reported.
func (l *loads) list(nodes map[string]swarmNode) []wire.NodeLoad {
	l.mu.Lock()
	states := maps.Clone(l.states)
	l.mu.Unlock()
	list := make([]wire.NodeLoad, 0, len(states))
	for _, id := range slices.Sorted(maps.Keys(states)) {
		node, ok := nodes[id]
		if !ok {
			continue
		}
		s := states[id]
		load := wire.NodeLoad{
			NodeID: id, Name: node.name, Age: time.Since(s.taken), Host: s.host, Traffic: s.traffic,
			Containers: make([]wire.ContainerLoad, len(s.use)), ContainersError: s.roster.Error, Kills: s.roster.Kills, Keys: s.roster.Keys, Inventory: *s.inventory,
		}
		for i, row := range s.use {
			load.Containers[i] = wire.ContainerLoad{Container: s.roster.Containers[i], Running: row.Running(), Used: row.Used()}
		}
		list = append(list, load)
	}
	return list
}
