package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

const (
	fingerprintLabel  = "swarmplace.lab.fingerprint"
	registryContainer = project + "-registry"
)

// programs are the commands under compose/lab/cmd that run inside the lab.
var programs = []string{"labnode", "registry", "workload"}

var validBase = regexp.MustCompile(`^(host|debian:[a-z]+|docker:[\w.-]*dind)$`)

func (o Options) validate() error {
	if !validBase.MatchString(o.Base) {
		return fmt.Errorf("unknown node base %q; set SWARMPLACE_LAB_BASE to host, debian:SUITE or docker:dind", o.Base)
	}
	if address, err := netip.ParseAddr(o.Network + ".0"); err != nil || !address.Is4() || !address.IsPrivate() {
		return fmt.Errorf("bad lab network %q; set SWARMPLACE_LAB_NETWORK to the start of a private /24, such as 10.213.7", o.Network)
	}
	return nil
}

func (l *Lab) up(ctx context.Context, existing []container.Summary) error {
	compose, err := l.machine.findCompose(ctx)
	if err != nil {
		return err
	}
	if err := l.findRoot(); err != nil {
		return err
	}
	if err := l.buildPrograms(ctx); err != nil {
		return err
	}
	image, err := l.machine.nodeImage(ctx, l.options.Base)
	if err != nil {
		return err
	}
	fingerprint, err := l.fingerprint(image)
	if err != nil {
		return err
	}
	if l.reusable(existing, fingerprint) {
		l.machine.say("reusing the lab that is up")
	} else if err := l.create(ctx, compose, image, fingerprint); err != nil {
		return err
	}
	if err := l.connect(ctx); err != nil {
		return err
	}
	if !l.options.NoAgents {
		if err := l.ShareKeys(ctx); err != nil {
			return err
		}
	}
	return l.Reset(ctx)
}

func (m *machine) findCompose(ctx context.Context) ([]string, error) {
	if m.command(ctx, "docker", "compose", "version").Run() == nil {
		return []string{"docker", "compose"}, nil
	}
	if path, ok := findTool("docker-compose"); ok {
		return []string{path}, nil
	}
	return nil, errors.New("the lab needs Docker Compose; install the `docker compose` plugin, or docker-compose 1.29 or later")
}

// Binary returns the path, on this machine, of the swarmplace that the nodes run.
func (l *Lab) Binary() string { return filepath.Join(l.binDir(), "swarmplace") }

func (l *Lab) binDir() string      { return filepath.Join(l.machine.dir, "bin") }
func (l *Lab) composeFile() string { return filepath.Join(l.Root, "compose", "lab", "compose.yml") }

// findRoot looks for the top of the source tree, from the working folder upwards.
func (l *Lab) findRoot() (err error) {
	for l.Root, err = os.Getwd(); err == nil; l.Root = filepath.Dir(l.Root) {
		if _, err := os.Stat(l.composeFile()); err == nil {
			return nil
		}
		if l.Root == filepath.Dir(l.Root) {
			return errors.New("start the lab from inside the swarmplace source tree")
		}
	}
	return err
}

// buildPrograms fills the folder that every node mounts at /lab/bin.
func (l *Lab) buildPrograms(ctx context.Context) error {
	l.machine.say("building the programs")
	if err := l.buildTools(ctx); err != nil || l.options.NoAgents {
		return err
	}
	binary := l.options.Binary
	if binary == "" {
		binary = filepath.Join(l.Root, "bin", "swarmplace")
		if err := l.goBuild(ctx, "-o", binary, "./cmd/swarmplace"); err != nil {
			return err
		}
	}
	return l.install(ctx, binary, "swarmplace")
}

func (l *Lab) buildTools(ctx context.Context) (err error) {
	if l.options.Programs != "" {
		for _, name := range programs {
			err = errors.Join(err, l.install(ctx, filepath.Join(l.options.Programs, name), name))
		}
		return err
	}
	// Without a VCS stamp, a commit does not change the fingerprint.
	args := []string{"-buildvcs=false", "-o", l.binDir() + "/"}
	for _, name := range programs {
		args = append(args, "./compose/lab/cmd/"+name)
	}
	return l.goBuild(ctx, args...)
}

// install replaces a program, since one that runs cannot be overwritten. It copies as an
// installer would, since one large write has the kernel cache and map the file in huge pages.
func (l *Lab) install(ctx context.Context, source, name string) error {
	target := filepath.Join(l.binDir(), name)
	if _, err := output(l.machine.command(ctx, "install", "-D", source, target+".new")); err != nil {
		return err
	}
	return os.Rename(target+".new", target)
}

func (l *Lab) goBuild(ctx context.Context, args ...string) error {
	cmd := l.machine.command(ctx, append([]string{"go", "build"}, args...)...)
	cmd.Dir = l.Root
	cmd.Env = append(cmd.Env, "CGO_ENABLED=0")
	_, err := output(cmd)
	return err
}

// fingerprint covers all that a running lab cannot pick up, which is everything but swarmplace.
func (l *Lab) fingerprint(image string) (string, error) {
	hash := sha256.New()
	fmt.Fprintln(hash, image, l.options.Network, l.machine.dir)
	paths := []string{l.composeFile()}
	for _, name := range programs {
		paths = append(paths, filepath.Join(l.binDir(), name))
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		hash.Write(data)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}

func (l *Lab) reusable(existing []container.Summary, fingerprint string) bool {
	// If the folder was wiped, the containers still mount the one that is gone.
	if _, err := os.Stat(filepath.Join(l.machine.dir, nodeNames[0])); err != nil {
		return false
	}
	outdated := func(c container.Summary) bool { return c.Labels[fingerprintLabel] != fingerprint }
	return len(existing) == len(nodeNames)+1 && !slices.ContainsFunc(existing, outdated)
}

func (l *Lab) create(ctx context.Context, compose []string, image, fingerprint string) error {
	l.machine.say("starting the nodes")
	if err := l.machine.removeCluster(ctx); err != nil {
		return err
	}
	for _, name := range nodeNames {
		if err := os.MkdirAll(filepath.Join(l.machine.dir, name), 0o755); err != nil {
			return err
		}
	}
	cmd := l.machine.command(ctx, append(compose, "-p", project, "-f", l.composeFile(), "up", "-d")...)
	cmd.Env = append(cmd.Env,
		"LAB_IMAGE="+image,
		"LAB_FINGERPRINT="+fingerprint,
		"LAB_DIR="+l.machine.dir,
		"LAB_NET="+l.options.Network,
		"LAB_GID="+strconv.Itoa(os.Getgid()))
	_, err := output(cmd)
	return err
}

// connect fills in Nodes and waits for every engine.
func (l *Lab) connect(ctx context.Context) error {
	for _, name := range nodeNames {
		engine, err := client.New(client.WithHost("unix://" + filepath.Join(l.machine.dir, name, "docker.sock")))
		if err != nil {
			return err
		}
		l.Nodes = append(l.Nodes, &Node{Name: name, Container: project + "-" + name, Engine: engine, lab: l})
	}
	l.Manager = l.Nodes[0]
	return l.Each(func(n *Node) error {
		if _, err := n.powerOn(ctx); err != nil {
			return err
		}
		inspected, err := l.machine.engine.ContainerInspect(ctx, n.Container, client.ContainerInspectOptions{})
		if err != nil {
			return err
		}
		n.CPUs = float64(inspected.Container.HostConfig.NanoCPUs) / 1e9
		n.MemoryBytes = inspected.Container.HostConfig.Memory
		for _, endpoint := range inspected.Container.NetworkSettings.Networks {
			n.Address = endpoint.IPAddress.String()
		}
		return nil
	})
}

// formSwarm leaves alone the nodes that are members already.
func (l *Lab) formSwarm(ctx context.Context) error {
	const listen = "0.0.0.0:2377"
	err := l.Manager.enrol(ctx, func() error {
		_, err := l.Manager.Engine.SwarmInit(ctx, client.SwarmInitOptions{ListenAddr: listen, AdvertiseAddr: l.Manager.Address})
		return err
	})
	if err != nil {
		return err
	}
	return l.Each(func(n *Node) error {
		return n.enrol(ctx, func() error {
			cluster, err := l.Manager.Engine.SwarmInspect(ctx, client.SwarmInspectOptions{})
			if err != nil {
				return err
			}
			_, err = n.Engine.SwarmJoin(ctx, client.SwarmJoinOptions{
				ListenAddr:    listen,
				AdvertiseAddr: n.Address,
				RemoteAddrs:   []string{l.Manager.Address + ":2377"},
				JoinToken:     cluster.Swarm.JoinTokens.Worker,
			})
			return err
		})
	})
}

// enrol calls join if the node is in no Swarm, and learns its ID.
func (n *Node) enrol(ctx context.Context, join func() error) error {
	return Wait(ctx, n.Name+" to be in the Swarm", func(ctx context.Context) error {
		info, err := n.Engine.Info(ctx, client.InfoOptions{})
		if err != nil {
			return err
		}
		state := info.Info.Swarm.LocalNodeState
		if state == swarm.LocalNodeStateActive {
			n.ID = info.Info.Swarm.NodeID
			return nil
		}
		if state == swarm.LocalNodeStateInactive {
			if err := join(); err != nil {
				return finalError{err}
			}
		}
		return fmt.Errorf("it is %s", state)
	})
}
