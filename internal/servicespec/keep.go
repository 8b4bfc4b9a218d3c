package servicespec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/api/types/swarm"
)

// KeepValues returns wanted with each value that other and running agree on and wanted does not.
// It names those settings as a stack file does.
func KeepValues(wanted, other, running swarm.ServiceSpec) (kept swarm.ServiceSpec, settings []string) {
	// The running image has been given its digest.
	if running = Clone(&running); running.TaskTemplate.ContainerSpec != nil {
		running.TaskTemplate.ContainerSpec.Image = cmp.Or(running.Labels[convert.LabelImage], running.TaskTemplate.ContainerSpec.Image)
	}
	var variables []string
	encoded, _ := json.Marshal(keepIn(treeOf(&wanted), treeOf(&other), treeOf(&running))) // it was JSON before
	_ = json.Unmarshal(encoded, &kept)
	if container := kept.TaskTemplate.ContainerSpec; container != nil {
		container.Env, variables = keepVariables(envOf(&wanted), envOf(&other), envOf(&running))
	}
	if settings = FieldsOf(&kept).Settings(FieldsOf(&wanted)); len(settings) == 0 {
		return wanted, nil
	}
	if i := slices.Index(settings, "environment"); i >= 0 && len(variables) > 0 {
		settings[i] += " " + strings.Join(variables, ", ")
	}
	return kept, settings
}

// treeOf returns spec as decoded JSON.
func treeOf(spec *swarm.ServiceSpec) (tree any) {
	encoded, _ := json.Marshal(spec) // a spec is plain data
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	_ = decoder.Decode(&tree)
	return tree
}

func keepIn(wanted, other, running any) any {
	if reflect.DeepEqual(other, running) {
		return other
	}
	switch wanted := wanted.(type) {
	case map[string]any:
		others, _ := other.(map[string]any)
		runnings, _ := running.(map[string]any)
		for key := range wanted {
			wanted[key] = keepIn(wanted[key], others[key], runnings[key])
		}
	case []any:
		others, _ := other.([]any)
		runnings, _ := running.([]any)
		for i := range min(len(wanted), len(others), len(runnings)) {
			wanted[i] = keepIn(wanted[i], others[i], runnings[i])
		}
	}
	return wanted
}

// envOf returns the entries of the environment, by name.
func envOf(spec *swarm.ServiceSpec) map[string]string {
	entries := map[string]string{}
	if container := spec.TaskTemplate.ContainerSpec; container != nil {
		for _, entry := range container.Env {
			name, _, _ := strings.Cut(entry, "=")
			entries[name] = entry
		}
	}
	return entries
}

// keepVariables names only those that wanted has, since a misreading can take part of a value for a name.
func keepVariables(wanted, other, running map[string]string) (env, names []string) {
	kept := maps.Clone(other)
	maps.DeleteFunc(kept, func(name, entry string) bool { return running[name] != entry })
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if other[name] != running[name] {
			kept[name] = wanted[name]
		} else if other[name] != wanted[name] {
			names = append(names, name)
		}
	}
	return slices.Sorted(maps.Values(kept)), names
}
