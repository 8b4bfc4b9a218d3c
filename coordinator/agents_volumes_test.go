package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/testkit/memswarm"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// The scripted agents keep one volume. The services whose names begin with s_db use it.
const (
	scriptedVolume      = "s_data"
	scriptedVolumeBytes = 100 * mib
)

func usesVolume(service string) bool { return strings.HasPrefix(service, "s_db") }

// rowOf is what a task writes when it begins to run and when it ends, so that a copy made in between lacks something.
func rowOf(event memswarm.TaskEvent, earlier []memswarm.TaskEvent) string {
	hasRun := slices.ContainsFunc(earlier, func(e memswarm.TaskEvent) bool { return e.TaskID == event.TaskID && isHealthy(e) })
	if usesVolume(event.Service) && (isHealthy(event) || hasRun && event.State == swarm.TaskStateShutdown) {
		return fmt.Sprint(event.TaskID, " ", event.State)
	}
	return ""
}

// writeRows brings the volumes up to date with what the tasks have done.
func (a *agents) writeRows() {
	events := a.cluster.Events()
	a.with(func(s *agentScript) {
		for ; s.eventsWritten < len(events); s.eventsWritten++ {
			event := events[s.eventsWritten]
			row, rows := rowOf(event, events[:s.eventsWritten]), s.host(event.Node).rows
			if row != "" && rows[scriptedVolume] != nil {
				rows[scriptedVolume] = append(rows[scriptedVolume], row)
			}
		}
	})
}

func usersOn(host memswarm.Host) (users []string) {
	for _, task := range host.Containers {
		if usesVolume(task.Service) {
			users = append(users, task.Service)
		}
	}
	return users
}

func (h *hostScript) measure(host memswarm.Host, volumes []string) map[string]wire.VolumeSize {
	sizes := map[string]wire.VolumeSize{}
	maps.Copy(sizes, h.sizes)
	for _, volume := range volumes {
		if rows, exists := h.rows[volume]; exists {
			sizes[volume] = wire.VolumeSize{Driver: "local", Entries: int64(len(rows)), DiskBytes: scriptedVolumeBytes, Users: usersOn(host)}
		}
	}
	return sizes
}

// copy takes a second, and keeps the checks of a real agent.
func (a *agents) copy(ctx context.Context, nodeID, peerID string, order wire.CopyOrder, _ func(wire.CopyStatus)) (last wire.CopyStatus) {
	var fault func(wire.CopyOrder) error
	if a.with(func(s *agentScript) { fault = s.copyFault }); fault != nil {
		if err := fault(order); err != nil {
			return last.Ended(err)
		}
	}
	if err := a.begin(peerID, order); err != nil {
		return last.Ended(err)
	}
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
		return last.Ended(ctx.Err())
	}
	a.writeRows()
	hosts := map[string]memswarm.Host{}
	for _, host := range a.cluster.Hosts() {
		hosts[host.ID] = host
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	own := a.script.host(hosts[nodeID].Name).rows
	switch order.Action {
	case wire.CopyRemove:
		delete(own, order.Volume)
	case wire.CopySend:
		peer := a.script.host(hosts[peerID].Name).rows
		if len(usersOn(hosts[peerID])) > 0 || order.IsFinal && len(usersOn(hosts[nodeID])) > 0 {
			a.cluster.t.Error("a volume was copied while it was in use")
		}
		peer[order.Volume], last.Begun = slices.Clone(own[order.Volume]), true
	}
	last.Sum = fmt.Sprint(len(own[order.Volume]))
	return last.Ended(nil)
}

// begin leaves a part of a copy that is cut short, before anything is reported.
func (a *agents) begin(peerID string, order wire.CopyOrder) (err error) {
	a.on(strings.TrimPrefix(peerID, "id"), func(h *hostScript) {
		switch {
		case order.Action != wire.CopySend:
		case h.rows[order.Volume] == nil:
			h.rows[order.Volume] = []string{"a part"}
		case !order.MayReplace:
			err = errors.New("the volume there already holds files")
		}
	})
	return err
}

func (a *agents) rowsOn(node string) (rows []string) {
	a.writeRows()
	a.on(node, func(h *hostScript) { rows = slices.Clone(h.rows[scriptedVolume]) })
	return rows
}

func (a *agents) store(node string, rows ...string) {
	a.on(node, func(h *hostScript) { h.rows[scriptedVolume] = rows })
}

// wantWhole checks that a node's copy has all that was ever written, and that the volume never had users on two nodes.
func (c *cluster) wantWhole(node string) {
	c.t.Helper()
	want, users := []string{"first"}, map[string]string{}
	events := c.Events()
	for i, event := range events {
		if row := rowOf(event, events[:i]); row != "" {
			want = append(want, row)
		}
		if delete(users, event.TaskID); usesVolume(event.Service) && (event.State == swarm.TaskStateStarting || event.State == swarm.TaskStateRunning) {
			users[event.TaskID] = event.Node
		}
		if nodes := slices.Compact(slices.Sorted(maps.Values(users))); len(nodes) > 1 {
			c.t.Fatalf("at %s the volume was in use on %v", stamp(event.At), nodes)
		}
	}
	wantEqual(c, "the rows on "+node, c.agents.rowsOn(node), want)
}
