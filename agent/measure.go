package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
)

const (
	// sampleGap bounds the extra samples during a burst of container starts.
	sampleGap = 250 * time.Millisecond
	// warmUp lies between the two readings that the first rates need.
	warmUp = 500 * time.Millisecond
)

// localReport is this node's latest sample. The pointers to its roster, inventory
// and traffic stay the same for as long as their content does.
type localReport struct {
	taken     time.Time
	host      metrics.Host
	use       []wire.UseRow
	roster    *wire.Roster
	inventory *wire.Inventory
	traffic   *wire.Traffic
}

// message is the report for a receiver that was last sent previous, which may be nil.
func (r *localReport) message(sequence uint64, previous *localReport) *wire.Report {
	m := &wire.Report{Sequence: sequence, Age: time.Since(r.taken), Host: r.host, Use: r.use}
	if previous == nil || previous.roster != r.roster {
		m.Roster = r.roster
	}
	if previous == nil || previous.inventory != r.inventory {
		m.Inventory = r.inventory
	}
	if previous == nil || previous.traffic != r.traffic {
		m.Traffic = r.traffic
	}
	return m
}

// measure keeps a.report current.
func (a *Agent) measure(ctx context.Context, self identity) {
	sampler := metrics.NewSampler(metrics.Config{
		Root: a.config.HostRoot, DataRoot: self.dataRoot, CgroupDriver: self.cgroupDriver, Capacity: a.config.Capacity,
	})
	// The first sample should see the containers, but not wait long for them.
	if list, changed := a.containers.watch(); !list.listed {
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	report := a.takeSample(ctx, sampler, nil)
	wait := min(warmUp, a.config.Interval)
	for shortest := wait; pause(ctx, shortest, wait, a.sampleNow); shortest, wait = sampleGap, a.config.Interval {
		previous := report
		report = a.takeSample(ctx, sampler, previous)
		a.logUnknown(a.report.get(), report)
		a.report.set(report)
	}
}

var inventoryPending = &wire.Inventory{VolumesUnknown: true, InventoryError: "the engine has not listed its images and volumes yet"}

func (a *Agent) takeSample(ctx context.Context, sampler *metrics.Sampler, previous *localReport) *localReport {
	list := a.containers.get()
	ids := slices.Sorted(maps.Keys(list.running))
	roster := &wire.Roster{Kills: a.recentKills(), Keys: a.credentials.shared.Digest()}
	switch {
	case !list.listed:
		roster.Error = "the engine has not listed its containers yet"
	case list.err != nil:
		roster.Error = wire.Text(list.err.Error())
	case len(ids) > wire.MaxContainers:
		roster.Error = fmt.Sprintf("only %d of %d containers fit in a report", wire.MaxContainers, len(ids))
	}
	targets := make([]metrics.Container, min(len(ids), wire.MaxContainers))
	for i := range targets {
		targets[i] = list.running[ids[i]].Container
	}
	sample := sampler.Sample(ctx, targets)

	report := &localReport{taken: sample.Taken, host: sample.Host, roster: roster, inventory: a.inventory.get(), traffic: a.traffic.get()}
	cleanReasons(report.host.UnknownCapacity)
	cleanReasons(report.host.UnknownUse)
	for i, use := range sample.Containers {
		c := list.running[ids[i]]
		if size, measured := a.layerBytes.get()[c.ID]; measured {
			use.Used.DiskBytes = size
			delete(use.Unknown, metrics.Disk)
		}
		cleanReasons(use.Unknown)
		roster.Containers = append(roster.Containers, wire.Container{ID: c.ID, TaskID: c.taskID, Service: c.service, Image: c.image, ImageVolume: c.imageVolume, Unknown: use.Unknown})
		report.use = append(report.use, wire.NewUseRow(sample.Taken.Sub(c.Started), use.Used))
	}
	if previous != nil && sameRoster(previous.roster, roster) {
		report.roster = previous.roster
	}
	if report.inventory == nil {
		report.inventory = inventoryPending
	}
	return report
}

func sameRoster(x, y *wire.Roster) bool {
	// A container's labels never change, so its ID stands for them.
	return x.Error == y.Error && slices.Equal(x.Kills, y.Kills) && slices.EqualFunc(x.Containers, y.Containers, func(c, d wire.Container) bool {
		return c.ID == d.ID && maps.Equal(c.Unknown, d.Unknown)
	})
}

func cleanReasons(reasons map[metrics.Resource]string) {
	for resource, reason := range reasons {
		reasons[resource] = wire.Text(reason)
	}
}

// logUnknown says once what can no longer be measured.
func (a *Agent) logUnknown(previous, report *localReport) {
	var before metrics.Host
	if previous != nil {
		before = previous.host
	}
	for resource, reason := range report.host.UnknownUse {
		if _, known := before.UnknownUse[resource]; !known {
			a.log.Warn("use is unknown", "resource", resource, "reason", reason)
		}
	}
	for resource, reason := range report.host.UnknownCapacity {
		if _, known := before.UnknownCapacity[resource]; !known {
			a.log.Info("capacity is unknown", "resource", resource, "reason", reason)
		}
	}
}

const (
	// inventoryGap merges the events of one pull or prune into few listings.
	inventoryGap = time.Second
	// maxRemoteVolumes always fits a report. One that is left out is taken for local, which is the safe side.
	maxRemoteVolumes = 2000
	// inventoryRetry follows a listing that failed.
	inventoryRetry = 10 * time.Second
	// inventoryRelist catches what raises no event, such as an untagged build.
	inventoryRelist = 5 * time.Minute
)

// followInventory keeps a.inventory current. The pointer changes only when
// the content does, which is how senders know to send it again.
func (a *Agent) followInventory(ctx context.Context) {
	health := trouble{log: a.log, failing: "cannot list images and volumes", healed: "listing images and volumes again"}
	for {
		var inventory wire.Inventory
		previous := a.inventory.get()
		if previous != nil {
			inventory = *previous
		}
		err := a.readInventory(ctx, &inventory)
		health.note(ctx, err)
		wait := inventoryRelist
		if err != nil {
			inventory.InventoryError, wait = wire.Text(err.Error()), inventoryRetry
		}
		fitInventory(&inventory)
		if ctx.Err() == nil && !reflect.DeepEqual(previous, &inventory) {
			a.inventory.set(&inventory)
			a.sampleNow.raise()
		}
		if !pause(ctx, inventoryGap, wait, a.askInventory) {
			return
		}
	}
}

// readInventory replaces each list that the engine gives, and keeps the other.
func (a *Agent) readInventory(ctx context.Context, inventory *wire.Inventory) error {
	ctx, cancel := context.WithTimeout(ctx, 2*engineTimeout)
	defer cancel()
	inventory.InventoryError = ""
	volumes, volumesErr := a.config.Engine.VolumeList(ctx, client.VolumeListOptions{})
	inventory.VolumesUnknown = volumesErr != nil // a plugin that fails gives only a warning
	if volumesErr == nil {
		inventory.Volumes, inventory.RemoteVolumes, inventory.PluginVolumes = nil, nil, nil
		for _, v := range volumes.Items {
			switch name, reach := wire.Text(v.Name), servicespec.ReachOf(v.Driver, v.Options); {
			case v.Scope == "local" && reach == servicespec.OnNode:
				inventory.Volumes = append(inventory.Volumes, name)
			case len(inventory.RemoteVolumes) >= maxRemoteVolumes:
			case reach == servicespec.Elsewhere:
				inventory.RemoteVolumes = append(inventory.RemoteVolumes, name)
			default:
				inventory.RemoteVolumes, inventory.PluginVolumes = append(inventory.RemoteVolumes, name), append(inventory.PluginVolumes, name)
			}
		}
		slices.Sort(inventory.Volumes)
		slices.Sort(inventory.RemoteVolumes)
		slices.Sort(inventory.PluginVolumes)
		if len(volumes.Warnings) > 0 {
			volumesErr = fmt.Errorf("some volumes were not listed: %s", strings.Join(volumes.Warnings, "; "))
		}
	}
	images, imagesErr := a.config.Engine.ImageList(ctx, client.ImageListOptions{})
	if imagesErr == nil {
		inventory.Images = nil
		for _, image := range images.Items {
			inventory.Images = append(inventory.Images, wire.Image{
				ID: wire.Text(image.ID), Tags: references(image.RepoTags), Digests: references(image.RepoDigests), SizeBytes: max(image.Size, 0),
			})
		}
		slices.SortFunc(inventory.Images, func(x, y wire.Image) int { return cmp.Compare(x.ID, y.ID) })
	}
	return errors.Join(volumesErr, imagesErr)
}

// references drops the placeholders that older engines give for no reference.
func references(all []string) []string {
	var kept []string
	for _, reference := range all {
		if !strings.HasPrefix(reference, "<none>") {
			kept = append(kept, wire.Text(reference))
		}
	}
	slices.Sort(kept)
	return kept
}

// fitInventory cuts an inventory down to the limits of a report, and says so.
// Images go first: a missing image costs a pull, but a missing volume hides data.
func fitInventory(inventory *wire.Inventory) {
	images, volumes := len(inventory.Images), len(inventory.Volumes)
	inventory.Images = inventory.Images[:min(images, wire.MaxImages)]
	inventory.Volumes = inventory.Volumes[:min(volumes, wire.MaxVolumes)]
	for {
		if len(inventory.Images) < images || len(inventory.Volumes) < volumes {
			inventory.VolumesUnknown = inventory.VolumesUnknown || len(inventory.Volumes) < volumes
			inventory.InventoryError = fmt.Sprintf("only %d of %d images and %d of %d volumes fit in a report: prune the node",
				len(inventory.Images), images, len(inventory.Volumes), volumes)
		}
		if encoded, _ := json.Marshal(inventory); len(encoded) <= wire.MaxInventoryBytes {
			return
		}
		if len(inventory.Images) > 0 {
			inventory.Images = inventory.Images[:len(inventory.Images)/2]
		} else {
			inventory.Volumes = inventory.Volumes[:len(inventory.Volumes)/2]
		}
	}
}
