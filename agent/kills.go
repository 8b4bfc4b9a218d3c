package agent

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/wire"
)

// killWatch finds the out-of-memory kills that the engine does not report, as on some kernels with cgroup v1.
// A container counts as killed for memory if it dies of a SIGKILL that the engine did not send, and the kernel has counted a kill.
type killWatch struct {
	// count returns the kernel's count of such kills, and explained is how many of those are old or have been put down to a container.
	count     func() uint64
	explained uint64
	// known holds the IDs of the containers that the engine has sent a SIGKILL, or has itself reported as out of memory.
	known map[string]bool
}

func newKillWatch(count func() uint64) *killWatch {
	return &killWatch{count: count, explained: count(), known: map[string]bool{}}
}

// forget keeps the kill of some other process from being put down to a container much later.
func (w *killWatch) forget() { w.explained = w.count() }

// isOutOfMemory takes every container event, and reports whether it is a death for want of memory that the engine has not reported.
func (w *killWatch) isOutOfMemory(event events.Message) bool {
	const sigkill, exitOfSigkill = "9", "137"
	id, attributes := event.Actor.ID, event.Actor.Attributes
	if event.Action == events.ActionKill && attributes["signal"] == sigkill {
		w.known[id] = true
	}
	if event.Action == events.ActionOOM {
		w.known[id] = true
		w.forget()
	}
	if event.Action != events.ActionDie && event.Action != events.ActionDestroy {
		return false
	}
	isKnown := w.known[id]
	delete(w.known, id)
	if isKnown || attributes["exitCode"] != exitOfSigkill || w.count() <= w.explained {
		return false
	}
	w.explained++
	return true
}

// kernelKills is zero where the kernel does not say. The count is the whole host's, also from within a container.
func kernelKills() (count uint64) {
	text, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(text), "\noom_kill ")
	_, _ = fmt.Sscan(rest, &count)
	return count
}

// killsReportedFor lets a manager's agent that was away for a moment hear of a kill.
const killsReportedFor = 5 * time.Minute

type recentKill struct {
	wire.Kill
	at time.Time
}

// noteKill records an out-of-memory kill. The container may have died before it was ever listed.
func (a *Agent) noteKill(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	c, known := a.containers.get().running[id]
	if !known {
		result, err := a.config.Engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
		if err != nil {
			a.log.Warn("a container ran out of memory, and cannot be inspected", "container", id, "error", err)
			return
		}
		c = describe(&result.Container)
	}
	kill := wire.Kill{ContainerID: id, Service: c.service, Image: c.image, MemoryBytes: c.memoryLimitBytes}
	if report := a.report.get(); report != nil {
		if i := slices.IndexFunc(report.roster.Containers, func(c wire.Container) bool { return c.ID == id }); i >= 0 && kill.MemoryBytes == 0 {
			kill.MemoryBytes = report.use[i].Used().MemoryBytes
		}
		// A limit above the node's memory is not what the container ran into.
		kill.MemoryBytes = min(kill.MemoryBytes, report.host.Capacity.MemoryBytes)
	}
	kills := slices.DeleteFunc(slices.Clone(a.kills.get()), func(k recentKill) bool { return k.ContainerID == id })
	a.kills.set(append(kills[max(0, len(kills)+1-wire.MaxKills):], recentKill{kill, time.Now()}))
}

func (a *Agent) recentKills() (kills []wire.Kill) {
	for _, kill := range a.kills.get() {
		if time.Since(kill.at) < killsReportedFor {
			kills = append(kills, kill.Kill)
		}
	}
	return kills
}
