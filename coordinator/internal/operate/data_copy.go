package operate

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/units"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// transfer is one group's way from its home to another node.
type transfer struct {
	*Executor
	group
	options  MoveOptions
	from, to placement.Node
	ticket   string
	// began is on the cluster's clock.
	began time.Time
	// copies are the destination's, one for each volume.
	copies []backend.Copy
	// isIdle says that none of the services runs.
	isIdle bool
}

func newTransfer(e *Executor, cluster *observe.Cluster, g group, options MoveOptions) *transfer {
	t := &transfer{Executor: e, group: g, options: options, from: *cluster.Node(g.home), to: *cluster.Node(options.One.To), ticket: rand.Text()}
	t.began = e.Now().Add(cluster.Inventory().ClockOffset)
	t.isIdle = !slices.ContainsFunc(cluster.Tasks, func(task backend.Task) bool { return task.Node != "" && slices.Contains(g.services(), task.Service) })
	for _, volume := range g.volumeNames() {
		owner := slices.IndexFunc(g.services(), func(name string) bool { return slices.Contains(g.volumes[name], volume) })
		t.copies = append(t.copies, backend.Copy{
			Volume: volume, NodeID: t.to.ID, Service: g.services()[owner], SourceID: t.from.ID, Since: e.Now(),
			State: cluster.Inventory().Copy(volume, t.to.ID).State, Ticket: backend.TicketDigest(t.ticket),
		})
	}
	return t
}

func (t *transfer) names() string { return strings.Join(t.services(), ", ") }

// firstRecord gives the agents leave to copy. They may replace only what an earlier try wrote, or the operator has given up.
func (t *transfer) firstRecord(move DataMove) step {
	for i, volume := range move.Volumes {
		c := &t.copies[i]
		// A new volume is empty, unless it stands for a folder that may have files already.
		isOurs := volume.Resumes && c.State != backend.CopyAsked || !volume.Resumes && !volume.Replaces && t.sizes[volume.Name].Device == ""
		if c.State = backend.CopyAsked; isOurs || t.options.Data.Overwrite {
			c.State = backend.CopyPartial
		}
	}
	return recordCopies(t.copies)
}

// as returns the records of both sides' copies, in these states.
func (t *transfer) as(destination, source backend.CopyState) (copies []backend.Copy) {
	for _, c := range t.copies {
		c.State, c.Since = destination, t.Now()
		copies = append(copies, c, backend.Copy{Volume: c.Volume, NodeID: t.from.ID, Service: c.Service, State: source, Since: c.Since})
	}
	return copies
}

func (t *transfer) request(ctx context.Context, c backend.Copy, request wire.CopyRequest, report func(wire.CopyStatus)) (wire.CopyStatus, error) {
	request.Ticket, request.NodeID, request.Volume = t.ticket, c.NodeID, c.Volume
	return t.Agent.Copy(ctx, request, report)
}

const (
	// Copying goes on while the services run, until a pass is this quick, or is not much quicker than the last.
	quickPass = 3 * time.Second
	maxPasses = 6
	// progressEvery paces the lines about a long copy.
	progressEvery = 5 * time.Second
)

func (t *transfer) copyWhileRunning(ctx context.Context) error {
	t.noticef("copying %s from %s to %s", strings.Join(t.volumeNames(), ", "), t.from.Name, t.to.Name)
	for passes, before := 1, time.Duration(0); ; passes++ {
		took, err := t.pass(ctx, false)
		if err != nil || t.isIdle || took < quickPass || passes == maxPasses || passes > 1 && 3*took > 2*before {
			return err
		}
		before = took
	}
}

// pass copies what differs in each volume.
func (t *transfer) pass(ctx context.Context, isFinal bool) (time.Duration, error) {
	begun := t.Now()
	for i := range t.copies {
		c, started, shownAt := &t.copies[i], t.Now(), t.Now()
		var recordErr error
		own := func(status wire.CopyStatus) {
			if status.Begun && c.State == backend.CopyAsked {
				c.State = backend.CopyPartial
				recordErr = t.Backend.RecordCopies(ctx, *c)
			}
		}
		request := wire.CopyRequest{Action: wire.CopySend, IsFinal: isFinal, BitsPerSec: t.options.Data.BitsPerSec}
		last, err := t.request(ctx, *c, request, func(status wire.CopyStatus) {
			if own(status); t.Now().Sub(shownAt) >= progressEvery {
				shownAt = t.Now()
				t.noticef("%s", t.progress(c.Volume, status, t.Now().Sub(started)))
			}
		})
		if own(last); err != nil || recordErr != nil {
			return 0, fmt.Errorf("copy %s: %w", c.Volume, errors.Join(err, recordErr))
		}
		c.Sum = last.Sum
		t.noticef("%s: sent %s in %s", c.Volume, units.FormatBytes(last.ChangedBytes), t.Now().Sub(started).Round(100*time.Millisecond))
		if isFinal && last.Sockets > 0 {
			t.noticef("%s: left out its sockets, which only their programs can make", c.Volume)
		}
	}
	return t.Now().Sub(begun), nil
}

func (t *transfer) progress(volume string, status wire.CopyStatus, elapsed time.Duration) string {
	text := fmt.Sprintf("%s: %s", volume, units.FormatBytes(status.Bytes))
	if size := t.sizes[volume]; !size.Partial && size.Bytes > 0 {
		text += fmt.Sprintf(" of %s (%d%%)", units.FormatBytes(max(size.Bytes, status.Bytes)), min(100, 100*status.Bytes/size.Bytes))
	}
	return fmt.Sprintf("%s, %d files, sending %s a second", text, status.Entries, units.FormatBytes(int64(float64(status.ChangedBytes)/elapsed.Seconds())))
}

// ask gives one node's agent an order that takes it at most some seconds.
func (e *Executor) ask(ctx context.Context, node *placement.Node, order wire.Order) (wire.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*agentapi.Timeout)
	defer cancel()
	answers, err := e.Agent.Send(ctx, wire.Orders{NodeIDs: []string{node.ID}, Order: order})
	if unreachable := answers[node.ID].Unreachable; err == nil && unreachable != "" {
		err = fmt.Errorf("cannot reach the agent on %s: %s", node.Name, unreachable)
	}
	return answers[node.ID], err
}
