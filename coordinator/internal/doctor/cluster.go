package doctor

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// ExamineCluster checks the cluster, whose agents use port. It writes nothing.
func ExamineCluster(ctx context.Context, e *operate.Executor, port int, operatorKeyPath string) ([]Finding, error) {
	view, err := e.Backend.Read(ctx)
	if err != nil {
		return nil, err
	}
	load, loadErr := e.Agent.Load(ctx)
	cluster := observe.Join(view.Inventory(), load)
	var f findings
	if loadErr != nil {
		f.add("agents", Warning, loadErr.Error(), "start it with `systemctl start swarmplace`, and see `journalctl -u swarmplace`")
	} else {
		f.examineAgents(ctx, &cluster, load, port)
		f.examineKeys(&cluster, load, operatorKeyPath)
	}
	f.examineNodes(cluster.Snapshot.Nodes)
	inventory := cluster.Inventory()
	f.examineSteering(inventory)
	f.examineMaintenance(inventory)
	f.examineHomes(&cluster)
	f.about("data", Warning, inventory.UnenforcedLevels, "a failover would ignore the required levels of %s", "deploy their stacks with swarmplace")
	f.otherwise("data", "every hold is in place")
	for _, warning := range cluster.Warnings {
		f.add("records", Warning, warning, "correct what it names")
	}
	return f, nil
}

func (f *findings) examineMaintenance(inventory *backend.Inventory) {
	var left []string
	for _, node := range inventory.Maintenance.Nodes {
		if name := inventory.NodeName(node.ID); name != "" && node.Stage != backend.StageDone {
			left = append(left, name)
		}
	}
	f.about("maintain", Warning, left, "a run of `swarmplace maintain` has yet to finish %s", "if it has stopped, run the same command again")
}

func (f *findings) examineSteering(inventory *backend.Inventory) {
	var labelled, unfinished []string
	for _, left := range inventory.Leftovers {
		switch {
		case left.DelayedBy != "":
			delayed := Finding{"gates", Warning, "the steering of " + left.Service + " cannot be cleared up yet: " + left.DelayedBy, "settle that, and run `swarmplace doctor --fix`"}
			if !slices.Contains(*f, delayed) {
				*f = append(*f, delayed)
			}
		case left.Node != "":
			labelled = append(labelled, left.Node)
		default:
			unfinished = append(unfinished, left.Service)
		}
	}
	const fix = "run `swarmplace doctor --fix`"
	f.about("gates", Fault, slices.Compact(labelled), "an interrupted operation has left labels, which can block a failover, on %s", fix)
	f.about("gates", Fault, unfinished, "an interrupted operation has left a steering spec, or a pending task, in %s", fix)
	f.about("gates", Warning, inventory.Operations, "the cluster's lock is held by %s", "if that is no longer under way, "+fix)
	f.about("updates", Fault, inventory.OldPorts, "a change of ports has not reached every task of %s", "run `docker service update --force` on each")
	f.otherwise("gates", "nothing is left of any operation")
	if !inventory.Plain {
		f.about("scheduler", Fault, inventory.Unscheduled, "Swarm's scheduler has stopped assigning: it has not looked at the pending tasks of %s",
			"restart Docker on the manager that `docker node ls` shows as the leader; before Engine 28.3, a service with two placement preferences can cause this")
		f.otherwise("scheduler", "no task is waiting for Swarm's scheduler")
	}
}

func (f *findings) examineHomes(cluster *observe.Cluster) {
	for _, home := range cluster.Snapshot.Homes {
		if cluster.Service(home.Service) != nil && cluster.Node(home.Node) == nil {
			f.add("data", Fault, fmt.Sprintf("%s cannot run, since its data is on %s", home.Service, home.Node),
				fmt.Sprintf("run `swarmplace data adopt %s NODE` with the node that has the data now", home.Service))
		}
	}
	for _, lost := range cluster.LostHolds() {
		if cluster.Node(lost.Node) != nil || lost.RunsOn != "" {
			f.add("data", Fault, lost.Fault(), lost.Remedy())
		}
	}
}

// examineKeys goes by the agent.key beside the operator's if that can be read, and otherwise by the first agent's.
func (f *findings) examineKeys(cluster *observe.Cluster, load wire.ClusterLoad, operatorKeyPath string) {
	wanted, source := "", filepath.Join(filepath.Dir(operatorKeyPath), keys.AgentFile)
	if shared, err := keys.LoadAgent(source); err == nil && operatorKeyPath != "" {
		wanted = shared.Digest()
	}
	var behind []string
	for i := range cluster.Snapshot.Nodes {
		node := &cluster.Snapshot.Nodes[i]
		switch report := slices.IndexFunc(load.Nodes, func(n wire.NodeLoad) bool { return n.NodeID == node.ID }); {
		case report < 0 || node.Stale:
		case wanted == "":
			wanted, source = load.Nodes[report].Keys, "the agent on "+node.Name
		case wanted != load.Nodes[report].Keys:
			behind = append(behind, node.Name)
		}
	}
	f.about("keys", Fault, behind, "the agent runs with other keys than "+strings.ReplaceAll(source, "%", "%%")+" has, on %s",
		"copy the newest agent.key there, and run `systemctl reload swarmplace`, before the next step of a rotation")
}

func (f *findings) examineAgents(ctx context.Context, cluster *observe.Cluster, load wire.ClusterLoad, port int) {
	reports := map[string]*wire.NodeLoad{}
	for i := range load.Nodes {
		reports[load.Nodes[i].NodeID] = &load.Nodes[i]
	}
	var silent []*placement.Node
	var down, stale, noGossip, noSpeed []string
	for i := range cluster.Snapshot.Nodes {
		node := &cluster.Snapshot.Nodes[i]
		switch report := reports[node.ID]; {
		case node.Down:
			down = append(down, node.Name)
		case report == nil:
			silent = append(silent, node)
		case node.Stale:
			stale = append(stale, fmt.Sprintf("%s (%s old)", node.Name, report.Age.Round(time.Second)))
		default:
			if !slices.Contains(load.Members, node.ID) {
				noGossip = append(noGossip, node.Name)
			}
			if node.Capacity.NetworkBitsPerSec == 0 {
				noSpeed = append(noSpeed, node.Name)
			}
		}
	}
	closed, open := probe(ctx, silent, port)
	f.about("agents", Warning, down, "the engine is down on %s", "start it, or remove the node")
	f.about("agents", Warning, closed, fmt.Sprintf("no agent answers on TCP port %d of %%s", port), "start the agent there, or open the port")
	f.about("agents", Warning, open, "an agent listens but does not report on %s", "copy this host's agent.key there, let it reach this host's port, and read its log")
	f.about("agents", Fault, load.Strangers, "the cluster mixes Swarm nodes and plain engines, at %s", "join that engine to the Swarm, or stop its agent")
	f.otherwise("agents", fmt.Sprintf("all %d nodes report", len(cluster.Snapshot.Nodes)))
	f.about("ports", Warning, noGossip, "reports arrive, but gossip does not, from %s", fmt.Sprintf("open port %d for UDP and TCP between all nodes", port))
	f.otherwise("ports", "gossip reaches every node that reports")
	f.about("samples", Warning, stale, "the sample is stale, or lacks CPU or memory, from %s", "read the agent's log there")
	f.otherwise("samples", "every sample is fresh")
	f.about("links", Warning, noSpeed, "the link's speed is unknown, so network load does not count, on %s", "set `capacity: network=1Gbit`, or the real rate, in the agent's configuration")
	f.otherwise("links", "every link's speed is known")
	for _, node := range cluster.Snapshot.Nodes {
		if report := reports[node.ID]; !node.Stale && report.Traffic != nil && report.Traffic.Error != "" {
			f.add("traffic", Warning, "on "+node.Name+", "+report.Traffic.Error, "mend that, or set `traffic: false` there")
		}
	}
}

// probe sorts the nodes' names by whether anything listens on their port.
func probe(ctx context.Context, nodes []*placement.Node, port int) (closed, open []string) {
	listens := make([]bool, len(nodes))
	var group errgroup.Group
	group.SetLimit(parallelProbes)
	for i, node := range nodes {
		group.Go(func() error {
			conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(node.Address, strconv.Itoa(port)))
			listens[i] = err == nil && conn.Close() == nil
			return nil
		})
	}
	_ = group.Wait()
	for i, node := range nodes {
		if listens[i] {
			open = append(open, node.Name)
		} else {
			closed = append(closed, node.Name)
		}
	}
	return closed, open
}
