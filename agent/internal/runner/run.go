package runner

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/wire"
)

// run can be repeated after an interruption at any step.
func (r *Runner) run(ctx context.Context, run *wire.Run) error {
	existing, err := r.find(ctx, wire.TaskLabel+"="+run.TaskID)
	if err == nil && len(existing) == 0 {
		err = r.pull(ctx, run.Config.Image, run.Login)
	}
	if err != nil {
		return err
	}
	r.starting.Lock()
	defer r.starting.Unlock()
	twins, err := r.find(ctx, wire.ServiceLabel+"="+run.Config.Labels[wire.ServiceLabel], wire.SlotLabel+"="+run.Config.Labels[wire.SlotLabel])
	if err != nil {
		return err
	}
	var own *container.Summary
	for i, twin := range twins {
		if twin.Labels[wire.TaskLabel] == run.TaskID {
			own = &twins[i]
		} else if run.Exclusive && !slices.Contains([]container.ContainerState{container.StateCreated, container.StateExited, container.StateDead}, twin.State) {
			return errLater
		}
	}
	for _, attachment := range run.Networks {
		if err := r.ensureNetwork(ctx, attachment); err != nil {
			return err
		}
	}
	if own != nil && own.State == container.StateCreated {
		// It may lack a network, and has never held anything.
		if _, err := r.engine.ContainerRemove(ctx, own.ID, client.ContainerRemoveOptions{RemoveVolumes: true}); err != nil {
			return err
		}
		own = nil
	}
	if own == nil {
		own = &container.Summary{}
		if own.ID, err = r.create(ctx, run); err != nil {
			return err
		}
	}
	_, err = r.engine.ContainerStart(ctx, own.ID, client.ContainerStartOptions{})
	return err
}

func (r *Runner) withOurLabel(labels map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, labels)
	all[wire.ClusterLabel] = r.cluster
	return all
}

func (r *Runner) ensureNetwork(ctx context.Context, attachment wire.Attachment) error {
	_, err := r.engine.NetworkInspect(ctx, attachment.Name, client.NetworkInspectOptions{})
	switch {
	case !errdefs.IsNotFound(err):
		return err
	case attachment.Create == nil:
		return fmt.Errorf("the external network %s does not exist on this host; create it with `docker network create %[1]s`", attachment.Name)
	}
	options := *attachment.Create
	options.Labels = r.withOurLabel(options.Labels)
	switch _, err := r.engine.NetworkCreate(ctx, attachment.Name, options); {
	case err != nil && strings.Contains(err.Error(), "address pool"):
		return fmt.Errorf("create the network %s: %w; run `docker network prune` on its host, or widen default-address-pools there", attachment.Name, err)
	case err != nil:
		return fmt.Errorf("create the network %s: %w", attachment.Name, err)
	}
	return nil
}

func (r *Runner) create(ctx context.Context, run *wire.Run) (id string, err error) {
	config, host := run.Config, run.HostConfig
	config.Labels = r.withOurLabel(config.Labels)
	config.Labels[wire.TaskLabel] = run.TaskID
	files, err := r.writeFiles(run)
	if err != nil {
		return "", fmt.Errorf("write its secrets and configs: %w", err)
	}
	host.Mounts = slices.Concat(host.Mounts, files)
	options := client.ContainerCreateOptions{Name: run.Name, Config: &config, HostConfig: &host}
	// Engines before 25 take one network at creation.
	if len(run.Networks) > 0 {
		first := run.Networks[0]
		host.NetworkMode = container.NetworkMode(first.Name)
		options.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{first.Name: &first.Endpoint}}
	}
	created, err := r.engine.ContainerCreate(ctx, options)
	if err != nil {
		return "", errors.Join(err, os.RemoveAll(r.filesOf(run.TaskID)))
	}
	for _, other := range run.Networks[min(1, len(run.Networks)):] {
		if _, err := r.engine.NetworkConnect(ctx, other.Name, client.NetworkConnectOptions{Container: created.ID, EndpointConfig: &other.Endpoint}); err != nil {
			return "", fmt.Errorf("join the network %s: %w", other.Name, err)
		}
	}
	return created.ID, nil
}

func (r *Runner) filesOf(taskID string) string {
	return filepath.Join(r.stateDir, "files", hex.EncodeToString([]byte(taskID)))
}

// writeFiles keeps them on the host's disk, in a folder that only root can enter,
// so that the container can restart after a reboot with no agent running.
func (r *Runner) writeFiles(run *wire.Run) (mounts []mount.Mount, err error) {
	folder := r.filesOf(run.TaskID)
	if err := os.RemoveAll(folder); err != nil || len(run.Files) == 0 {
		return nil, err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	for i, file := range run.Files {
		path := filepath.Join(folder, strconv.Itoa(i))
		if err := errors.Join(os.WriteFile(path, file.Data, 0o600), os.Chmod(path, fs.FileMode(file.Mode).Perm()), os.Chown(path, file.UID, file.GID)); err != nil {
			return nil, err
		}
		mounts = append(mounts, mount.Mount{Type: mount.TypeBind, Source: path, Target: file.Path, ReadOnly: true})
	}
	return mounts, nil
}
