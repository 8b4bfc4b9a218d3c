package lab

import (
	"context"
	"errors"
	"sync"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// ResetAs is [Lab.Reset] into a Swarm, or with noSwarm into a cluster of plain engines.
func (l *Lab) ResetAs(ctx context.Context, noSwarm bool) error {
	l.options.NoSwarm = noSwarm
	return l.Reset(ctx)
}

// IsSwarm reports whether the engines form a Swarm.
func (l *Lab) IsSwarm() bool { return !l.options.NoSwarm }

func (n *Node) resetPlain(ctx context.Context) error {
	return Wait(ctx, n.Name+" to be empty and in no Swarm", func(ctx context.Context) error {
		info, err := n.Engine.Info(ctx, client.InfoOptions{})
		if err == nil && info.Info.Swarm.LocalNodeState != swarm.LocalNodeStateInactive {
			_, err = n.Engine.SwarmLeave(ctx, client.SwarmLeaveOptions{Force: true})
		}
		if err != nil {
			return err
		}
		return errors.Join(removeContainers(ctx, n.Engine, nil), removeNetworks(ctx, n.Engine, client.Filters{}.Add("type", "custom")), removeVolumes(ctx, n.Engine, nil))
	})
}

// plainFlags make an agent a member of the cluster of plain engines. The short grace keeps tests short.
func (n *Node) plainFlags() []string {
	if n.lab.IsSwarm() {
		return nil
	}
	flags := []string{"--join", n.lab.Manager.Address, "--grace", "8s"}
	if n == n.lab.Manager {
		flags = append(flags, "--coordinator")
	}
	return flags
}

// Containers returns the IDs of the running containers of a service, or of all, by hostname. It asks
// every engine that has power, whatever any coordinator believes.
func (l *Lab) Containers(ctx context.Context, service string) (map[string][]string, error) {
	label := map[bool]string{true: "com.docker.swarm.service.name", false: "swarmplace.service"}[l.IsSwarm()]
	if service != "" {
		label += "=" + service
	}
	var mu sync.Mutex
	ids := map[string][]string{}
	return ids, l.Each(func(n *Node) error {
		list, err := n.Engine.ContainerList(ctx, client.ContainerListOptions{Filters: client.Filters{}.Add("label", label).Add("status", "running")})
		if hasPower, _ := n.running(ctx); !hasPower {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		for _, c := range list.Items {
			ids[n.Name] = append(ids[n.Name], c.ID)
		}
		return err
	})
}

// CutOff drops all of the node's traffic with the other nodes, until heal is called.
func (n *Node) CutOff(ctx context.Context) (heal func(context.Context) error, err error) {
	change := func(ctx context.Context, verb string) error {
		_, err := n.Output(ctx, "sh", "-ec", "iptables "+verb+" INPUT -i eth0 -j DROP; iptables "+verb+" OUTPUT -o eth0 -j DROP")
		return err
	}
	var once sync.Once
	return func(ctx context.Context) (err error) {
		once.Do(func() { err = change(ctx, "-D") })
		return err
	}, change(ctx, "-I")
}
