package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
)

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
		inventory.Volumes, inventory.RemoteVolumes = nil, nil
		for _, v := range volumes.Items {
			if v.Scope == "local" && servicespec.KeepsDataOnNode(v.Driver, v.Options) {
				inventory.Volumes = append(inventory.Volumes, wire.Text(v.Name))
			} else if len(inventory.RemoteVolumes) < maxRemoteVolumes {
				inventory.RemoteVolumes = append(inventory.RemoteVolumes, wire.Text(v.Name))
			}
		}
		slices.Sort(inventory.Volumes)
		slices.Sort(inventory.RemoteVolumes)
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
