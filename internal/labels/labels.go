// Package labels reads and writes the swarmplace.* service labels.
package labels

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/internal/suggest"
	"github.com/swarmplace/swarmplace/internal/units"
	"github.com/swarmplace/swarmplace/placement"
)

// Prefix starts every label of ours.
const Prefix = "swarmplace."

// hint is one known label.
type hint struct {
	// name follows Prefix. If it ends in a dot, the user's own word follows it.
	name string
	// read is given that word, if any.
	read func(service *placement.Service, word, value string) error
	// write adds the labels that read would turn back into service.
	write func(service *placement.Service, labels map[string]string)
}

var hints = []hint{
	demandHint("demand.cpus", placement.CPU),
	demandHint("demand.memory", placement.Memory),
	demandHint("demand.network", placement.Network),
	demandHint("demand.disk", placement.Disk),
	demandHint("demand.disk-io", placement.DiskIO),
	{name: "require.", read: readRequire, write: writeRequire},
	peerHint("with", func(s *placement.Service) *[]placement.Peer { return &s.With }),
	peerHint("apart", func(s *placement.Service) *[]placement.Peer { return &s.Apart }),
	{name: "traffic", read: readTraffic, write: writeTraffic},
	{name: "prefer", read: readPrefer, write: writePrefer},
	{name: "movable", read: readMovable, write: writeMovable},
	{name: "wait", read: readWait, write: writeWait},
	{name: "data", read: readData, write: writeData},
	{name: "network", read: readNetwork, write: writeNetwork},
	{name: "strategy", read: readStrategy, write: writeStrategy},
	numberHint("priority", math.MinInt32, func(s *placement.Service) **int { return &s.Priority }),
	numberHint("replicas.min", 0, func(s *placement.Service) **int { return &s.MinReplicas }),
	numberHint("replicas.max", 1, func(s *placement.Service) **int { return &s.MaxReplicas }),
	scaleHint("scale.cpus", placement.CPU),
	scaleHint("scale.memory", placement.Memory),
	scaleHint("scale.network", placement.Network),
	{name: strings.TrimPrefix(Yielded, Prefix), read: readYielded, write: writeYielded},
}

func demandHint(name string, r placement.Resource) hint {
	return amountHint(name, r, 0, func(s *placement.Service) *placement.Sizes { return &s.Demand })
}

func scaleHint(name string, r placement.Resource) hint {
	return amountHint(name, r, 1, func(s *placement.Service) *placement.Sizes { return &s.ScaleBy })
}

func amountHint(name string, r placement.Resource, lowest int64, field func(*placement.Service) *placement.Sizes) hint {
	return hint{
		name: name,
		read: func(service *placement.Service, _, value string) error {
			amount, err := ParseAmount(r, value)
			if err != nil {
				return err
			}
			if amount < lowest {
				return errors.New("give an amount above zero, or leave the label out")
			}
			sizes := field(service)
			if *sizes == nil {
				*sizes = placement.Sizes{}
			}
			(*sizes)[r] = amount
			return nil
		},
		write: func(service *placement.Service, labels map[string]string) {
			if amount, ok := (*field(service))[r]; ok {
				labels[Prefix+name] = FormatAmount(r, amount)
			}
		},
	}
}

// Error is what is wrong with one label.
type Error struct {
	Key string
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("label %s: %v", e.Key, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// IsOurs reports whether a label is meant for swarmplace, even if it is misspelled.
func IsOurs(key string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(key)), Prefix)
}

// Apply reads our labels into service, and passes over all others. It applies
// every good label, and returns an [*Error] for each bad one, joined in key order.
func Apply(service *placement.Service, labels map[string]string) error {
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if !IsOurs(key) {
			continue
		}
		if err := apply(service, key, labels[key]); err != nil {
			errs = append(errs, &Error{Key: key, Err: err})
		}
	}
	if low, high := service.MinReplicas, service.MaxReplicas; low != nil && high != nil && *low > *high {
		service.MinReplicas, service.MaxReplicas = nil, nil
		errs = append(errs, &Error{Key: Prefix + "replicas.max", Err: fmt.Errorf("%d is under replicas.min, which is %d; raise it", *high, *low)})
	}
	return errors.Join(errs...)
}

func apply(service *placement.Service, key, value string) error {
	for _, hint := range hints {
		word, ok := strings.CutPrefix(key, Prefix+hint.name)
		if ok && hint.takesWord() != (word == "") {
			return hint.read(service, word, value)
		}
	}
	return unknown(key)
}

func (h hint) takesWord() bool { return strings.HasSuffix(h.name, ".") }

// unknown compares names without Prefix, which would make any two look alike.
func unknown(key string) error {
	_, typed, _ := strings.Cut(strings.TrimSpace(key), ".")
	_, word, _ := strings.Cut(typed, ".")
	var names, inUse []string
	for _, hint := range hints {
		name := hint.name
		if Prefix+name == Yielded {
			continue // it is not for people to set
		}
		if hint.takesWord() {
			name += cmp.Or(word, "NAME")
		}
		names = append(names, name)
		inUse = append(inUse, Prefix+name)
	}
	nearest, ok := suggest.Nearest(typed, names)
	if !ok && slices.Contains(names, "demand."+typed) {
		nearest, ok = "demand."+typed, true
	}
	if ok {
		return fmt.Errorf("unknown label; did you mean %s?", Prefix+nearest)
	}
	return fmt.Errorf("unknown label; use one of %s", strings.Join(inUse, ", "))
}

// Of returns the labels that [Apply] would turn into service's hints.
func Of(service placement.Service) map[string]string {
	labels := map[string]string{}
	for _, hint := range hints {
		hint.write(&service, labels)
	}
	return labels
}

// ParseAmount reads an amount of r as labels and cluster files spell it.
func ParseAmount(r placement.Resource, text string) (int64, error) {
	switch r {
	case placement.CPU:
		return units.ParseCPUs(text)
	case placement.Network:
		return units.ParseBitRate(text)
	case placement.DiskIO:
		return units.ParseByteRate(text)
	default:
		return units.ParseBytes(text)
	}
}

// FormatAmount is the exact inverse of [ParseAmount].
func FormatAmount(r placement.Resource, amount int64) string {
	switch r {
	case placement.CPU:
		return units.ExactCPUs(amount)
	case placement.Network:
		return units.ExactBitRate(amount)
	default:
		return units.ExactBytes(amount)
	}
}

// Misspelled returns the label of ours that a key with a slip in its first word was meant to be.
func Misspelled(key string) (meant string, ok bool) {
	first, rest, _ := strings.Cut(key, ".")
	if _, isNear := suggest.Nearest(first+".", []string{Prefix}); !isNear || IsOurs(key) {
		return "", false
	}
	// Other tools have names like ours, so the rest must be one of our labels.
	return Prefix + rest, slices.ContainsFunc(hints, func(h hint) bool { return rest == h.name || h.takesWord() && strings.HasPrefix(rest, h.name) })
}
