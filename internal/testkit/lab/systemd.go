package lab

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
)

// StartSystemdHost adds a Debian host to the lab's network, on which systemd runs Docker. It is in
// no Swarm, has no swarmplace and no Engine client, and sees the folder shared at /mnt.
func (l *Lab) StartSystemdHost(ctx context.Context, shared string) (_ *Node, remove func(context.Context) error, err error) {
	const name, image = "debian", imageName + ":systemd"
	m := l.machine
	if _, err := m.engine.ImageInspect(ctx, image); err != nil {
		m.say("building " + image)
		if err := m.importDebian(ctx, image, "bookworm", "systemd", "dbus", "man-db", "curl"); err != nil {
			return nil, nil, err
		}
	}
	n := &Node{Name: name, Container: project + "-" + name, Address: l.options.Network + ".20", lab: l}
	remove = func(ctx context.Context) error {
		return removeContainers(ctx, m.engine, projectFilter().Add("name", n.Container))
	}
	if err := remove(ctx); err != nil {
		return nil, nil, err
	}
	_, err = m.engine.ContainerCreate(ctx, client.ContainerCreateOptions{
		Name: n.Container,
		Config: &container.Config{
			Image: image, Hostname: name, Entrypoint: []string{"/lab/tools/labnode", "boot", "systemd"}, WorkingDir: "/work",
			Env:     []string{"container=docker", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/lab/tools"},
			Labels:  map[string]string{"com.docker.compose.project": project},
			Volumes: map[string]struct{}{"/var/lib/docker": {}, "/lab/socket": {}},
		},
		HostConfig: &container.HostConfig{
			NetworkMode: project + "_lab",
			Binds:       []string{l.binDir() + "/labnode:/lab/tools/labnode:ro", l.binDir() + "/workload:/lab/tools/workload:ro", shared + ":/mnt:ro"},
			CapAdd:      []string{"SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE"},
			SecurityOpt: []string{"seccomp:unconfined", "apparmor:unconfined", "label:disable"},
			Tmpfs:       map[string]string{"/run": "exec,mode=755"},
			ExtraHosts:  []string{"registry:" + l.options.Network + ".5"},
		},
		NetworkingConfig: &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{
			project + "_lab": {IPAMConfig: &network.EndpointIPAMConfig{IPv4Address: netip.MustParseAddr(n.Address)}},
		}},
	})
	if err == nil {
		_, err = m.engine.ContainerStart(ctx, n.Container, client.ContainerStartOptions{})
	}
	if err != nil {
		return nil, remove, fmt.Errorf("start %s: %w", name, err)
	}
	return n, remove, Wait(ctx, "systemd to start Docker", func(ctx context.Context) error {
		if running, err := n.running(ctx); err == nil && !running {
			return finalError{fmt.Errorf("the node stopped:\n%s", n.engineLog(ctx))}
		}
		_, err := n.Output(ctx, "systemctl", "is-active", "docker")
		return err
	})
}
