// Package agentlink is what a coordinator needs of the agent on its own host.
// It is apart from package agent so that none of it is promised to other programs.
package agentlink

import (
	"context"
	"net"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

// Link holds functions that are safe for concurrent use.
type Link struct {
	// Load returns the latest load of every node that has reported. It has no nodes on
	// a worker. The caller must not change the maps, images and volumes in it.
	Load func() wire.ClusterLoad
	// Sample returns this host's latest load and its age. There is none while the agent waits for its engine.
	Sample func() (load metrics.Host, age time.Duration, exists bool)
	// Members returns the sorted IDs of the agents that gossip believes to be alive, this one included.
	Members func() []string
	// IsManager is true on a Swarm manager, as of the engine's last answer, and on the coordinator of plain engines.
	IsManager func() bool
	// IsLeader is some seconds old, so it is no lock. It is false while the engine does not answer.
	IsLeader func() bool
	// Send has a node's agent carry out an order. It works on a manager only.
	Send func(ctx context.Context, nodeID string, order wire.Order) wire.Answer
	// Copy has a node's agent carry out an order about a volume, and returns the last status. It works on a manager
	// only. peerID names the node that it is sent to, if it is. report is called at each [wire.CopyBeat].
	Copy func(ctx context.Context, nodeID, peerID string, order wire.CopyOrder, report func(wire.CopyStatus)) wire.CopyStatus
	// ShareHistory says where the agent gets the usage history that another manager asks for.
	ShareHistory func(export func() []byte)
	// Fleet is empty unless the agent coordinates plain engines.
	Fleet func() Fleet
	// Listen returns a listener for the connections of remote commands.
	Listen func() net.Listener
}

// Fleet is a cluster of plain engines, as its coordinator sees it.
type Fleet struct {
	// Self is empty until the engine has answered.
	Self string
	// Addresses is keyed by the ID of each agent that is alive.
	Addresses map[string]string
	// Rivals lists the addresses of other coordinators, and Strangers those of agents on Swarm nodes.
	Rivals, Strangers []string
}
