package compose

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/cli/cli/compose/types"
	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/textfile"
)

// warnOfDroppedSettings names what loads without error but never reaches Swarm.
// Docker warns of some of it, and drops the rest in silence.
func (p *project) warnOfDroppedSettings(config *types.Config) {
	if len(config.Services) == 0 {
		p.warn(textfile.Name(p.files[0].path) + ": the stack has no services")
	}
	ignored := ignoredKeys()
	for _, service := range config.Services {
		at := path{"services", service.Name}
		for _, key := range slices.Sorted(maps.Keys(ignored)) {
			if !p.interpolated && p.locate(at.to(key)).steps > len(at) {
				p.warnAt(at.to(key), "ignored; "+ignored[key])
			}
		}
		p.warnOfDroppedValues(at, service)
		if !p.interpolated {
			p.warnOfDroppedItems(at)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Volumes)) {
		if config.Volumes[name].Spec != nil {
			p.warnAt(path{"volumes", name, "x-cluster-spec"}, "ignored; make the cluster volume with docker volume create")
		}
	}
	p.warnOfPortsLostInMerge(config)
}

func ignoredKeys() map[string]string {
	ignored := map[string]string{}
	for _, key := range types.UnsupportedProperties {
		ignored[key] = "Swarm services do not support it"
	}
	for key := range types.DeprecatedProperties {
		ignored[key] = "it is deprecated, and Swarm services do not need it"
	}
	ignored["build"] = "a deploy builds nothing, so build and push the image first"
	ignored["depends_on"] = noOrderOnSwarm
	ignored["tmpfs"] = "list it under volumes, with type: tmpfs"
	// Docker lists restart as unsupported, but its converter acts on most values.
	delete(ignored, "restart")
	return ignored
}

func (p *project) warnOfDroppedValues(at path, service types.ServiceConfig) {
	switch {
	case service.Restart != "" && service.Deploy.RestartPolicy != nil:
		p.warnAt(at.to("restart"), "ignored in favour of deploy.restart_policy")
	case service.Restart == "no":
		p.warnAt(at.to("restart"), "ignored, so Swarm will restart the service; set deploy.restart_policy.condition to none")
	}
	for _, key := range slices.Sorted(maps.Keys(service.Labels)) {
		if labels.IsOurs(key) {
			p.warnAt(at.to("labels", key), "ignored on a container; move it to deploy.labels")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(service.Deploy.Labels)) {
		if meant, ok := labels.Misspelled(key); ok {
			p.warnAt(at.to("deploy", "labels", key), "it means nothing to swarmplace; did you mean "+meant+"?")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(service.Networks)) {
		if network := service.Networks[name]; network != nil && network.Ipv4Address+network.Ipv6Address != "" {
			p.warnAt(at.to("networks", name), "the fixed address is ignored; Swarm gives each task its own")
		}
	}
	for _, server := range service.DNS {
		if _, err := netip.ParseAddr(server); err != nil {
			p.warnAt(at.to("dns", server), "a server that is not an IP address is ignored")
		}
	}
	for _, port := range service.Ports {
		if !slices.Contains([]string{"", "host", "ingress"}, strings.ToLower(port.Mode)) {
			p.warnAt(at.to("ports"), fmt.Sprintf("mode %q is read as ingress; use ingress or host", port.Mode))
		}
		if !slices.Contains([]string{"", "tcp", "udp", "sctp"}, strings.ToLower(port.Protocol)) {
			p.warnAt(at.to("ports"), fmt.Sprintf("protocol %q is read as tcp; use tcp, udp or sctp", port.Protocol))
		}
	}
	for _, preference := range service.Deploy.Placement.Preferences {
		if key := strings.ToLower(preference.Spread); !strings.HasPrefix(key, "node.labels.") && !strings.HasPrefix(key, "engine.labels.") {
			p.warnAt(at.to("deploy", "placement", "preferences"), fmt.Sprintf("%q is ignored; Swarm spreads only over node.labels.KEY or engine.labels.KEY", preference.Spread))
		}
	}
}

// warnOfDroppedItems looks in the lists that Docker's schema does not check in full.
func (p *project) warnOfDroppedItems(service path) {
	for _, f := range p.files {
		for _, list := range []string{"secrets", "configs", "volumes", "extra_hosts"} {
			at := service.to(list)
			found := f.locate(at)
			if found.steps < len(at) || found.node.Kind != yaml.SequenceNode {
				continue
			}
			for i, item := range found.node.Content {
				at := at.to(strconv.Itoa(i))
				if list == "extra_hosts" && !strings.ContainsAny(resolve(item).Value, ":=$") {
					p.warn(f.locate(at).String() + ": ignored; write HOST:ADDRESS")
				}
				p.warnOfUnknownKeys(f, at, resolve(item))
			}
		}
	}
}

func (p *project) warnOfUnknownKeys(f *file, at path, node *yaml.Node) {
	if node.Kind != yaml.MappingNode {
		return
	}
	known := keysAt(at)
	for pair := range slices.Chunk(node.Content, 2) {
		switch key := pair[0].Value; {
		case slices.Contains(known, key):
			p.warnOfUnknownKeys(f, at.to(key), resolve(pair[1]))
		case key != "<<" && !strings.HasPrefix(key, "x-"):
			p.warn(f.locate(at.to(key)).String() + ": ignored; the keys here are " + strings.Join(known, ", "))
		}
	}
}

// warnOfPortsLostInMerge covers a trap in Docker's merge, which keeps one port
// for each published number: 53/tcp and 53/udp become one, as do all that have none.
func (p *project) warnOfPortsLostInMerge(merged *types.Config) {
	if len(p.files) == 1 || p.interpolated {
		return
	}
	kept := map[string][]types.ServicePortConfig{}
	for _, service := range merged.Services {
		kept[service.Name] = service.Ports
	}
	for _, f := range p.files {
		alone, _, err := p.runLoader(f.content)
		if err != nil {
			continue
		}
		var losers []string
		for _, service := range alone.Services {
			if slices.ContainsFunc(service.Ports, func(port types.ServicePortConfig) bool {
				return countPublished(kept[service.Name], port) < countPublished(service.Ports, port)
			}) {
				losers = append(losers, service.Name)
			}
		}
		slices.Sort(losers)
		for _, name := range losers {
			p.warn(f.locate(path{"services", name, "ports"}).String() +
				": merging the files keeps only one port for each published number; define the service in one file")
		}
	}
}

func countPublished(ports []types.ServicePortConfig, like types.ServicePortConfig) int {
	count := 0
	for _, port := range ports {
		if port.Published == like.Published {
			count++
		}
	}
	return count
}

// Dependency is a service that another starts after, once it runs and is healthy.
type Dependency struct {
	Service string `json:"service"`
	// Completes says that it must have run to its end instead.
	Completes bool `json:"completes,omitempty"`
}

// These warnings do not hold on plain engines.
const (
	noOrderOnSwarm  = "Swarm starts services in no particular order"
	noBridgeOnSwarm = "a bridge does not span nodes, so it is made an overlay"
)

// PlainWarnings returns those of Warnings that hold on plain engines too.
func (s *Stack) PlainWarnings() []string {
	return slices.DeleteFunc(slices.Clone(s.Warnings), func(warning string) bool {
		return strings.HasSuffix(warning, noOrderOnSwarm) || strings.HasSuffix(warning, noBridgeOnSwarm)
	})
}

func (s *Stack) convertDependencies() error {
	s.DependsOn = map[string][]Dependency{}
	for _, service := range s.config.Services {
		dependencies := slices.Clone(s.project.dependsOn[service.Name])
		for _, name := range slices.Sorted(slices.Values(service.DependsOn)) {
			dependencies = append(dependencies, Dependency{Service: name})
		}
		for _, dependency := range dependencies {
			owner := s.namespace().Scope(service.Name)
			dependency.Service = s.namespace().Scope(dependency.Service)
			s.DependsOn[owner] = append(s.DependsOn[owner], dependency)
		}
	}
	return nil
}
