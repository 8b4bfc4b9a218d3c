package placement

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Rule names something that can rule a node out.
type Rule string

// The rules. Those down to RuleMaxPerNode are Swarm's own.
const (
	RuleDown         Rule = "down"
	RuleAvailability Rule = "availability"
	RuleConstraint   Rule = "constraint"
	RulePlatform     Rule = "platform"
	RulePlugin       Rule = "plugin"
	RuleReservation  Rule = "reservation"
	RuleGeneric      Rule = "generic-resource"
	RuleHostPort     Rule = "host-port"
	RuleMaxPerNode   Rule = "max-per-node"
	// RuleAttribute rules out a node whose level of an attribute is below the required one.
	RuleAttribute Rule = "attribute"
	RuleWith      Rule = "with"
	RuleApart     Rule = "apart"
	// RuleNetwork rules out all but the node of the services that share a local network.
	RuleNetwork Rule = "network"
	// RuleData rules out all but the node that has a replica's local data, and RuleUnmovable all but the one it is on.
	RuleData      Rule = "data"
	RuleUnmovable Rule = "unmovable"
	RuleBind      Rule = "bind-source"
	// RuleAddresses rules out a node whose address pools have no subnet left for a network.
	RuleAddresses Rule = "addresses"
	// RuleFree rules out a node that does not have a firm memory or disk demand free.
	RuleFree Rule = "free"
)

// Rejection records one rule ruling out one node.
type Rejection struct {
	Rule Rule
	// Subject is what the rule asked for: a constraint, a port, a resource's name.
	Subject string
	// Found is what the node has instead, for the rules that compare text.
	Found string
	// Need and Have are set by the rules that compare amounts. RuleReservation
	// and RuleFree count in the unit of Resource.
	Need, Have int64
	Resource   Resource
}

const liftsTheHold = "the label `swarmplace.data: shared` lifts that for a path that is the same on every node, and `disposable` for data that may be lost"

// String gives the rejection as a phrase about the node.
func (r Rejection) String() string {
	switch r.Rule {
	case RuleDown:
		return "node is down"
	case RuleAvailability:
		return "availability is " + r.Found
	case RuleConstraint:
		if r.Found == "" {
			return fmt.Sprintf("constraint %q not met (not set on this node)", r.Subject)
		}
		return fmt.Sprintf("constraint %q not met (it is %q)", r.Subject, r.Found)
	case RulePlatform:
		return fmt.Sprintf("platform is %s, but the image is for %s", r.Found, r.Subject)
	case RulePlugin:
		return "lacks the " + r.Subject
	case RuleReservation:
		return r.shortfall("reserves", "unreserved", r.Resource.Format)
	case RuleFree:
		return r.shortfall("needs", "free", r.Resource.Format)
	case RuleGeneric:
		if r.Found != "" {
			return fmt.Sprintf("has no %s, but has %s; ask for that kind under deploy.resources.reservations.generic_resources", r.Subject, r.Found)
		}
		return r.shortfall("reserves", "unreserved", func(n int64) string { return strconv.FormatInt(n, 10) })
	case RuleAttribute:
		return fmt.Sprintf("%s level is %d, and %d is required", r.Subject, r.Have, r.Need)
	case RuleWith:
		if r.Found != "" {
			return fmt.Sprintf("shares the volume %s with %s, which is not here (%s)", r.Found, r.Subject, liftsTheHold)
		}
		return "must be with " + r.Subject + ", which is not here"
	case RuleNetwork:
		return fmt.Sprintf("must be on one host with %s, since the network %s does not span hosts", r.Found, r.Subject)
	case RuleApart:
		return "must be apart from " + r.Subject + ", which is here"
	case RuleData:
		return "its data is on " + r.Subject + " (" + liftsTheHold + ")"
	case RuleUnmovable:
		return "it is labelled as not movable"
	case RuleBind:
		return "has no " + r.Subject + " to bind-mount"
	case RuleAddresses:
		return "has no addresses left for the network " + r.Subject + " (run `docker network prune` there, or widen default-address-pools in its daemon.json)"
	case RuleHostPort:
		return fmt.Sprintf("host port %s is taken", r.Subject)
	case RuleMaxPerNode:
		return fmt.Sprintf("already at max_replicas_per_node (%d)", r.Have)
	}
	return string(r.Rule)
}

func (r Rejection) shortfall(verb, state string, format func(int64) string) string {
	return fmt.Sprintf("%s %s short (%s %s, %s %s)",
		r.Subject, format(r.Need-r.Have), verb, format(r.Need), format(r.Have), state)
}

// A reason names this many causes, and this many nodes for each, so that it
// stays one readable line on a cluster of a thousand.
const (
	maxCausesInReason = 6
	maxNodesInCause   = 3
)

// Reason says in one line why replicas are unplaced or an update stalls, and is otherwise empty.
func (s ServicePlan) Reason() string {
	switch {
	case s.Stalls:
		return "a start-first update would hang, as no node has room for a new task while the old one runs: " + s.causes()
	case s.Unplaced > 0:
		return s.causes()
	}
	return ""
}

func (s ServicePlan) causes() string {
	var causes []string
	nodesByCause := map[string][]string{}
	for _, verdict := range s.Verdicts {
		if len(verdict.Rejections) == 0 {
			continue
		}
		cause := verdict.Rejections[0].String()
		if nodesByCause[cause] == nil {
			causes = append(causes, cause)
		}
		nodesByCause[cause] = append(nodesByCause[cause], verdict.Node)
	}
	if len(causes) == 0 {
		return "waiting for Swarm to assign a node"
	}
	slices.SortStableFunc(causes, func(a, b string) int { return len(nodesByCause[b]) - len(nodesByCause[a]) })
	for i, cause := range causes {
		causes[i] = abridge(nodesByCause[cause], maxNodesInCause, ", ") + ": " + cause
	}
	return abridge(causes, maxCausesInReason, "; ")
}

func abridge(items []string, limit int, separator string) string {
	if len(items) <= limit {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:limit], separator), separator, len(items)-limit)
}

// Warning is something that the operator should know, but that does not stop a plan.
type Warning struct {
	Kind    WarningKind
	Service string
	Node    string
	// Other is the other service in a rule, or a preference.
	Other string
	// Detail is the shared volume for WarnTied and WarnOwnCopies, and any known reason for WarnUnrelieved.
	Detail string
	// Resource and Percent give the load, for WarnOverCeiling and WarnUnrelieved.
	Resource Resource
	Percent  float64
}

// WarningKind is what a warning is about.
type WarningKind string

// The kinds of warning.
const (
	// WarnOverCeiling: the plan adds to a node that ends above the ceiling.
	WarnOverCeiling WarningKind = "over-ceiling"
	// WarnUnrelieved: a rebalance leaves a node above the ceiling.
	WarnUnrelieved WarningKind = "unrelieved"
	// WarnCutShort: the search for moves used up its budget, and the plan is its best so far.
	WarnCutShort WarningKind = "cut-short"
	// WarnPendingTask: room cannot be made on a node, since Swarm would give it to another service's pending task.
	WarnPendingTask WarningKind = "pending-task"
	// WarnPassedOver: a rebalance moves nothing from or to a node, since it has no fresh sample.
	WarnPassedOver WarningKind = "passed-over"
	// WarnStaleNode: the plan adds to a node that has no fresh sample, while others have one.
	WarnStaleNode WarningKind = "stale-node"
	// WarnStalled: the plan adds to a node whose tasks wait for Resource.
	WarnStalled WarningKind = "stalled"
	// WarnOneNode: every one of a service's several replicas is on one node.
	WarnOneNode WarningKind = "one-node"
	// WarnStuck: a service had replicas without a node before, and still has.
	WarnStuck WarningKind = "stuck"
	// WarnNowhere: no node meets a global service's constraints.
	WarnNowhere WarningKind = "nowhere"
	// WarnAwayFromHome: a service runs on another node than the one recorded for its data.
	WarnAwayFromHome WarningKind = "away-from-home"
	// WarnUnseenVolumes: a service gets new volumes, though nodes without a fresh sample may hold old ones.
	WarnUnseenVolumes WarningKind = "unseen-volumes"
	// WarnTied: two services are held to one node, since they share a volume.
	WarnTied WarningKind = "tied"
	// WarnOwnCopies: a held service shares a volume with one that has a copy of it on each of its nodes.
	WarnOwnCopies WarningKind = "own-copies"
	// WarnSlotVolume: the volume of a new replica's slot is on several nodes, or on one that cannot take the replica.
	WarnSlotVolume WarningKind = "slot-volume"
	// WarnCollides: replicas that share a volume, a path or the host's ports also share a node.
	WarnCollides WarningKind = "collides"
	// WarnZoneEmptied: a scale-down leaves a group of a spread preference empty.
	WarnZoneEmptied WarningKind = "zone-emptied"
	// WarnTakesTurns: there is room for only some of a job's tasks at a time.
	WarnTakesTurns WarningKind = "takes-turns"
	// WarnUnknownPeer: a rule names a service that does not exist yet.
	WarnUnknownPeer WarningKind = "unknown-peer"
	// WarnNotWith, WarnNotApart and WarnNotPreferred: a preference is not met,
	// or replicas that the plan does not place stand against a hard rule.
	WarnNotWith      WarningKind = "not-with"
	WarnNotApart     WarningKind = "not-apart"
	WarnNotPreferred WarningKind = "not-preferred"
)

// String gives the warning as a sentence.
func (w Warning) String() string {
	switch w.Kind {
	case WarnOverCeiling:
		return fmt.Sprintf("%s is expected at %.0f%% %s, over the ceiling", w.Node, w.Percent, w.Resource)
	case WarnUnrelieved:
		return strings.TrimSuffix(fmt.Sprintf("%s stays at %.0f%% %s, over the ceiling: %s", w.Node, w.Percent, w.Resource, w.Detail), ": ")
	case WarnTied:
		return fmt.Sprintf("%s and %s are held to one node, since they share the volume %s; %s", w.Service, w.Other, w.Detail, liftsTheHold)
	case WarnOwnCopies:
		return fmt.Sprintf("%s is held to one node's copy of the volume %s, while %s uses a copy on each of its nodes; %s", w.Service, w.Detail, w.Other, liftsTheHold)
	case WarnSlotVolume:
		return fmt.Sprintf("a replica of %s may start without its data: its volume %s is on %s, and it needs one such node that can take it", w.Service, w.Other, w.Node)
	case WarnCollides:
		return fmt.Sprintf("replicas of %s share %s, and there the same writable volume or path, or the host's ports; "+
			"if they must not, set max_replicas_per_node: 1", w.Service, w.Node)
	case WarnZoneEmptied:
		return fmt.Sprintf("%s is left with no replica in the spread group of %s; `swarmplace rebalance` mends that where they can move", w.Service, w.Node)
	case WarnTakesTurns:
		return "there is not room for all the tasks of " + w.Service + " at once, so they take turns: Swarm starts one when another ends"
	case WarnCutShort:
		return "the search for moves used up its budget, and this is its best so far; a longer --budget searches further"
	case WarnPendingTask:
		return fmt.Sprintf("no room can be made on %s, since Swarm would give it to a pending task of %s; scale that down, or let it yield", w.Node, w.Service)
	case WarnPassedOver:
		return w.Node + " has no fresh sample, so nothing moves from or to it"
	case WarnStaleNode:
		return w.Node + " has no fresh sample, so it was judged on reservations and estimates"
	case WarnStalled:
		return fmt.Sprintf("the tasks on %s are stalling for %s, so it has less room than its load suggests", w.Node, w.Resource)
	case WarnOneNode:
		return fmt.Sprintf("all replicas of %s are on %s", w.Service, w.Node)
	case WarnStuck:
		return w.Service + " already had replicas without a node, and still has"
	case WarnAwayFromHome:
		return fmt.Sprintf("%s runs on %s, but the home of its data is %s; name the real copy with `swarmplace data adopt %[1]s NODE`", w.Service, w.Node, w.Other)
	case WarnUnseenVolumes:
		return fmt.Sprintf("no volume of %s was found, but nodes with no fresh sample (%s) were not searched; "+
			"if one has its data, run `swarmplace data adopt %[1]s NODE`", w.Service, w.Node)
	case WarnUnknownPeer:
		return fmt.Sprintf("a rule of %s names %s, but there is no such service yet", w.Service, w.Other)
	case WarnNotWith:
		return fmt.Sprintf("%s is on %s without %s", w.Service, w.Node, w.Other)
	case WarnNotApart:
		return fmt.Sprintf("%s shares %s with %s", w.Service, w.Node, w.Other)
	case WarnNotPreferred:
		return fmt.Sprintf("%s is on %s, against its preference for %s", w.Service, w.Node, w.Other)
	case WarnNowhere:
		return fmt.Sprintf("no node qualifies for the global service %s, so it will run nowhere for now", w.Service)
	}
	return string(w.Kind)
}
