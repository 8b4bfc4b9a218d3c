package compose

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// object is a YAML mapping, as the loaders pass them around.
type object = map[string]any

func objectAt(parent object, keys ...string) object {
	for _, key := range keys {
		child, ok := parent[key].(object)
		if !ok {
			child = object{}
			parent[key] = child
		}
		parent = child
	}
	return parent
}

func objectsIn(list any) (objects []object) {
	items, _ := list.([]any)
	for _, item := range items {
		if o, ok := item.(object); ok {
			objects = append(objects, o)
		}
	}
	return objects
}

func take(from object, key string) (any, bool) {
	value, ok := from[key]
	delete(from, key)
	return value, ok
}

// asNumber turns what Compose prints as text back into the number that a stack file has.
func asNumber(o object, key string) {
	if text, isText := o[key].(string); isText {
		if number, err := strconv.ParseInt(text, 0, 0); err == nil {
			o[key] = int(number)
		}
	}
}

// translate rewrites a Compose model as a stack file, with a warning for all that has no place in one.
func (p *project) translate(content object) {
	delete(content, "name")
	services := objectAt(content, "services")
	runsOnce := map[string]bool{}
	p.dependsOn = map[string][]Dependency{}
	for owner, service := range services {
		dependsOn, _ := service.(object)["depends_on"].(object)
		for _, name := range slices.Sorted(maps.Keys(dependsOn)) {
			how, _ := dependsOn[name].(object)
			completes := how["condition"] == "service_completed_successfully"
			runsOnce[name] = runsOnce[name] || completes
			p.dependsOn[owner] = append(p.dependsOn[owner], Dependency{Service: name, Completes: completes})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		p.translateService(path{"services", name}, objectAt(services, name), runsOnce[name])
	}
	networks, _ := content["networks"].(object)
	for _, name := range slices.Sorted(maps.Keys(networks)) {
		if network := objectAt(networks, name); network["driver"] == "bridge" {
			network["driver"] = defaultNetworkDriver
			p.warnAbout(path{"networks", name, "driver"}, noBridgeOnSwarm)
		}
	}
	p.dropUnknown(nil, content)
}

func (p *project) translateService(at path, service object, runsOnce bool) {
	// Compose's loader has acted on these.
	delete(service, "profiles")
	delete(service, "label_file")
	for _, move := range [][]string{
		{"cpus", "limits", "cpus"}, {"mem_limit", "limits", "memory"}, {"mem_reservation", "reservations", "memory"}, {"pids_limit", "limits", "pids"},
	} {
		if value, ok := take(service, move[0]); ok {
			p.setUnlessGiven(at.to(move[0]), objectAt(service, "deploy", "resources", move[1]), move[2], value)
		}
	}
	if value, ok := take(service, "scale"); ok {
		p.setUnlessGiven(at.to("scale"), objectAt(service, "deploy"), "replicas", value)
	}
	deploy := objectAt(service, "deploy")
	switch restart := service["restart"]; {
	case deploy["restart_policy"] != nil:
	case restart == "no":
		delete(service, "restart")
		deploy["restart_policy"] = object{"condition": "none"}
	case restart == nil && runsOnce:
		deploy["restart_policy"] = object{"condition": "on-failure"}
	}
	resources, _ := deploy["resources"].(object)
	for _, amounts := range resources {
		if amounts, ok := amounts.(object); ok && amounts["cpus"] != nil {
			amounts["cpus"] = fmt.Sprint(amounts["cpus"])
		}
	}
	translateEnvFiles(service)
	p.translateGPUs(at, service)
	p.translatePorts(at, service)
	p.translateMounts(at, service)
	ignored := ignoredKeys()
	for _, key := range slices.Sorted(maps.Keys(ignored)) {
		if _, given := take(service, key); given {
			p.warnAbout(at.to(key), "ignored; "+ignored[key])
		}
	}
}

// translateEnvFiles lists them by path alone, without those that are optional and missing.
func translateEnvFiles(service object) {
	paths := []any{}
	for _, file := range objectsIn(service["env_file"]) {
		if _, err := os.Stat(fmt.Sprint(file["path"])); file["required"] != false || !os.IsNotExist(err) {
			paths = append(paths, file["path"])
		}
	}
	service["env_file"] = paths
}

func (p *project) setUnlessGiven(from path, o object, key string, value any) {
	if given, ok := o[key]; !ok {
		o[key] = value
	} else if fmt.Sprint(given) != fmt.Sprint(value) {
		p.warnAbout(from, "ignored in favour of the setting under deploy")
	}
}

// gpuKind is the generic resource that nodes must advertise for their GPUs.
const gpuKind = "gpu"

func (p *project) translateGPUs(at path, service object) {
	gpus, _ := take(service, "gpus")
	requests, from := objectsIn(gpus), at.to("gpus")
	resources, _ := objectAt(service, "deploy")["resources"].(object)
	if reservations, ok := resources["reservations"].(object); ok {
		devices, _ := take(reservations, "devices")
		for _, device := range objectsIn(devices) {
			from = at.to("deploy", "resources", "reservations", "devices")
			if strings.Contains(fmt.Sprint(device["capabilities"]), "gpu") || device["driver"] == "nvidia" {
				requests = append(requests, device)
			} else {
				p.warnAbout(from, "a device that is no GPU is ignored; Swarm services cannot have devices")
			}
		}
	}
	total := 0
	for _, request := range requests {
		count, _ := request["count"].(int)
		ids, _ := request["device_ids"].([]any)
		total += max(1, count, len(ids))
	}
	if total > 0 {
		reservations := objectAt(service, "deploy", "resources", "reservations")
		generic, _ := reservations["generic_resources"].([]any)
		reservations["generic_resources"] = append(generic, object{"discrete_resource_spec": object{"kind": gpuKind, "value": total}})
		p.warnAbout(from, fmt.Sprintf("read as a reservation of %d of the generic resource %q, which nodes must advertise; Swarm chooses which", total, gpuKind))
	}
}

func (p *project) translatePorts(at path, service object) {
	for _, port := range objectsIn(service["ports"]) {
		if address, _ := take(port, "host_ip"); address != nil && address != "0.0.0.0" {
			p.warnAbout(at.to("ports"), "the host address is ignored, so the port is open on every address of every node")
		}
		if first, _, isRange := strings.Cut(fmt.Sprint(port["published"]), "-"); isRange {
			port["published"] = first
			p.warnAbout(at.to("ports"), "Swarm cannot choose from a range of published ports, so it gets the first")
		}
		asNumber(port, "published")
	}
}

func (p *project) translateMounts(at path, service object) {
	for _, list := range []string{"secrets", "configs"} {
		for _, reference := range objectsIn(service[list]) {
			asNumber(reference, "mode")
			// Compose spells out the default, which would change the spec that Docker makes.
			if list == "secrets" && reference["target"] == fmt.Sprint("/run/secrets/", reference["source"]) {
				delete(reference, "target")
			}
		}
	}
	for _, mount := range objectsIn(service["volumes"]) {
		if bind, _ := mount["bind"].(object); bind["selinux"] != nil {
			delete(bind, "selinux")
			p.warnAbout(at.to("volumes"), "the SELinux flag is ignored; Swarm does not relabel mounts")
		}
		for _, kind := range []string{"bind", "volume", "tmpfs"} {
			if options, ok := mount[kind].(object); ok {
				delete(options, "create_host_path") // the short syntax implies it
				if asNumber(options, "size"); len(options) == 0 {
					delete(mount, kind)
				}
			}
		}
	}
	tmpfs, _ := take(service, "tmpfs")
	entries, _ := tmpfs.([]any)
	for _, entry := range entries {
		target, _, hasOptions := strings.Cut(fmt.Sprint(entry), ":")
		if hasOptions {
			p.warnAbout(at.to("tmpfs"), "the options are ignored; give a size under volumes, with type: tmpfs")
		}
		mounts, _ := service["volumes"].([]any)
		service["volumes"] = append(mounts, object{"type": "tmpfs", "target": target})
	}
}

// dropUnknown removes, at and below a place, the keys that Docker's types do not have.
func (p *project) dropUnknown(at path, value any) {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			p.dropUnknown(at.to(strconv.Itoa(i)), item)
		}
	case object:
		known := keysAt(at)
		for _, key := range slices.Sorted(maps.Keys(value)) {
			switch {
			case known == nil || slices.Contains(known, key):
				p.dropUnknown(at.to(key), value[key])
			case strings.HasPrefix(key, "x-"):
				delete(value, key)
			default:
				delete(value, key)
				p.warnAbout(at.to(key), "ignored; Swarm has no such setting")
			}
		}
	}
}
