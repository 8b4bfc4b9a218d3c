package swarm

import (
	"context"
	"time"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// askLimit keeps a silent agent from holding up the operation that it could only describe.
const askLimit = 2 * time.Second

// explainExits gives an error to each task that has just ended with code 0 and is restarted.
// Swarm keeps none for an unhealthy container that stops cleanly, so only its node's agent can tell.
func (b *Backend) explainExits(ctx context.Context, v view) {
	for id, service := range v.services {
		for _, task := range v.tasks[id] {
			status := &task.Status
			isExit := swarmrules.IsComplete(task) && status.Err == "" && status.ContainerStatus != nil && servicespec.RestartsAlways(&service.Spec)
			if !isExit || b.age(task.UpdatedAt) > recentRestart && !swarmrules.IsScheduled(&service.Spec) {
				continue
			}
			if _, wasAsked := b.exits.Load(task.ID); !wasAsked {
				b.exits.Store(task.ID, b.askWhyItEnded(ctx, task.NodeID, status.ContainerStatus.ContainerID))
			}
			reason, _ := b.exits.Load(task.ID)
			status.Err = reason.(string)
		}
	}
}

func (b *Backend) askWhyItEnded(ctx context.Context, nodeID, containerID string) string {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	answers, _ := b.send(ctx, wire.Orders{NodeIDs: []string{nodeID}, Order: wire.Order{Container: containerID}}) // then it stays unknown
	switch unhealthy := answers[nodeID].Unhealthy; {
	case unhealthy == nil:
		return ""
	case *unhealthy:
		return swarmrules.Unhealthy
	}
	return swarmrules.Exited
}
