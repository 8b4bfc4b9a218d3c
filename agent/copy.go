package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
)

// copy is a manager's part. For a send, it tells each of the two agents the other's key.
func (a *Agent) copy(ctx context.Context, nodeID, peerID string, order wire.CopyOrder, report func(wire.CopyStatus)) wire.CopyStatus {
	if order.Action == wire.CopySend {
		expect := order
		expect.Action = wire.CopyExpect
		var err error
		if _, expect.PeerKey, err = a.locate(nodeID); err != nil {
			return wire.CopyStatus{}.Ended(fmt.Errorf("cannot reach the source: %w", err))
		}
		if order.PeerAddress, order.PeerKey, err = a.locate(peerID); err == nil {
			err = a.orderCopy(ctx, peerID, expect, report).Err()
		}
		if err != nil {
			return wire.CopyStatus{}.Ended(fmt.Errorf("cannot reach the destination: %w", err))
		}
	}
	return a.orderCopy(ctx, nodeID, order, report)
}

func (a *Agent) orderCopy(ctx context.Context, nodeID string, order wire.CopyOrder, report func(wire.CopyStatus)) (last wire.CopyStatus) {
	if view := a.swarm.get(); view.manager && nodeID == view.self.nodeID {
		return a.carryOutCopy(ctx, order, report)
	}
	conn, hangUp, err := a.give(ctx, nodeID, wire.Order{Copy: &order})
	if err != nil {
		return last.Ended(err)
	}
	defer hangUp()
	for {
		var answer wire.Answer
		switch err := cmp.Or(conn.SetReadDeadline(time.Now().Add(wire.CopySilence)), wire.Read(conn, &answer)); {
		case err != nil:
			return last.Ended(fmt.Errorf("lost touch with the agent: %w", err))
		case answer.Copy == nil:
			return last.Ended(errors.New("its agent is too old to copy volumes; upgrade swarmplace there"))
		case answer.Copy.Done:
			return *answer.Copy
		}
		last = *answer.Copy
		report(last)
	}
}

// carryOutCopy calls report at each beat, also while the engine is slow, and returns the last status.
func (a *Agent) carryOutCopy(ctx context.Context, order wire.CopyOrder, report func(wire.CopyStatus)) wire.CopyStatus {
	var latest atomic.Pointer[wire.CopyStatus]
	latest.Store(&wire.CopyStatus{})
	ended := make(chan wire.CopyStatus)
	go func() {
		last, err := a.doCopy(ctx, order, func(status wire.CopyStatus) {
			status.Done = false // this side has yet to clear up
			latest.Store(&status)
		})
		ended <- last.Ended(err)
	}()
	for beats := time.Tick(wire.CopyBeat); ; {
		select {
		case <-beats:
			report(*latest.Load())
		case last := <-ended:
			return last
		}
	}
}

func (a *Agent) doCopy(ctx context.Context, order wire.CopyOrder, report func(wire.CopyStatus)) (last wire.CopyStatus, err error) {
	if a.copier == nil {
		return last, errors.New("its agent was given only a part of a Docker client, so it cannot copy volumes")
	}
	switch order.Action {
	case wire.CopyExpect:
		a.copier.Expect(order)
		return last, nil
	case wire.CopySum:
		return a.copier.Sum(ctx, order.Volume)
	case wire.CopyRemove:
		a.log.Info("removing an old copy of a volume", "volume", order.Volume)
		return last, a.copier.Remove(ctx, order.Volume)
	case wire.CopySend:
		a.log.Info("sending a volume", "volume", order.Volume, "to", order.PeerAddress, "final", order.IsFinal)
		conn, hangUp, err := a.call(ctx, order.PeerAddress, order.PeerKey, wire.Hello{Copy: order.Volume})
		if err != nil {
			return last, fmt.Errorf("the source cannot reach the destination: %w", err)
		}
		defer hangUp()
		if err := conn.SetDeadline(time.Time{}); err != nil {
			return last, err
		}
		return a.copier.Send(ctx, order, conn, report)
	}
	return last, errors.New("its agent does not know the order; upgrade swarmplace there")
}

// receiveVolume takes a volume from the one agent that a manager has said to expect it from.
func (r *receiver) receiveVolume(conn *tls.Conn, volume string) error {
	order, isExpected := wire.CopyOrder{}, false
	if r.copier != nil {
		order, isExpected = r.copier.Admit(volume, fingerprint(peerKey(conn)))
	}
	if !isExpected {
		return refusal{errors.New("no manager has ordered this copy")}
	}
	if err := errors.Join(r.welcome(conn), conn.SetDeadline(time.Time{})); err != nil {
		return err
	}
	r.log.Info("receiving a volume", "volume", volume, "from", conn.RemoteAddr())
	err := r.copier.Receive(r.ctx, order, conn)
	if err != nil {
		r.log.Warn("a volume was not received whole", "volume", volume, "error", err)
	}
	return nil
}
