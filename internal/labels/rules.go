package labels

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/swarmplace/swarmplace/placement"
)

// An attribute's name ends up in a constraint's key.
var attributeName = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)

func readRequire(service *placement.Service, attribute, value string) error {
	if !attributeName.MatchString(attribute) {
		return errors.New("an attribute's name takes only letters, digits, dots, dashes and underscores")
	}
	level, err := strconv.ParseUint(strings.TrimSpace(value), 10, 31)
	if err != nil {
		return fmt.Errorf("%q is not a level; give a whole number from 0 up", value)
	}
	if service.Require == nil {
		service.Require = map[string]int{}
	}
	service.Require[attribute] = int(level)
	return nil
}

func writeRequire(service *placement.Service, labels map[string]string) {
	for attribute, level := range service.Require {
		labels[Prefix+"require."+attribute] = strconv.Itoa(level)
	}
}

// ParseStrategy reads the name of a strategy that is meant for real deploys.
func ParseStrategy(text string) (placement.Strategy, error) {
	strategy := placement.Strategy(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains(placement.Strategies(), strategy) {
		return "", fmt.Errorf("%q is not a strategy; use one of %v", text, placement.Strategies())
	}
	return strategy, nil
}

func readStrategy(service *placement.Service, _, value string) (err error) {
	service.Strategy, err = ParseStrategy(value)
	return err
}

func writeStrategy(service *placement.Service, labels map[string]string) {
	if service.Strategy != "" {
		labels[Prefix+"strategy"] = string(service.Strategy)
	}
}

// items splits a comma-separated list. A blank one is empty, so that a variable can switch a rule off.
func items(value string) []string {
	var items []string
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

var serviceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

func peerHint(name string, field func(*placement.Service) *[]placement.Peer) hint {
	return hint{
		name: name,
		read: func(service *placement.Service, _, value string) error {
			var peers []placement.Peer
			for _, item := range items(value) {
				other, soft := strings.CutPrefix(item, "~")
				if other = strings.TrimSpace(other); !serviceName.MatchString(other) {
					return fmt.Errorf("%q is not a service's name; list names with commas between, such as db,~cache", item)
				}
				peers = append(peers, placement.Peer{Service: other, Soft: soft})
			}
			*field(service) = peers
			return nil
		},
		write: func(service *placement.Service, labels map[string]string) {
			var names []string
			for _, peer := range *field(service) {
				if peer.Soft {
					peer.Service = "~" + peer.Service
				}
				names = append(names, peer.Service)
			}
			if len(names) > 0 {
				labels[Prefix+name] = strings.Join(names, ",")
			}
		},
	}
}

func readTraffic(service *placement.Service, _, value string) error {
	traffic := map[string]int64{}
	for _, item := range items(value) {
		peer, rate, hasRate := strings.Cut(item, "=")
		if peer = strings.TrimSpace(peer); !hasRate || !serviceName.MatchString(peer) {
			return fmt.Errorf("%q is not a service and a rate; list them with commas between, such as cache=200Mbit,db=20Mbit", item)
		}
		if _, isRepeated := traffic[peer]; isRepeated {
			return fmt.Errorf("%s is named twice; give one rate for both directions", peer)
		}
		var err error
		if traffic[peer], err = ParseAmount(placement.Network, rate); err != nil {
			return fmt.Errorf("%s: %w", peer, err)
		}
	}
	if len(traffic) > 0 {
		service.Traffic = traffic
	}
	return nil
}

func writeTraffic(service *placement.Service, labels map[string]string) {
	var rates []string
	for _, peer := range slices.Sorted(maps.Keys(service.Traffic)) {
		rates = append(rates, peer+"="+FormatAmount(placement.Network, service.Traffic[peer]))
	}
	if len(rates) > 0 {
		labels[Prefix+"traffic"] = strings.Join(rates, ",")
	}
}

func readPrefer(service *placement.Service, _, value string) error {
	preferences := items(value)
	if err := (&placement.Service{Name: "?", Prefer: preferences}).Validate(); err != nil {
		return errors.Unwrap(err)
	}
	service.Prefer = preferences
	return nil
}

func writePrefer(service *placement.Service, labels map[string]string) {
	if len(service.Prefer) > 0 {
		labels[Prefix+"prefer"] = strings.Join(service.Prefer, ",")
	}
}

func readMovable(service *placement.Service, _, value string) error {
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "true":
		service.Movable = placement.MoveWithGap
	case "false":
		service.Movable = placement.NeverMove
	default:
		return fmt.Errorf(`%q is neither "true" nor "false"`, value)
	}
	return nil
}

func writeMovable(service *placement.Service, labels map[string]string) {
	if service.Movable != placement.MoveIfSafe {
		labels[Prefix+"movable"] = strconv.FormatBool(service.Movable == placement.MoveWithGap)
	}
}

func readWait(service *placement.Service, _, value string) error {
	word := strings.ToLower(strings.TrimSpace(value))
	if service.NoWait = word == "false"; !service.NoWait && word != "true" {
		return fmt.Errorf(`%q is neither "true" nor "false"`, value)
	}
	return nil
}

func writeWait(service *placement.Service, labels map[string]string) {
	if service.NoWait {
		labels[Prefix+"wait"] = "false"
	}
}

func readData(service *placement.Service, _, value string) error {
	policy := placement.DataPolicy(strings.ToLower(strings.TrimSpace(value)))
	switch policy {
	case dataLocal:
		service.AllLocal = true
	case placement.DataDisposable, placement.DataShared:
		service.Data = policy
	default:
		return fmt.Errorf("%q is neither %s nor %s nor %s", value, placement.DataDisposable, placement.DataShared, dataLocal)
	}
	return nil
}

const dataLocal = "local"

func writeData(service *placement.Service, labels map[string]string) {
	if service.Data != "" {
		labels[Prefix+"data"] = string(service.Data)
	} else if service.AllLocal {
		labels[Prefix+"data"] = dataLocal
	}
}

const independent = "independent"

func readNetwork(service *placement.Service, _, value string) error {
	if service.Independent = strings.EqualFold(strings.TrimSpace(value), independent); !service.Independent {
		return fmt.Errorf("%q is not %s; for a rate, use %sdemand.network", value, independent, Prefix)
	}
	return nil
}

func writeNetwork(service *placement.Service, labels map[string]string) {
	if service.Independent {
		labels[Prefix+"network"] = independent
	}
}
