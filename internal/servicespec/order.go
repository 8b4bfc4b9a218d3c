package servicespec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"
)

// Meaning is [FieldsOf] with each list sorted whose order changes nothing. Docker's
// clients order some differently from version to version, and some from run to run.
func Meaning(spec *swarm.ServiceSpec) Fields {
	sorted := Clone(spec)
	template := &sorted.TaskTemplate
	if container := template.ContainerSpec; container != nil {
		sortByContent(container.Secrets)
		sortByContent(container.Configs)
		sortByContent(container.Ulimits)
		slices.Sort(container.CapabilityAdd)
		slices.Sort(container.CapabilityDrop)
		slices.Sort(container.Groups)
		sortByKey(container.Mounts, func(m mount.Mount) string { return m.Target })
		// Among entries of one name, the order does count.
		sortByKey(container.Env, func(entry string) string { return strings.SplitN(entry, "=", 2)[0] })
		sortByKey(container.Hosts, func(line string) string { return line[strings.Index(line, " ")+1:] })
	}
	for _, attachment := range template.Networks {
		slices.Sort(attachment.Aliases)
	}
	sortByContent(template.Networks)
	if resources := template.Resources; resources != nil && resources.Reservations != nil {
		sortByContent(resources.Reservations.GenericResources)
	}
	if sorted.EndpointSpec != nil {
		slices.SortStableFunc(sorted.EndpointSpec.Ports, func(a, b swarm.PortConfig) int {
			return cmp.Or(cmp.Compare(a.PublishedPort, b.PublishedPort), cmp.Compare(a.TargetPort, b.TargetPort),
				cmp.Compare(Protocol(a), Protocol(b)), cmp.Compare(a.Name, b.Name))
		})
	}
	return FieldsOf(&sorted)
}

func sortByKey[T any](items []T, key func(T) string) {
	slices.SortStableFunc(items, func(a, b T) int { return strings.Compare(key(a), key(b)) })
}

func sortByContent[T any](items []T) {
	slices.SortFunc(items, func(a, b T) int {
		first, _ := json.Marshal(a)
		second, _ := json.Marshal(b)
		return bytes.Compare(first, second)
	})
}
