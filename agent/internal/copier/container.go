package copier

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/wire"
)

// job is what the program does with its volume.
type job string

const (
	jobSend      job = "send"
	jobSendFinal job = "send-final"
	jobReceive   job = "receive"
	jobReplace   job = "replace"
	jobSum       job = "sum"
)

const (
	volumePath = "/volume"
	// copyLabel marks the containers that copy, and names their volume.
	copyLabel = "swarmplace.copy"
	// clearTimeout bounds the clearing up that goes on after the caller has gone.
	clearTimeout = 15 * time.Second
)

// containerFor can write to nothing but the volume, and has no network.
func containerFor(volume string, j job) client.ContainerCreateOptions {
	writes := j == jobReceive || j == jobReplace
	// SYS_ADMIN is for the extended attributes named trusted.*, which are otherwise out of sight.
	capabilities := []string{"DAC_OVERRIDE", "FOWNER", "SYS_ADMIN"}
	if writes {
		capabilities = append(capabilities, "CHOWN", "FSETID", "MKNOD", "SETFCAP")
	}
	return client.ContainerCreateOptions{
		Config: &container.Config{
			Image: imageName, Entrypoint: []string{programPath, string(j)}, Env: []string{"GOMEMLIMIT=48MiB"},
			Labels: map[string]string{copyLabel: volume},
			// So it ends with its agent.
			OpenStdin: true, StdinOnce: true, AttachStdin: true,
		},
		HostConfig: &container.HostConfig{
			NetworkMode: "none", ReadonlyRootfs: true, AutoRemove: true, LogConfig: container.LogConfig{Type: "none"},
			CapDrop: []string{"ALL"}, CapAdd: capabilities, SecurityOpt: []string{"no-new-privileges"},
			Mounts: []mount.Mount{{
				Type: mount.TypeVolume, Source: volume, Target: volumePath, ReadOnly: !writes, VolumeOptions: &mount.VolumeOptions{NoCopy: true},
			}},
		},
	}
}

// run does a job in a container, with peer as its input and output, and returns once the container has gone.
// peer may be nil. A read of it may outlast the call, until the caller closes it.
func (c *Copier) run(ctx context.Context, volume string, j job, peer *link, report func(wire.CopyStatus)) (last wire.CopyStatus, err error) {
	release, err := c.image.acquire(ctx)
	if err != nil {
		return last, err
	}
	defer release()
	// If the call were cut short, the container would be left with nobody to remove it.
	createCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wire.CopySilence)
	defer cancel()
	made, err := c.engine.ContainerCreate(createCtx, containerFor(volume, j))
	if err != nil {
		return last, fmt.Errorf("make the container that copies: %w", err)
	}
	defer c.removeContainer(ctx, made.ID)
	attached, err := c.engine.ContainerAttach(ctx, made.ID, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return last, fmt.Errorf("attach to the container that copies: %w", err)
	}
	defer attached.Close()
	defer context.AfterFunc(ctx, attached.Close)()
	if _, err := c.engine.ContainerStart(ctx, made.ID, client.ContainerStartOptions{}); err != nil {
		return last, cmp.Or(context.Cause(ctx), fmt.Errorf("mount the volume: %w", err))
	}
	output := io.Discard
	if peer != nil {
		output = peer
		go func() {
			_, _ = io.Copy(attached.Conn, peer) // a link that fails ends ctx
			_ = attached.CloseWrite()
		}()
	}
	statuses, statusSink := io.Pipe()
	defer statuses.Close()
	go func() {
		_, err := stdcopy.StdCopy(output, statusSink, attached.Reader)
		statusSink.CloseWithError(err)
	}()
	for decoder := json.NewDecoder(statuses); !last.Done; report(last) {
		if err := decoder.Decode(&last); err != nil {
			return last, cmp.Or(context.Cause(ctx), fmt.Errorf("the container that copies has stopped: %w", err))
		}
	}
	// Its last output may come after its last status.
	_, _ = io.Copy(io.Discard, statuses)
	return last, last.Err()
}

func (c *Copier) removeContainer(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), clearTimeout)
	defer cancel()
	// The engine may be removing it already, which fails this call, so the wait is what counts.
	_, _ = c.engine.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true})
	wait := c.engine.ContainerWait(ctx, id, client.ContainerWaitOptions{Condition: container.WaitConditionRemoved})
	select {
	case <-wait.Result:
	case <-wait.Error: //nolint:errcheck // It is gone already, or the engine is.
	}
}
