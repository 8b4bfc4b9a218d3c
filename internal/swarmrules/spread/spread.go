// Package spread states how far a spread preference can favour one node. Swarm splits the nodes into
// that one and all the others, and gives each new task to the side with fewer.
// It stands apart from swarmrules so that the planner needs no Docker types.
package spread

// Limit says why a replica could not be steered.
const Limit = "Swarm cannot be steered onto a node that holds half of the replicas already"

// Lead returns how many new tasks are sure to go to a node that holds onNode of a service's replicas.
// At 0 the next one may go either way.
func Lead(onNode, replicas int) int { return replicas - 2*onNode }

// Most returns how many of a service's replicas the node is sure to reach.
func Most(replicas int) int { return replicas / 2 }

// CanMove reports whether a replica is sure to reach a node. With no third node, the source is closed instead.
func CanMove(onSource, onDestination, replicas int) bool {
	return Lead(onDestination, replicas) > 0 || onSource+onDestination == replicas
}
