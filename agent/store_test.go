//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
)

// The answers are put together from the source of each engine's /info.
const (
	engine26Overlay    = `{"Driver": "overlay2", "DriverStatus": [["Backing Filesystem", "extfs"]]}`
	engine26Containerd = `{"Driver": "overlayfs", "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}`
	engine29           = `{"Driver": "overlayfs", "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]],
		"Containerd": {"Address": "/run/containerd/containerd.sock", "Namespaces": {"Containers": "moby"}}}`
	engine29OwnContainerd = `{"Driver": "overlayfs", "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]],
		"Containerd": {"Address": "/var/run/docker/containerd/containerd.sock"}}`
)

func TestTheDiskOfTheImageStoreIsMeasured(t *testing.T) {
	for _, test := range []struct{ info, config, want string }{
		{engine26Overlay, "", "/var/lib/docker"},
		{engine26Containerd, "", "/var/lib/containerd"},
		{engine29, "disabled_plugins = [\"cri\"]\n\n#root = \"/srv\"\n[plugins.x]\n  root = \"/srv\"\n", "/var/lib/containerd"},
		{engine29, "version = 2\r\n\r\nroot = '/srv' # big\r\n", "/srv"},
		{engine29, `root = "/link"`, "/srv"},
		{engine29OwnContainerd, `root = "/srv"`, "/var/lib/docker"},
	} {
		root, info := t.TempDir(), system.Info{DockerRootDir: "/var/lib/docker"}
		err := errors.Join(json.Unmarshal([]byte(test.info), &info), os.Symlink("/srv", filepath.Join(root, "link")))
		for _, folder := range []string{"/srv", containerdRoot, containerdSocket, filepath.Dir(containerdConfig)} {
			err = errors.Join(err, os.MkdirAll(filepath.Join(root, folder), 0o755))
		}
		if err := errors.Join(err, os.WriteFile(filepath.Join(root, containerdConfig), []byte(test.config), 0o644)); err != nil {
			t.Fatal(err)
		}
		if got := (&Agent{config: Config{HostRoot: root}}).imageRoot(&info); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

// busyStore cannot list sizes, and cannot inspect the container that is named broken.
type busyStore struct {
	*node
	broken *string
}

func (busyStore) ContainerList(_ context.Context, options client.ContainerListOptions) (client.ContainerListResult, error) {
	if options.Size {
		return client.ContainerListResult{}, errors.New("snapshotter.Usage failed")
	}
	labels := map[string]string{"com.docker.swarm.task.id": "task"}
	return client.ContainerListResult{Items: []container.Summary{{ID: "a"}, {ID: "b", Labels: labels}}}, nil
}

func (e busyStore) ContainerInspect(_ context.Context, id string, _ client.ContainerInspectOptions) (found client.ContainerInspectResult, _ error) {
	if id == *e.broken {
		return found, errors.New("layer does not exist")
	}
	found.Container.State = &container.State{Running: true, Pid: 1, StartedAt: time.Now().Format(time.RFC3339Nano)}
	found.Container.SizeRw = new(int64(7))
	return found, nil
}

func TestOneContainerThatFailsCostsTheOthersNothing(t *testing.T) {
	n, broken := newCluster(t, 1).nodes[0], "b"
	config := n.config()
	config.Engine = busyStore{n, &broken}
	a := mustNew(t, config)
	running, err := a.listContainers(t.Context(), nil)
	if err != nil || len(running) != 2 || running["b"].taskID != "task" {
		t.Fatalf("got %+v and %v", running, err)
	}
	a.containers.set(containerList{running: running})
	for _, want := range []map[string]int64{{"a": 7}, {"a": 7, "b": 7}} {
		if err := a.sizeLayers(t.Context()); err == nil || !maps.Equal(a.layerBytes.get(), want) {
			t.Errorf("with %s broken: got %v and %v, want %v", broken, a.layerBytes.get(), err, want)
		}
		broken = "a"
	}
}
