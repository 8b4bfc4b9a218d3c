package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"syscall"
)

const agentKey = "/etc/swarmplace/agent.key"

// ShareKeys makes new keys on the manager and gives the workers the agents' one.
func (l *Lab) ShareKeys(ctx context.Context) error {
	if _, err := l.Manager.Output(ctx, "sh", "-c", "rm -rf /etc/swarmplace && swarmplace init"); err != nil {
		return err
	}
	key, err := l.Manager.Output(ctx, "workload", "cat", agentKey)
	if err != nil {
		return err
	}
	return l.Each(func(n *Node) error { return n.WriteFile(ctx, agentKey, []byte(key)) })
}

// StartAgent starts `swarmplace agent` with these flags. Nothing restarts it if it ends.
func (n *Node) StartAgent(ctx context.Context, flags ...string) error {
	_, err := n.labnode(ctx, "", slices.Concat([]string{"agent-start", "swarmplace", "agent"}, n.plainFlags(), flags)...)
	return err
}

// StopAgent sends SIGTERM to the agent, if it runs, and waits for its end.
func (n *Node) StopAgent(ctx context.Context) error { return n.endAgent(ctx, syscall.SIGTERM) }

// KillAgent is StopAgent with SIGKILL.
func (n *Node) KillAgent(ctx context.Context) error { return n.endAgent(ctx, syscall.SIGKILL) }

func (n *Node) endAgent(ctx context.Context, signal syscall.Signal) error {
	_, err := n.labnode(ctx, "", "agent-stop", strconv.Itoa(int(signal)))
	return err
}

// AgentLog returns what the node's agents have printed since the last Reset.
func (n *Node) AgentLog(ctx context.Context) (string, error) {
	return n.labnode(ctx, "", "agent-log")
}

// A NodeLoad is one node of `swarmplace nodes --format json`.
type NodeLoad struct {
	Name     string    `json:"name"`
	Role     string    `json:"role"`
	Stale    bool      `json:"stale"`
	Class    string    `json:"class"`
	Capacity Resources `json:"capacity"`
	Used     Resources `json:"used"`
}

// Resources are the amounts that the lab's limits control.
type Resources struct {
	CPUs              float64 `json:"cpus"`
	MemoryBytes       int64   `json:"memory_bytes"`
	NetworkBitsPerSec int64   `json:"network_bits_per_sec"`
}

// Loads returns what the agents measure, as the manager sees it.
func (l *Lab) Loads(ctx context.Context) ([]NodeLoad, error) {
	printed, err := l.Manager.Output(ctx, "swarmplace", "nodes", "--format", "json")
	if err != nil {
		return nil, err
	}
	var report struct {
		Version int        `json:"version"`
		Nodes   []NodeLoad `json:"nodes"`
	}
	if err := json.Unmarshal([]byte(printed), &report); err != nil {
		return nil, fmt.Errorf("read the output of swarmplace nodes: %w", err)
	}
	if report.Version != 1 {
		return nil, fmt.Errorf("swarmplace nodes printed version %d, and the lab reads version 1", report.Version)
	}
	return report.Nodes, nil
}

// WaitLoad waits until the manager has a fresh sample of the node that satisfies ok.
func (n *Node) WaitLoad(ctx context.Context, ok func(NodeLoad) bool) error {
	return Wait(ctx, "the load of "+n.Name, func(ctx context.Context) error {
		loads, err := n.lab.Loads(ctx)
		if err == nil && !slices.ContainsFunc(loads, func(load NodeLoad) bool { return n.fresh(load) && ok(load) }) {
			err = fmt.Errorf("the manager sees %+v", loads)
		}
		return err
	})
}

func (n *Node) fresh(load NodeLoad) bool { return load.Name == n.Name && !load.Stale }

// WaitAgents waits until the manager has a fresh sample of every node.
func (l *Lab) WaitAgents(ctx context.Context) error {
	silent := l.Manager
	err := Wait(ctx, "a sample from every agent", func(ctx context.Context) error {
		loads, err := l.Loads(ctx)
		if err != nil {
			return err
		}
		for _, n := range l.Nodes {
			if !slices.ContainsFunc(loads, n.fresh) {
				silent = n
				return fmt.Errorf("none from %s", n.Name)
			}
		}
		return nil
	})
	if err != nil {
		if log, logErr := silent.AgentLog(ctx); logErr == nil {
			return fmt.Errorf("%w\nthe agent of %s printed:\n%s", err, silent.Name, lastLines(log))
		}
	}
	return err
}
