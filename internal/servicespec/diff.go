package servicespec

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/api/types/swarm"
)

// Fields is a spec flattened to its leaves, such as "TaskTemplate.ContainerSpec.Env.0".
// Two specs that the engine would store alike have the same fields.
type Fields map[string]string

// implied holds the values that mean the same as leaving a field out. The engine
// fills some of them in when it stores a spec. Keys have no list indexes.
var implied = map[string]string{
	"TaskTemplate.Runtime":                                      "container",
	"TaskTemplate.ContainerSpec.Isolation":                      "default",
	"TaskTemplate.ContainerSpec.Privileges.NoNewPrivileges":     "false",
	"TaskTemplate.ContainerSpec.Mounts.BindOptions.Propagation": "rprivate",
	"TaskTemplate.ContainerSpec.Mounts.Type":                    "bind",
	"TaskTemplate.RestartPolicy.Condition":                      "any",
	"TaskTemplate.RestartPolicy.MaxAttempts":                    "0",
	"UpdateConfig.FailureAction":                                "pause",
	"UpdateConfig.Order":                                        "stop-first",
	"RollbackConfig.FailureAction":                              "pause",
	"RollbackConfig.Order":                                      "stop-first",
	"EndpointSpec.Mode":                                         "vip",
	"EndpointSpec.Ports.Protocol":                               "tcp",
	"EndpointSpec.Ports.PublishMode":                            "ingress",
}

// unstored is accepted by the engine, and then forgotten.
const unstored = "TaskTemplate.ContainerSpec.Mounts.Consistency"

// mapSeparator comes before a key that the user chose, such as a label's name.
const mapSeparator = "\x00"

// FieldsOf flattens spec.
func FieldsOf(spec *swarm.ServiceSpec) Fields {
	f := Fields{}
	f.add("", "", treeOf(spec))
	return f
}

func (f Fields) add(path, kind string, value any) {
	join := func(prefix, name string) string { return strings.TrimPrefix(prefix+"."+name, ".") }
	switch value := value.(type) {
	case map[string]any:
		for name, inner := range value {
			if holdsUserKeys(kind) {
				f[path+mapSeparator+name] = leaf(inner)
			} else {
				f.add(join(path, name), join(kind, name), inner)
			}
		}
	case []any:
		for i, inner := range value {
			if text, isText := inner.(string); isText {
				f[join(path, strconv.Itoa(i))] = text
			} else {
				f.add(join(path, strconv.Itoa(i)), kind, inner)
			}
		}
	default:
		if text := leaf(value); text != "" && text != implied[kind] && kind != unstored {
			f[path] = text
		}
	}
}

func holdsUserKeys(kind string) bool {
	switch kind[strings.LastIndex(kind, ".")+1:] {
	case "Labels", "Options", "DriverOpts", "Sysctls":
		return true
	}
	return false
}

func leaf(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case bool:
		return strconv.FormatBool(value)
	}
	return ""
}

// Difference lists, in order, the fields that are not the same in both. It
// names no list index and no key of the user's, and holds no values.
type Difference []string

// Against compares f with other.
func (f Fields) Against(other Fields) Difference {
	names := map[string]bool{}
	note := func(from, to Fields) {
		for path, value := range from {
			if theirs, ok := to[path]; !ok || theirs != value {
				path, _, _ = strings.Cut(path, mapSeparator)
				if i := strings.IndexAny(path, "0123456789"); i > 0 && path[i-1] == '.' {
					path = path[:i-1]
				}
				names[path] = true
			}
		}
	}
	note(f, other)
	note(other, f)
	return slices.Sorted(maps.Keys(names))
}

// Under reports whether any field with this prefix differs.
func (d Difference) Under(prefix string) bool {
	return slices.ContainsFunc(d, func(path string) bool { return strings.HasPrefix(path, prefix) })
}

// Without leaves out the fields with this prefix.
func (d Difference) Without(prefix string) Difference {
	return slices.DeleteFunc(slices.Clone(d), func(path string) bool { return strings.HasPrefix(path, prefix) })
}

const (
	// PlacementFields is the prefix of what decides where tasks run.
	PlacementFields = "TaskTemplate.Placement"
	// LoginField stands for the registry login, which no spec shows.
	LoginField = "registry login"
)

// AltersTasks reports whether the tasks themselves differ, wherever they are placed.
func (d Difference) AltersTasks() bool { return d.Without(PlacementFields).Under("TaskTemplate") }

// AltersEndpoint reports whether ports, or how names resolve, differ.
func (d Difference) AltersEndpoint() bool { return d.Under("EndpointSpec") }

// fileKeys gives the stack file's name for the fields of a spec. The first prefix that matches counts.
var fileKeys = [][2]string{
	{"Labels", "deploy.labels"}, {"Mode", "deploy.replicas"}, {"UpdateConfig", "deploy.update_config"},
	{"RollbackConfig", "deploy.rollback_config"}, {"EndpointSpec.Mode", "deploy.endpoint_mode"}, {"EndpointSpec", "ports"},
	{"TaskTemplate.Resources", "deploy.resources"}, {"TaskTemplate.RestartPolicy", "deploy.restart_policy"},
	{"TaskTemplate.Placement.Platforms", "platforms"}, {"TaskTemplate.Placement", "deploy.placement"},
	{"TaskTemplate.ForceUpdate", "forced restart"}, {"TaskTemplate.Networks", "networks"}, {"TaskTemplate.LogDriver", "logging"},
	{"Command", "entrypoint"}, {"Args", "command"}, {"Env", "environment"}, {"Dir", "working_dir"}, {"Mounts", "volumes"},
	{"Hosts", "extra_hosts"}, {"DNSConfig", "dns"}, {"CapabilityAdd", "cap_add"}, {"CapabilityDrop", "cap_drop"},
	{"StopSignal", "stop_signal"}, {"StopGracePeriod", "stop_grace_period"}, {"ReadOnly", "read_only"}, {"OpenStdin", "stdin_open"},
}

// fileKey returns the stack file's name for a field of a spec.
func fileKey(field string) string {
	field, inContainer := strings.CutPrefix(field, "TaskTemplate.ContainerSpec.")
	for _, pair := range fileKeys {
		if strings.HasPrefix(field, pair[0]) && (!inContainer || pair[0] != "Labels") {
			return pair[1]
		}
	}
	name, _, _ := strings.Cut(field, ".")
	return strings.ToLower(name)
}

// Docker repeats the image's name in a label.
const imageLabel = "Labels" + mapSeparator + convert.LabelImage

// Digests returns a short one of each setting, by its name in a stack file.
func (f Fields) Digests() map[string]string {
	const length = 8
	settings, digests := map[string]Fields{}, map[string]string{}
	for field, value := range f {
		key := fileKey(field)
		if field == imageLabel {
			continue
		}
		if settings[key] == nil {
			settings[key] = Fields{}
		}
		settings[key][field] = value
	}
	for key, fields := range settings {
		digests[key] = Digest(fields)[:length]
	}
	return digests
}

// Settings names, as a stack file does, the settings that are not the same in both.
func (f Fields) Settings(other Fields) (keys []string) {
	f, other = maps.Clone(f), maps.Clone(other)
	delete(f, imageLabel)
	delete(other, imageLabel)
	for _, field := range f.Against(other) {
		keys = append(keys, fileKey(field))
	}
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}
