// Package lab runs a real Swarm of unequal nodes in containers on this machine,
// for the end-to-end tests and the demo. See docs/internals/lab.md.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"
)

// The workload's images, which every node has pulled.
const (
	WorkloadV1 = "registry:5000/workload:v1"
	WorkloadV2 = "registry:5000/workload:v2"
)

// MiB is the unit in which loads are usually given.
const MiB = 1 << 20

// nodeNames are the nodes of compose.yml; the first is the manager.
var nodeNames = []string{"manager", "big", "small-1", "small-2"}

// Options say how to build the lab. The zero value is the usual lab.
type Options struct {
	// Base is what nodes are made of: "host" (the default), "debian:SUITE" or "docker:TAG".
	Base string
	// Network is the first three numbers of the lab's /24.
	Network string
	// Binary is a static swarmplace to use instead of building one.
	Binary string
	// Programs is a folder with the commands under compose/lab/cmd, built beforehand. With Binary too, the lab needs no Go.
	Programs string
	// NoAgents makes a plain Swarm, with no swarmplace on it.
	NoAgents bool
	// NoSwarm leaves the engines out of any Swarm, with the coordinator on the node named manager.
	NoSwarm bool
	// Log receives progress.
	Log io.Writer
}

// OptionsFromEnv reads the SWARMPLACE_LAB_* variables. Progress goes to standard error.
func OptionsFromEnv() (Options, error) {
	for _, name := range []string{"SWARMPLACE_LAB_AGENTS", "SWARMPLACE_LAB_SWARM"} {
		if value := os.Getenv(name); value != "" && value != "on" && value != "off" {
			return Options{}, fmt.Errorf("%s is %q; set it to on or off", name, value)
		}
	}
	return Options{
		Base:     os.Getenv("SWARMPLACE_LAB_BASE"),
		Network:  os.Getenv("SWARMPLACE_LAB_NETWORK"),
		Binary:   os.Getenv("SWARMPLACE_LAB_BINARY"),
		Programs: os.Getenv("SWARMPLACE_LAB_PROGRAMS"),
		NoAgents: os.Getenv("SWARMPLACE_LAB_AGENTS") == "off",
		NoSwarm:  os.Getenv("SWARMPLACE_LAB_SWARM") == "off",
		Log:      os.Stderr,
	}, nil
}

// A Lab is a running cluster. One process holds it at a time, from Up until Close or Detach.
type Lab struct {
	Manager *Node
	// Nodes are manager, big, small-1 and small-2.
	Nodes []*Node
	// Root is the top folder of the source tree.
	Root string

	options Options
	machine *machine
	// started is false for a lab that was already up.
	started bool
}

// Up returns an empty, ready lab that runs the current source. It reuses one that
// is already up, and waits while another process holds it.
func Up(ctx context.Context, options Options) (*Lab, error) {
	options.Base = cmp.Or(options.Base, "host")
	options.Network = cmp.Or(options.Network, "10.213.7")
	if options.Log == nil {
		options.Log = io.Discard
	}
	if err := options.validate(); err != nil {
		return nil, err
	}
	begin := time.Now()
	m, err := openMachine(ctx, options.Log)
	if err != nil {
		return nil, err
	}
	l := &Lab{options: options, machine: m}
	existing, err := m.containers(ctx)
	if err == nil {
		l.started = len(existing) == 0
		err = l.up(ctx, existing)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	m.say("ready after " + time.Since(begin).Round(100*time.Millisecond).String())
	return l, nil
}

// Close takes the lab down if Up started it, and otherwise leaves it running.
func (l *Lab) Close() error {
	var err error
	if l.started {
		// Not the caller's context: an interrupted run must still clean up.
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		err = l.machine.removeAll(ctx)
	}
	return errors.Join(err, l.Detach())
}

// Detach leaves the lab running for others to use.
func (l *Lab) Detach() error {
	var err error
	for _, n := range l.Nodes {
		err = errors.Join(err, n.Engine.Close())
	}
	return errors.Join(err, l.machine.close())
}

// Down removes the lab's containers, network, volumes, images and files.
func Down(ctx context.Context, log io.Writer) error {
	m, err := openMachine(ctx, log)
	if err != nil {
		return err
	}
	return errors.Join(m.removeAll(ctx), m.close())
}

// Node returns the node with this hostname. It panics if there is none.
func (l *Lab) Node(name string) *Node {
	for _, n := range l.Nodes {
		if n.Name == name {
			return n
		}
	}
	panic(fmt.Sprintf("the lab has no node %q, only %v", name, nodeNames))
}

// Each calls do for all nodes at once and returns the first error.
func (l *Lab) Each(do func(*Node) error) error {
	var group errgroup.Group
	for _, n := range l.Nodes {
		group.Go(func() error { return do(n) })
	}
	return group.Wait()
}

// A Node is a container that runs its own Docker Engine.
type Node struct {
	// Name is the hostname, and ID is Swarm's name for the node.
	Name, ID string
	// Container is the node's name on the machine's own engine.
	Container string
	// Address is the node's IP address on the lab's network.
	Address string
	// CPUs and MemoryBytes are the node's limits.
	CPUs        float64
	MemoryBytes int64
	// Engine talks to the engine inside the node.
	Engine *client.Client

	lab *Lab
}
