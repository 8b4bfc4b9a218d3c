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
	node, err := a.lookUp(nodeID)
	if err != nil {
		return answer, err
	}
	expected := nodeID
	if known, reported := a.reporterKeys.Load(nodeID); reported {
		expected = fingerprint(known.(ed25519.PublicKey))
	} else if !a.swarm.get().self.plain {
		return answer, errors.New("its agent has not reported")
	}
	g := a.gossip.Load()
	if g == nil || len(node.addresses) == 0 {
		return answer, errors.New("its address is not known")
	}
	port, gossiped := g.portOf(nodeID)
	if !gossiped {
		port = a.config.Port
	}
	conn, err := a.dial(ctx, netip.AddrPortFrom(node.addresses[0], uint16(port)).String())
	if err != nil {
		return answer, err
	}
	defer conn.NetConn().Close()
	defer context.AfterFunc(ctx, func() { _ = conn.NetConn().Close() })()
	if err := a.greet(conn, wire.Hello{NodeID: a.swarm.get().self.nodeID, Order: true}); err != nil {
		return answer, err
	}
	// An order may carry a registry login, which is for this node alone.
	if fingerprint(peerKey(conn)) != expected {
		return answer, errWrongKey
	}
	if err := errors.Join(wire.Write(conn, &order), conn.SetDeadline(time.Time{})); err != nil {
		return answer, err
	}
	return answer, wire.Read(conn, &answer)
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

// obey answers one order.
func (r *receiver) obey(conn *tls.Conn, hello wire.Hello) error {
	if err := r.checkAuthority(conn, hello); err != nil {
		return err
	}
	proofs, err := r.credentials.prove(conn, receiverSide)
	if err != nil {
		return err
	}
	if err := wire.Write(conn, &wire.Reply{Proofs: proofs}); err != nil {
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
	answer := r.carryOut(ctx, order)
	err = errors.Join(conn.SetDeadline(time.Now().Add(exchangeTimeout)), wire.Write(conn, &answer))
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
