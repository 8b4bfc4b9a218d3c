package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
)

const (
	containerdSocket = "/run/containerd/containerd.sock"
	containerdConfig = "/etc/containerd/config.toml"
	containerdRoot   = "/var/lib/containerd"
)

// rootSetting is the key "root" before any table of a TOML file.
var rootSetting = regexp.MustCompile(`\A(?:\s*[^\s\[].*\n)*?\s*root\s*=\s*["'](/[^"']*)`)

// imageRoot returns the folder in which the engine keeps images and containers' layers.
func (a *Agent) imageRoot(info *system.Info) string {
	usesContainerd := slices.ContainsFunc(info.DriverStatus, func(pair [2]string) bool {
		return pair[0] == "driver-type" && strings.HasPrefix(pair[1], "io.containerd.snapshotter")
	})
	if !usesContainerd {
		return info.DockerRootDir
	}
	// Without the host's containerd, the engine runs its own, under its own root. Before 27 it does not say which.
	socket, _ := a.onHost(containerdSocket) // then it is not found
	_, missing := os.Stat(socket)
	isHosts := missing == nil
	if info.Containerd != nil {
		isHosts = !strings.Contains(info.Containerd.Address, "/docker/containerd/")
	}
	if !isHosts {
		return info.DockerRootDir
	}
	path, _ := a.onHost(containerdConfig)
	config, _ := os.ReadFile(path) // containerd needs none
	root := containerdRoot
	if found := rootSetting.FindSubmatch(config); found != nil {
		root = string(found[1])
	}
	// Moving the folder and leaving a link is common.
	resolved, err := a.onHost(root)
	if _, missing := os.Stat(resolved); cmp.Or(err, missing) != nil {
		return info.DockerRootDir
	}
	return "/" + strings.TrimPrefix(strings.TrimPrefix(resolved, strings.TrimSuffix(a.config.HostRoot, "/")), "/")
}

// The engine walks a container's files to size it, so it is seldom asked.
const (
	layersFirst    = time.Minute
	layersInterval = 15 * time.Minute
	layerTimeout   = time.Minute
)

// followLayers keeps a.layerBytes current. A writable layer is all the disk
// space that a replica takes along to another node, since its volumes never go.
func (a *Agent) followLayers(ctx context.Context) {
	health := trouble{log: a.log, failing: "cannot measure a container's disk space", healed: "measuring the containers' disk space again"}
	for wait := layersFirst; pause(ctx, wait, wait, nil); wait = layersInterval {
		health.note(ctx, a.sizeLayers(ctx))
	}
}

// sizeLayers asks about one container at a time, since a list with sizes fails as a whole. One that fails keeps its last size.
func (a *Agent) sizeLayers(ctx context.Context) (failure error) {
	running := a.containers.get().running
	sizes := make(map[string]int64, len(running))
	maps.Copy(sizes, a.layerBytes.get())
	maps.DeleteFunc(sizes, func(id string, _ int64) bool { return running[id].ID == "" })
	for id := range running {
		sizeCtx, cancel := context.WithTimeout(ctx, layerTimeout)
		found, err := a.config.Engine.ContainerInspect(sizeCtx, id, client.ContainerInspectOptions{Size: true})
		cancel()
		switch size := found.Container.SizeRw; {
		case err == nil && size != nil && *size >= 0:
			sizes[id] = *size
		case !errdefs.IsNotFound(err):
			failure = cmp.Or(err, errors.New("the engine gives no size"))
		}
	}
	a.layerBytes.set(sizes)
	return failure
}
