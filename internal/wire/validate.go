package wire

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/swarmplace/swarmplace/metrics"
)

// Limits on one node's report, each well above real use.
const (
	// MaxContainers is several times the 1,023 ports of a Linux bridge.
	MaxContainers = 4096
	// MaxKills is how many of the latest out-of-memory kills a node reports.
	MaxKills = 32
	// MaxPairs is how many of the loudest pairs of services a node reports.
	MaxPairs = 500
	// MaxBitsPerSec is beyond any link.
	MaxBitsPerSec = 100e12
	// MaxImages and MaxVolumes leave room for hosts that are never pruned.
	MaxImages  = 10_000
	MaxVolumes = 20_000
	// MaxInventoryBytes bounds the encoded inventory, leaving room for a roster.
	MaxInventoryBytes = 2 << 20

	// maxTextBytes fits an image reference with a tag and a digest.
	maxTextBytes = 512
	// maxAge is far beyond any time-out, so an older sample is a fault.
	maxAge = time.Hour
	// maxRunning keeps a row's milliseconds within a time.Duration.
	maxRunning = 100 * 365 * 24 * time.Hour
)

// amounts lists each resource with the most that a node may claim. The bounds
// are beyond any machine, yet a sum over 1,000 nodes fits an int64.
var amounts = [...]struct {
	resource metrics.Resource
	of       func(metrics.Usage) int64
	limit    int64
}{
	{metrics.CPU, func(u metrics.Usage) int64 { return u.NanoCPUs }, 16_384e9},
	{metrics.Memory, func(u metrics.Usage) int64 { return u.MemoryBytes }, 1 << 48},
	{metrics.Network, func(u metrics.Usage) int64 { return u.NetworkBitsPerSec }, MaxBitsPerSec},
	{metrics.Disk, func(u metrics.Usage) int64 { return u.DiskBytes }, 1 << 53},
	{metrics.DiskIO, func(u metrics.Usage) int64 { return u.DiskIOBytesPerSec }, 1 << 44},
}

// CheckUsage refuses amounts that are negative or beyond any machine.
func CheckUsage(u metrics.Usage) error {
	for _, a := range amounts {
		if n := a.of(u); n < 0 || n > a.limit {
			return fmt.Errorf("%s is %d, outside 0 to %d", a.resource, n, a.limit)
		}
	}
	return nil
}

// Text makes s fit for a message: printable, and cut to the length limit.
// Senders apply it to whatever they do not control, so that one odd label
// cannot get a node's reports refused.
func Text(s string) string {
	s = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, s)
	if len(s) > maxTextBytes {
		s = strings.ToValidUTF8(s[:maxTextBytes], "")
	}
	return s
}

func checkText(texts ...string) error {
	for _, s := range texts {
		if len(s) > maxTextBytes {
			return fmt.Errorf("a text of %d bytes is over the limit of %d", len(s), maxTextBytes)
		}
		if !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
			return fmt.Errorf("%q is not printable", s)
		}
	}
	return nil
}

func checkCount(what string, n, limit int) error {
	if n > limit {
		return fmt.Errorf("%d %s is over the limit of %d", n, what, limit)
	}
	return nil
}

// checkReasons allows resources that this version does not know, so that one
// can be added without a new version.
func checkReasons(reasons map[metrics.Resource]string) error {
	if err := checkCount("unknown resources", len(reasons), 2*len(amounts)); err != nil {
		return err
	}
	for resource, reason := range reasons {
		if err := checkText(string(resource), reason); err != nil {
			return err
		}
	}
	return nil
}

// Validate implements [Message].
func (h *Hello) Validate() error {
	if h.NodeID == "" {
		return errors.New("no node ID")
	}
	return checkText(h.NodeID)
}

// Validate implements [Message].
func (r *Reply) Validate() error { return checkText(r.Refused) }

// Validate implements [Message].
func (r *Report) Validate() error {
	if r.Age < 0 || r.Age > maxAge {
		return fmt.Errorf("the sample's age is %s, outside 0 to %s", r.Age, maxAge)
	}
	if err := checkHost(r.Host); err != nil {
		return err
	}
	if err := checkCount("containers", len(r.Use), MaxContainers); err != nil {
		return err
	}
	for _, row := range r.Use {
		if row[0] < 0 || row[0] > maxRunning.Milliseconds() {
			return fmt.Errorf("a container cannot have run for %d ms", row[0])
		}
		if err := CheckUsage(row.Used()); err != nil {
			return fmt.Errorf("a container's use of %w", err)
		}
	}
	if r.Roster != nil {
		if err := r.Roster.validate(); err != nil {
			return err
		}
	}
	if r.Traffic != nil {
		if err := r.Traffic.validate(); err != nil {
			return err
		}
	}
	if r.Inventory != nil {
		return r.Inventory.validate()
	}
	return nil
}

func checkHost(h metrics.Host) error {
	if err := CheckUsage(h.Capacity); err != nil {
		return fmt.Errorf("the capacity of %w", err)
	}
	if err := CheckUsage(h.Used); err != nil {
		return fmt.Errorf("the use of %w", err)
	}
	for _, a := range amounts {
		if _, unknown := h.UnknownCapacity[a.resource]; unknown != (a.of(h.Capacity) == 0) {
			return fmt.Errorf("the capacity of %s must be either above zero or marked unknown", a.resource)
		}
	}
	for resource, percent := range h.StalledPercent {
		if len(h.StalledPercent) > 2*len(amounts) || checkText(string(resource)) != nil || percent < 0 || percent > 100 {
			return errors.New("the stalls are not percentages of a few resources")
		}
	}
	return errors.Join(checkReasons(h.UnknownCapacity), checkReasons(h.UnknownUse))
}

func (t *Traffic) validate() error {
	for _, pair := range t.Pairs {
		if err := errors.Join(checkText(pair.A, pair.B), CheckUsage(metrics.Usage{NetworkBitsPerSec: pair.BitsPerSec})); err != nil {
			return err
		}
		if pair.A == "" || pair.A >= pair.B {
			return fmt.Errorf("the pair of %q and %q is empty, or out of order", pair.A, pair.B)
		}
	}
	return errors.Join(checkText(t.Error), checkCount("pairs", len(t.Pairs), MaxPairs))
}

func (r *Roster) validate() error {
	if err := errors.Join(checkCount("containers", len(r.Containers), MaxContainers), checkText(r.Keys)); err != nil {
		return err
	}
	previous := ""
	for _, c := range r.Containers {
		if err := errors.Join(checkText(c.ID, c.TaskID, c.Service, c.Image), checkReasons(c.Unknown)); err != nil {
			return err
		}
		if c.ID <= previous {
			return fmt.Errorf("container ID %q is empty, repeated or out of order", c.ID)
		}
		previous = c.ID
	}
	for _, kill := range r.Kills {
		// Half the bound leaves room for the margin that a kill adds to an estimate.
		if err := errors.Join(checkText(kill.ContainerID, kill.Service, kill.Image), CheckUsage(metrics.Usage{MemoryBytes: kill.MemoryBytes}), CheckUsage(metrics.Usage{MemoryBytes: 2 * kill.MemoryBytes})); err != nil {
			return err
		}
	}
	return errors.Join(checkText(r.Error), checkCount("kills", len(r.Kills), MaxKills))
}

func (inv *Inventory) validate() error {
	err := errors.Join(checkCount("images", len(inv.Images), MaxImages), checkCount("volumes", len(inv.Volumes), MaxVolumes))
	if err != nil {
		return err
	}
	for _, image := range inv.Images {
		if err := errors.Join(checkText(image.ID), checkText(image.Tags...), checkText(image.Digests...)); err != nil {
			return err
		}
		if err := CheckUsage(metrics.Usage{DiskBytes: image.SizeBytes}); err != nil {
			return fmt.Errorf("image %s: its size on %w", image.ID, err)
		}
	}
	return errors.Join(checkText(inv.Volumes...), checkText(inv.RemoteVolumes...), checkText(inv.PluginVolumes...), checkText(inv.InventoryError))
}
