package compose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/docker/cli/cli/compose/convert"
	"github.com/docker/cli/cli/compose/types"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

const defaultNetworkDriver = "overlay"

// Swarm keeps secrets and configs that are smaller than this.
const (
	maxSecretBytes = 500 << 10
	maxConfigBytes = 1000 << 10
)

func (s *Stack) namespace() convert.Namespace { return convert.NewNamespace(s.Name) }

// convertServices, like its siblings, hands the converter one object at a time in name
// order, so that results and errors do not depend on map order and each error has a place.
func (s *Stack) convertServices() error {
	slices.SortFunc(s.config.Services, func(a, b types.ServiceConfig) int { return cmp.Compare(a.Name, b.Name) })
	for _, service := range s.config.Services {
		spec, err := s.convertService(service)
		if err != nil {
			return s.project.fault(path{"services", service.Name}.to(keyToBlame(err)...), adviseOn(err))
		}
		s.Services = append(s.Services, spec)
	}
	return nil
}

func (s *Stack) convertSecretsAndConfigs() (err error) {
	if s.Secrets, err = convertFiles(s, "secrets", s.config.Secrets, maxSecretBytes, convert.Secrets); err != nil {
		return err
	}
	s.Configs, err = convertFiles(s, "configs", s.config.Configs, maxConfigBytes, convert.Configs)
	return err
}

// convertInline adds the secrets and configs that have no file.
func (s *Stack) convertInline() error {
	for _, object := range s.project.inline {
		at, maxBytes := path{"configs", object.key}, maxConfigBytes
		if object.isSecret {
			at, maxBytes = path{"secrets", object.key}, maxSecretBytes
		}
		if len(object.data) == 0 && object.variable != "" {
			return s.project.faultf(at, "is empty, which Swarm refuses; set the variable %s", object.variable)
		}
		if len(object.data) == 0 || len(object.data) >= maxBytes {
			return s.project.faultf(at, "has %d bytes, and Swarm takes from 1 to %d; check its content or its variable", len(object.data), maxBytes-1)
		}
		about := swarm.Annotations{Name: object.name, Labels: map[string]string{convert.LabelNamespace: s.Name}}
		var templating *swarm.Driver
		if object.templateDriver != "" {
			templating = &swarm.Driver{Name: object.templateDriver}
		}
		if maps.Copy(about.Labels, object.labels); object.isSecret {
			s.Secrets = append(s.Secrets, swarm.SecretSpec{Annotations: about, Data: object.data, Templating: templating})
		} else {
			s.Configs = append(s.Configs, swarm.ConfigSpec{Annotations: about, Data: object.data, Templating: templating})
		}
	}
	slices.SortFunc(s.Secrets, func(a, b swarm.SecretSpec) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.Configs, func(a, b swarm.ConfigSpec) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

func (s *Stack) convertService(service types.ServiceConfig) (spec swarm.ServiceSpec, err error) {
	defer recoverAsError(&err)
	for _, key := range slices.Sorted(maps.Keys(service.Networks)) {
		// The converter checks this too, but in map order.
		if _, ok := s.config.Networks[key]; !ok && key != "default" {
			return spec, fmt.Errorf("undefined network %q", key)
		}
	}
	// The converter adds its labels to the maps that it is given, and YAML must not show them.
	service.Labels, service.Deploy.Labels = maps.Clone(service.Labels), maps.Clone(service.Deploy.Labels)
	config := *s.config
	config.Services = types.Services{service}
	config.Volumes = maps.Clone(config.Volumes)
	for name, volume := range config.Volumes {
		volume.Labels = maps.Clone(volume.Labels)
		config.Volumes[name] = volume
	}
	specs, err := convert.Services(context.Background(), s.namespace(), &config, namesAsIDs{})
	if err != nil {
		return spec, cmp.Or(errors.Unwrap(err), err)
	}
	spec = specs[service.Name]
	settleReferences(&spec.TaskTemplate)
	return spec, nil
}

// settleReferences clears the stand-in IDs, and breaks the ties that Docker
// leaves to map order: it sorts these three lists by name alone.
func settleReferences(task *swarm.TaskSpec) {
	container := task.ContainerSpec
	for _, secret := range container.Secrets {
		secret.SecretID = ""
	}
	for _, config := range container.Configs {
		config.ConfigID = ""
	}
	slices.SortStableFunc(container.Secrets, func(a, b *swarm.SecretReference) int {
		return cmp.Or(cmp.Compare(a.SecretName, b.SecretName), cmp.Compare(a.File.Name, b.File.Name))
	})
	slices.SortStableFunc(container.Configs, func(a, b *swarm.ConfigReference) int {
		if a.ConfigName != b.ConfigName || a.File == nil || b.File == nil {
			return cmp.Compare(a.ConfigName, b.ConfigName)
		}
		return cmp.Compare(a.File.Name, b.File.Name)
	})
	slices.SortStableFunc(task.Networks, func(a, b swarm.NetworkAttachmentConfig) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), slices.Compare(a.Aliases, b.Aliases))
	})
}

// namesAsIDs stands in for the engine, which the converter asks only for the
// IDs of secrets and configs that the files declare.
type namesAsIDs struct{ client.APIClient }

func (namesAsIDs) SecretList(_ context.Context, options client.SecretListOptions) (client.SecretListResult, error) {
	var result client.SecretListResult
	for name := range options.Filters["name"] {
		result.Items = append(result.Items, swarm.Secret{ID: name, Spec: swarm.SecretSpec{Annotations: swarm.Annotations{Name: name}}})
	}
	return result, nil
}

func (namesAsIDs) ConfigList(_ context.Context, options client.ConfigListOptions) (client.ConfigListResult, error) {
	var result client.ConfigListResult
	for name := range options.Filters["name"] {
		result.Items = append(result.Items, swarm.Config{ID: name, Spec: swarm.ConfigSpec{Annotations: swarm.Annotations{Name: name}}})
	}
	return result, nil
}

// keyToBlame finds the key of a service that a converter's error is about.
func keyToBlame(err error) path {
	for _, clue := range []struct {
		words string
		key   path
	}{
		{"undefined network", path{"networks"}},
		{"undefined volume", path{"volumes"}},
		{"undefined secret", path{"secrets"}},
		{"undefined config", path{"configs"}},
		{"duplicate secret", path{"secrets"}},
		{"duplicate config", path{"configs"}},
		{"credential spec", path{"credential_spec"}},
		{"restart policy", path{"restart"}},
		{"test and disable", path{"healthcheck"}},
		{"unknown mode", path{"deploy", "mode"}},
		{"replicas can only", path{"deploy", "replicas"}},
		{"rational number", path{"deploy", "resources"}},
		{"too precise", path{"deploy", "resources"}},
		{"source", path{"volumes"}},
		{"type", path{"volumes"}},
	} {
		if strings.Contains(err.Error(), clue.words) {
			return clue.key
		}
	}
	return nil
}

func adviseOn(err error) string {
	message := err.Error()
	switch words := strings.Fields(message); {
	case len(words) > 1 && words[0] == "undefined":
		return fmt.Sprintf("%s; declare it under the top-level %ss", message, words[1])
	case strings.HasPrefix(message, "unknown mode"):
		return message + "; use replicated, global, replicated-job or global-job"
	case strings.Contains(message, "rational number"), strings.Contains(message, "too precise"):
		return message + `; write cpus as a number, such as "0.5"`
	}
	return message
}

func (s *Stack) convertNetworks() error {
	used := map[string]bool{}
	for _, service := range s.config.Services {
		if len(service.Networks) == 0 {
			used["default"] = true
		}
		for key := range service.Networks {
			used[key] = true
		}
	}
	s.Networks = map[string]client.NetworkCreateOptions{}
	for _, key := range slices.Sorted(maps.Keys(used)) {
		if err := s.convertNetwork(key); err != nil {
			return s.project.fault(path{"networks", key}, err.Error())
		}
	}
	slices.Sort(s.ExternalNetworks)
	s.ExternalNetworks = slices.Compact(s.ExternalNetworks)
	return nil
}

func (s *Stack) convertNetwork(key string) (err error) {
	defer recoverAsError(&err)
	network := s.config.Networks[key]
	network.Labels = maps.Clone(network.Labels)
	for _, pool := range network.Ipam.Config {
		if _, err := netip.ParsePrefix(pool.Subnet); err != nil && pool.Subnet != "" {
			return fmt.Errorf("%q is not a subnet; write one such as 10.1.0.0/24", pool.Subnet)
		}
	}
	created, external := convert.Networks(s.namespace(), map[string]types.NetworkConfig{key: network}, map[string]struct{}{key: {}})
	s.ExternalNetworks = append(s.ExternalNetworks, external...)
	for name, options := range created {
		options.Driver = cmp.Or(options.Driver, defaultNetworkDriver)
		if err := checkServiceName(name); err != nil && options.Driver == defaultNetworkDriver {
			return err
		}
		if earlier, ok := s.Networks[name]; ok && !reflect.DeepEqual(earlier, options) {
			return fmt.Errorf("another network is also named %s; rename one", name)
		}
		s.Networks[name] = options
	}
	return nil
}

// convertFiles reads the secrets, or the configs, of a stack.
func convertFiles[Object types.SecretConfig | types.ConfigObjConfig, Spec swarm.SecretSpec | swarm.ConfigSpec](
	s *Stack, section string, objects map[string]Object, maxBytes int,
	toSpecs func(convert.Namespace, map[string]Object) ([]Spec, error),
) ([]Spec, error) {
	byName := map[string]Spec{}
	add := func(key string, object types.FileObjectConfig) (err error) {
		name := cmp.Or(object.Name, s.namespace().Scope(key))
		if err := checkSecretName(name); err != nil {
			return err
		}
		var data []byte
		if object.Driver == "" {
			if data, err = s.project.readContent(object.File, maxBytes); err != nil {
				return err
			}
			object.File = os.DevNull // the converter would read it with no limit
		}
		object.Labels = maps.Clone(object.Labels)
		specs, err := toSpecs(s.namespace(), map[string]Object{key: Object(object)})
		if err != nil {
			return err
		}
		switch spec := any(&specs[0]).(type) {
		case *swarm.SecretSpec:
			spec.Data = data
		case *swarm.ConfigSpec:
			spec.Data = data
		}
		if earlier, ok := byName[name]; ok && !reflect.DeepEqual(earlier, specs[0]) {
			return fmt.Errorf("another of the %s is also named %s; rename one", section, name)
		}
		byName[name] = specs[0]
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		if object := types.FileObjectConfig(objects[key]); !object.External.External {
			if err := add(key, object); err != nil {
				return nil, s.project.fault(path{section, key}, err.Error())
			}
		}
	}
	var specs []Spec
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		specs = append(specs, byName[name])
	}
	return specs, nil
}

// readContent reads a secret or a config, which may come through a pipe.
func (p *project) readContent(path string, maxBytes int) (data []byte, err error) {
	if path == p.workingDir {
		return nil, errors.New("has no content; give it a file, or mark it external")
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&(fs.ModeDir|fs.ModeDevice) != 0 {
		return nil, fmt.Errorf("%s is a folder or a device; name a file", path)
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, int64(maxBytes)))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", path, errors.Unwrap(err))
	case len(data) == 0:
		return nil, fmt.Errorf("%s is empty, which Swarm refuses; put the content in it", path)
	case len(data) == maxBytes:
		return nil, fmt.Errorf("%s is too large, since Swarm takes fewer than %d bytes; put it in the image or a volume", path, maxBytes)
	}
	return data, nil
}
