package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/moby/client"
	"github.com/moby/sys/mountinfo"

	"github.com/swarmplace/swarmplace/agent/internal/copier"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// onHost resolves links as the host would, since an absolute one would lead out of HostRoot.
func (a *Agent) onHost(path string) (string, error) {
	return securejoin.SecureJoin(filepath.Clean(cmp.Or(a.config.HostRoot, "/")), path)
}

// lookFor returns those of the paths that do not exist, and those that are on a network file system.
func (a *Agent) lookFor(paths []string) (missing, remote []string) {
	if len(paths) == 0 {
		return nil, nil
	}
	mounts, _ := mountinfo.GetMounts(nil) // without them, every path counts as local
	for _, path := range paths {
		folder, err := a.onHost(filepath.Dir(filepath.Clean(path)))
		if err == nil {
			_, err = os.Lstat(filepath.Join(folder, filepath.Base(path)))
		}
		if errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, path)
		} else if resolved, err := a.onHost(path); err == nil && isOnNetwork(resolved, mounts) {
			remote = append(remote, path)
		}
	}
	return missing, remote
}

var networkFileSystems = []string{
	"nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "beegfs", "gpfs", "gfs2", "ocfs2", "glusterfs",
	"fuse.glusterfs", "fuse.ceph", "fuse.ceph-fuse", "fuse.juicefs", "fuse.seaweedfs", "fuse.mfs", "fuse.sshfs", "fuse.s3fs",
}

// isOnNetwork goes by the deepest mount that holds path. Of several at one place, the last hides the others.
func isOnNetwork(path string, mounts []*mountinfo.Info) bool {
	deepest := &mountinfo.Info{}
	for _, mount := range mounts {
		holds := strings.HasPrefix(path+"/", strings.TrimSuffix(mount.Mountpoint, "/")+"/")
		if holds && len(mount.Mountpoint) >= len(deepest.Mountpoint) {
			deepest = mount
		}
	}
	return slices.Contains(networkFileSystems, deepest.FSType)
}

// measureLimit leaves a command that waits ten seconds time for the answer.
const measureLimit = 5 * time.Second

// measureVolumes returns the size and the last change of those of the named volumes that exist.
func (a *Agent) measureVolumes(ctx context.Context, names []string) (map[string]wire.VolumeSize, error) {
	measuring, cancel := context.WithTimeout(ctx, measureLimit)
	defer cancel()
	listed, err := a.config.Engine.VolumeList(measuring, client.VolumeListOptions{Filters: client.Filters{}.Add("name", names...)})
	sizes := map[string]wire.VolumeSize{}
	for _, volume := range listed.Items {
		if !slices.Contains(names, volume.Name) {
			continue // the filter matches parts of names
		}
		if strings.Contains(volume.Options["o"], "bind") {
			volume.Mountpoint = volume.Options["device"]
		}
		root, err := a.onHost(volume.Mountpoint)
		if err != nil {
			return nil, err
		}
		size := measureFolder(measuring, root)
		size.Driver, size.Device = volume.Driver, volume.Options["device"]
		if size.Users, err = copier.Users(ctx, a.config.Engine, volume.Name); err != nil {
			return nil, err
		}
		sizes[volume.Name] = size
	}
	return sizes, err
}

func measureFolder(ctx context.Context, root string) (size wire.VolumeSize) {
	err := filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			size.Partial = true
			return ctx.Err()
		}
		diskBytes, names := spaceOf(info)
		size.Entries, size.DiskBytes = size.Entries+1, size.DiskBytes+diskBytes
		if info.Mode().IsRegular() {
			size.Bytes += info.Size() / names
		}
		if info.ModTime().After(size.ChangedAt) {
			size.ChangedAt = info.ModTime().UTC()
		}
		return ctx.Err()
	})
	size.Partial = size.Partial || err != nil
	return size
}

// scheduledShutdown exists from `shutdown -r +1` until the host goes down.
const scheduledShutdown = "/run/systemd/shutdown/scheduled"

func (a *Agent) hostState(ctx context.Context) *wire.HostState {
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, no reboot is seen
	missing, _ := a.lookFor([]string{scheduledShutdown})
	_, err := a.config.Engine.Info(ctx, client.InfoOptions{})
	return &wire.HostState{BootID: strings.TrimSpace(string(bootID)), IsUp: err == nil && len(missing) > 0}
}

// defaultRetries is how many health checks in a row must fail, where a container does not say.
const defaultRetries = 3

// wasUnhealthy returns nil if the container is gone. Docker calls every container with a health check unhealthy once it has stopped, so the failures are counted.
func (a *Agent) wasUnhealthy(ctx context.Context, containerID string) *bool {
	found, err := a.config.Engine.ContainerInspect(ctx, containerID, client.ContainerInspectOptions{})
	if err != nil || found.Container.State == nil || found.Container.Config == nil {
		return nil
	}
	health, check := found.Container.State.Health, found.Container.Config.Healthcheck
	return new(health != nil && check != nil && health.FailingStreak >= cmp.Or(check.Retries, defaultRetries))
}
