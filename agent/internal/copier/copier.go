// Package copier copies a volume to another node's agent.
//
// An agent may not write to its host. So each side has its engine run the agent's own program in a
// container that has only that volume, and joins the container's input and output to the other agent.
package copier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/wire"
)

// Copier works on one engine's volumes. Its methods are safe for concurrent use.
type Copier struct {
	engine client.APIClient
	image  image

	mu sync.Mutex
	// expected and turns are keyed by volume.
	expected map[string]expectation
	turns    map[string]*turn
}

type expectation struct {
	wire.CopyOrder
	until time.Time
}

// turn is the one job that is under way on a volume.
type turn struct {
	stop  context.CancelCauseFunc
	ended chan struct{}
}

// New does not call the engine.
func New(engine client.APIClient) *Copier {
	return &Copier{engine: engine, image: image{engine: engine}, expected: map[string]expectation{}, turns: map[string]*turn{}}
}

// Close removes the image, once all calls have returned.
func (c *Copier) Close() { c.image.removeIfIdle() }

// begin ends any other job on the volume, and removes what an agent that was killed has left.
func (c *Copier) begin(ctx context.Context, volume string) (_ context.Context, fail context.CancelCauseFunc, end func()) {
	ctx, fail = context.WithCancelCause(ctx)
	own := &turn{fail, make(chan struct{})}
	c.mu.Lock()
	earlier := c.turns[volume]
	c.turns[volume] = own
	c.mu.Unlock()
	if earlier != nil {
		earlier.stop(errors.New("another command has taken over the volume"))
		<-earlier.ended
	}
	// If the engine does not answer, the job says so.
	left, _ := c.engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", copyLabel+"="+volume)})
	for _, found := range left.Items {
		c.removeContainer(ctx, found.ID)
	}
	return ctx, fail, func() {
		fail(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		if close(own.ended); c.turns[volume] == own {
			delete(c.turns, volume)
		}
	}
}

// Users names the services, or else the containers, that are running with a volume.
func Users(ctx context.Context, engine client.ContainerAPIClient, volume string) (names []string, err error) {
	listed, err := engine.ContainerList(ctx, client.ContainerListOptions{Filters: client.Filters{}.Add("volume", volume)})
	for _, found := range listed.Items {
		if found.Labels[copyLabel] == "" {
			names = append(names, userOf(found))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

func userOf(c container.Summary) string {
	name := strings.TrimPrefix(strings.Join(c.Names, ","), "/")
	return cmp.Or(c.Labels["com.docker.swarm.service.name"], c.Labels[wire.ServiceLabel], "the container "+name)
}

func (c *Copier) checkUnused(ctx context.Context, volume string) error {
	users, err := Users(ctx, c.engine, volume)
	if len(users) > 0 {
		return fmt.Errorf("%s is running with the volume %s; stop that first", strings.Join(users, ", "), volume)
	}
	return err
}

// runAlone is [Copier.run], for as long as nothing else uses the volume.
func (c *Copier) runAlone(ctx context.Context, volume string, j job, peer *link, report func(wire.CopyStatus)) (wire.CopyStatus, error) {
	if err := c.checkUnused(ctx, volume); err != nil {
		return wire.CopyStatus{}, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for looks := time.Tick(wire.CopyBeat); ctx.Err() == nil; {
			select {
			case <-looks:
				if err := c.checkUnused(ctx, volume); err != nil {
					stop(err)
				}
			case <-ctx.Done():
			}
		}
	}()
	last, err := c.run(ctx, volume, j, peer, report)
	if err == nil {
		err = c.checkUnused(context.WithoutCancel(ctx), volume)
	}
	return last, err
}

// inspect must come before a container is made, since the engine would make a missing volume.
func (c *Copier) inspect(ctx context.Context, volume string) (volumeSpec, error) {
	found, err := c.engine.VolumeInspect(ctx, volume, client.VolumeInspectOptions{})
	if err == nil && found.Volume.Driver != "local" {
		err = fmt.Errorf("the volume %s belongs to the plugin %s, and only local ones are copied", volume, found.Volume.Driver)
	}
	return volumeSpec{found.Volume.Options, found.Volume.Labels}, err
}

// Send copies a volume to the agent at the other end of conn, which the caller closes afterwards.
func (c *Copier) Send(ctx context.Context, order wire.CopyOrder, conn net.Conn, report func(wire.CopyStatus)) (wire.CopyStatus, error) {
	ctx, fail, end := c.begin(ctx, order.Volume)
	defer end()
	// That also ends a write to a peer that has stopped reading.
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	spec, err := c.inspect(ctx, order.Volume)
	if err != nil {
		return wire.CopyStatus{}, err
	}
	peer := newLink(ctx, fail, conn, order.BitsPerSec)
	if err := peer.send(frame{Volume: &spec}); err != nil {
		return wire.CopyStatus{}, err
	}
	if order.IsFinal {
		return c.runAlone(ctx, order.Volume, jobSendFinal, peer, report)
	}
	return c.run(ctx, order.Volume, jobSend, peer, report)
}

// Expect lets the order's peer send its volume, once and soon.
func (c *Copier) Expect(order wire.CopyOrder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.expected, func(_ string, e expectation) bool { return time.Now().After(e.until) })
	c.expected[order.Volume] = expectation{order, time.Now().Add(wire.CopySilence)}
}

// Admit returns the order that lets the agent with this key send a volume, and uses it up.
func (c *Copier) Admit(volume, peerKey string) (wire.CopyOrder, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, isExpected := c.expected[volume]
	if !isExpected || e.PeerKey != peerKey || time.Now().After(e.until) {
		return wire.CopyOrder{}, false
	}
	delete(c.expected, volume)
	return e.CopyOrder, true
}

// Receive takes a volume from a peer that has been admitted, and tells it of any failure. The caller closes conn afterwards.
func (c *Copier) Receive(ctx context.Context, order wire.CopyOrder, conn net.Conn) error {
	// The link outlives a job that fails, so that the sender hears why.
	linkCtx, drop := context.WithCancelCause(ctx)
	defer drop(nil)
	defer context.AfterFunc(linkCtx, func() { _ = conn.SetDeadline(time.Now()) })()
	peer := newLink(linkCtx, drop, conn, 0)
	ctx, _, end := c.begin(linkCtx, order.Volume)
	err := c.receive(ctx, order, peer)
	if end(); err != nil {
		_ = peer.send(frame{Error: wire.Text(err.Error())}) // the link may be what failed
	}
	// To close with data unread would reset the connection, and could lose the last that was sent.
	peer.drain()
	return err
}

func (c *Copier) receive(ctx context.Context, order wire.CopyOrder, peer *link) (err error) {
	var first frame
	for first.Volume == nil && err == nil {
		first, err = peer.receive()
	}
	if err == nil {
		err = c.prepare(ctx, order, *first.Volume)
	}
	if err != nil {
		return err
	}
	j := jobReceive
	if order.MayReplace {
		j = jobReplace
	}
	_, err = c.runAlone(ctx, order.Volume, j, peer, func(wire.CopyStatus) {})
	return err
}

// prepare gives this node a volume with the source's options and labels.
func (c *Copier) prepare(ctx context.Context, order wire.CopyOrder, wanted volumeSpec) error {
	switch have, err := c.inspect(ctx, order.Volume); {
	case errdefs.IsNotFound(err):
	case err != nil || maps.Equal(have.Options, wanted.Options) && maps.Equal(have.Labels, wanted.Labels):
		return err
	case !order.MayReplace:
		return errors.New("the volume there has other options or labels")
	default:
		if err := c.remove(ctx, order.Volume); err != nil {
			return err
		}
	}
	_, err := c.engine.VolumeCreate(ctx, client.VolumeCreateOptions{Name: order.Volume, Driver: "local", DriverOpts: wanted.Options, Labels: wanted.Labels})
	return err
}

// Sum returns a status with the volume's checksum.
func (c *Copier) Sum(ctx context.Context, volume string) (wire.CopyStatus, error) {
	ctx, _, end := c.begin(ctx, volume)
	defer end()
	if _, err := c.inspect(ctx, volume); err != nil {
		return wire.CopyStatus{}, err
	}
	return c.run(ctx, volume, jobSum, nil, func(wire.CopyStatus) {})
}

// Remove deletes a volume that nothing is running with.
func (c *Copier) Remove(ctx context.Context, volume string) error {
	ctx, _, end := c.begin(ctx, volume)
	defer end()
	return c.remove(ctx, volume)
}

func (c *Copier) remove(ctx context.Context, volume string) error {
	if err := c.checkUnused(ctx, volume); err != nil {
		return err
	}
	listed, err := c.engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("volume", volume)})
	if err != nil {
		return err
	}
	for _, found := range listed.Items {
		// Swarm keeps the containers of tasks that have ended, and they keep the volume. Anyone else's are not ours to remove.
		if found.Labels["com.docker.swarm.task.id"] == "" {
			return fmt.Errorf("%s, which is stopped, has the volume %s; remove that first", userOf(found), volume)
		}
		if _, err := c.engine.ContainerRemove(ctx, found.ID, client.ContainerRemoveOptions{}); err != nil && !errdefs.IsNotFound(err) {
			return err
		}
	}
	if _, err := c.engine.VolumeRemove(ctx, volume, client.VolumeRemoveOptions{}); !errdefs.IsNotFound(err) {
		return err
	}
	return nil
}
