package agent

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/wire"
)

func (a *Agent) send(ctx context.Context, nodeID string, order wire.Order) wire.Answer {
	if view := a.swarm.get(); view.manager && nodeID == view.self.nodeID {
		return a.carryOut(ctx, order)
	}
	answer, err := a.sendOrder(ctx, nodeID, order)
	if err != nil {
		return wire.Answer{Unreachable: wire.Text(err.Error())}
	}
	return answer
}

func (a *Agent) sendOrder(ctx context.Context, nodeID string, order wire.Order) (answer wire.Answer, err error) {
	conn, hangUp, err := a.give(ctx, nodeID, order)
	if err != nil {
		return answer, err
	}
	defer hangUp()
	return answer, wire.Read(conn, &answer)
}

// give sends an order, and returns the connection on which it is answered.
func (a *Agent) give(ctx context.Context, nodeID string, order wire.Order) (_ *tls.Conn, hangUp func(), err error) {
	address, key, err := a.locate(nodeID)
	if err != nil {
		return nil, nil, err
	}
	conn, hangUp, err := a.call(ctx, address, key, wire.Hello{Order: true})
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(wire.Write(conn, &order), conn.SetDeadline(time.Time{})); err != nil {
		hangUp()
		return nil, nil, err
	}
	return conn, hangUp, nil
}

// locate returns where a node's agent listens, and the fingerprint of its key.
func (a *Agent) locate(nodeID string) (address, key string, err error) {
	node, err := a.lookUp(nodeID)
	if err != nil {
		return "", "", err
	}
	self := a.swarm.get().self
	switch known, reported := a.reporterKeys.Load(nodeID); {
	case nodeID == self.nodeID:
		key = a.credentials.plainID
	case reported:
		key = fingerprint(known.(ed25519.PublicKey))
	case self.plain:
		key = nodeID
	default:
		return "", "", errors.New("its agent has not reported")
	}
	g := a.gossip.Load()
	if g == nil || len(node.addresses) == 0 {
		return "", "", errors.New("its address is not known")
	}
	port, gossiped := g.portOf(nodeID)
	if !gossiped {
		port = a.config.Port
	}
	return netip.AddrPortFrom(node.addresses[0], uint16(port)).String(), key, nil
}

// call connects to the agent with a key. What follows may be a registry login or a volume, which is for that node alone.
func (a *Agent) call(ctx context.Context, address, key string, hello wire.Hello) (_ *tls.Conn, hangUp func(), err error) {
	conn, err := a.dial(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.NetConn().Close() })
	hangUp = func() {
		stop()
		_ = conn.NetConn().Close()
	}
	hello.NodeID = a.swarm.get().self.nodeID
	if err = a.greet(conn, hello); err == nil && fingerprint(peerKey(conn)) != key {
		err = errWrongKey
	}
	if err != nil {
		hangUp()
		return nil, nil, err
	}
	return conn, hangUp, nil
}

var errWrongKey = errors.New("what listens at its address has another key than its agent")

func peerKey(conn *tls.Conn) ed25519.PublicKey {
	key, _ := conn.ConnectionState().PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return key
}

// checkAuthority decides whether a caller may give orders. Every host has agent.key, so that
// proves nothing. Off a Swarm the operator key does. On one it is the key that this
// agent found when it called, by itself, the address that its own engine gives for a manager.
func (r *receiver) checkAuthority(conn *tls.Conn, hello wire.Hello) error {
	view := r.swarm.get()
	known, called := r.managerKeys.Load(hello.NodeID)
	isManager := slices.ContainsFunc(view.managers, func(p peer) bool { return p.nodeID == hello.NodeID })
	switch {
	case view.self.plain && !r.credentials.isAuthorised(conn, operatorSide, hello.Authority):
		return refusal{errors.New("orders are taken only with the operator key's signature for this connection")}
	case !view.self.plain && (!called || !isManager || !peerKey(conn).Equal(known)):
		return refusal{errors.New("orders are taken only from the agents of this Swarm's managers")}
	}
	return nil
}

func (r *receiver) welcome(conn *tls.Conn) error {
	proofs, err := r.credentials.prove(conn, receiverSide)
	if err != nil {
		return err
	}
	return wire.Write(conn, &wire.Reply{Proofs: proofs})
}

// obey answers one order.
func (r *receiver) obey(conn *tls.Conn, hello wire.Hello) error {
	if err := r.checkAuthority(conn, hello); err != nil {
		return err
	}
	if err := r.welcome(conn); err != nil {
		return err
	}
	var order wire.Order
	if err := errors.Join(wire.Read(conn, &order), conn.SetDeadline(time.Time{})); err != nil {
		return err
	}
	// The sender says nothing more, so a read ends only when it has given up.
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	}()
	var answer wire.Answer
	if order.Copy == nil {
		answer = r.carryOut(ctx, order)
	} else {
		answer.Copy = new(r.carryOutCopy(ctx, *order.Copy, func(status wire.CopyStatus) {
			if errors.Join(conn.SetWriteDeadline(time.Now().Add(wire.CopySilence)), wire.Write(conn, &wire.Answer{Copy: &status})) != nil {
				cancel()
			}
		}))
	}
	err := errors.Join(conn.SetDeadline(time.Now().Add(exchangeTimeout)), wire.Write(conn, &answer))
	<-gone
	return err
}

func (a *Agent) carryOut(ctx context.Context, order wire.Order) wire.Answer {
	if order.Command != nil {
		return a.command(ctx, order.Command)
	}
	var answer wire.Answer
	answer.Missing, answer.Remote = a.lookFor(order.Paths)
	if len(order.Volumes) > 0 {
		if sizes, err := a.measureVolumes(ctx, order.Volumes); err == nil {
			answer.Volumes = sizes
		}
	}
	if export := a.exportHistory.Load(); order.History && export != nil {
		answer.History = (*export)()
	}
	if order.Host {
		answer.Host = a.hostState(ctx)
	}
	if order.Container != "" {
		answer.Unhealthy = a.wasUnhealthy(ctx, order.Container)
	}
	if order.Image != "" {
		if err := a.pull(ctx, order.Image, order.Login); err != nil {
			answer.Error = wire.Text(err.Error())
		}
	}
	return answer
}

func (a *Agent) pull(ctx context.Context, image, login string) error {
	if _, err := a.config.Engine.ImageInspect(ctx, image); err == nil {
		return nil
	}
	progress, err := a.config.Engine.ImagePull(ctx, image, client.ImagePullOptions{RegistryAuth: login})
	if err != nil {
		return err
	}
	defer progress.Close()
	if err := progress.Wait(ctx); err != nil {
		return err
	}
	if _, err := a.config.Engine.ImageInspect(ctx, image); err != nil {
		return fmt.Errorf("the pull ended without the image: %w", err)
	}
	return nil
}
