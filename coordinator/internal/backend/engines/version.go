package engines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
)

// versions returns what a wish wants each service to be, in name order.
func (d *deployment) versions(ctx context.Context) (versions []version, err error) {
	switch wish := d.wish; {
	case wish.Rollback != "":
		if d.stack, versions = wish.Rollback, d.State.Previous[wish.Rollback]; len(versions) == 0 {
			return nil, backend.NoEarlierVersion(wish.Rollback)
		}
		return versions, nil
	case wish.Scale != nil:
		scaled, err := backend.Scaled(wish.Scale, d.spec)
		if err != nil {
			return nil, err
		}
		for _, spec := range scaled.Services {
			v := d.State.Services[spec.Name].Current
			v.Spec = spec
			versions = append(versions, v)
		}
		return versions, nil
	}
	stack := d.wish.Stack
	d.stack, d.warnings = stack.Name, stack.PlainWarnings()
	if err := checkOrder(stack); err != nil {
		return nil, badinput.Mark(err)
	}
	if err := d.wish.Images.LookUp(ctx, stack.Services, d.spec); err != nil {
		return nil, err
	}
	for i := range stack.Services {
		v, err := d.versionOf(servicespec.Clone(&stack.Services[i]))
		if err != nil {
			return nil, badinput.Errorf("service %s: %w", stack.Services[i].Name, err)
		}
		versions = append(versions, v)
	}
	return versions, nil
}

// spec returns a copy of a running service's, or nil.
func (st *status) spec(name string) *swarm.ServiceSpec {
	if s := st.State.Services[name]; s != nil {
		return new(servicespec.Clone(&s.Current.Spec))
	}
	return nil
}

func (d *deployment) versionOf(spec swarm.ServiceSpec) (v version, err error) {
	stack, template := d.wish.Stack, &spec.TaskTemplate
	template.Placement = cmp.Or(template.Placement, &swarm.Placement{})
	if spec.Mode.Replicated != nil {
		spec.Mode.Replicated.Replicas = new(servicespec.Replicas(&spec))
	}
	v = version{DependsOn: stack.DependsOn[spec.Name], Secrets: map[string]string{}, Configs: map[string]string{}, Networks: map[string]client.NetworkCreateOptions{}}
	current := d.spec(spec.Name)
	switch {
	case servicespec.IsJob(&spec):
		return v, errors.New("plain engines have no job modes; drop the mode, and set restart_policy's condition to on-failure or none")
	case current != nil && servicespec.Stack(current.Labels) != servicespec.Stack(spec.Labels):
		return v, errors.New("a service of that name exists outside this stack; remove it, or rename one of them")
	case current != nil && servicespec.IsGlobal(current) != servicespec.IsGlobal(&spec):
		return v, errors.New("its mode has changed; deploy once without it and with --prune, or rename it")
	case current != nil && registryOf(current) == registryOf(&spec):
		v.Login = d.State.Services[spec.Name].Current.Login
	}
	login, err := d.wish.Images.Login(servicespec.Image(template))
	if err != nil {
		return v, err
	} else if login != "" {
		v.Login, d.logins[spec.Name] = d.blob([]byte(login)), login
	}
	d.warn(d.wish.Images.Pin(&spec, current))
	if err := d.addFiles(&v, template.ContainerSpec); err != nil {
		return v, err
	}
	for _, attachment := range template.Networks {
		if options, isOurs := stack.Networks[attachment.Target]; isOurs {
			if options.Attachable, options.Scope = false, ""; options.Driver == "overlay" {
				options.Driver, options.Options = "bridge", nil
			}
			v.Networks[attachment.Target] = options
		}
	}
	d.warnOfIgnored(&spec)
	v.Spec = spec
	made := swarm.ServiceSpec{TaskTemplate: *template, EndpointSpec: spec.EndpointSpec}
	made.TaskTemplate.Placement = nil
	v.Revision = servicespec.Digest([]map[string]string{servicespec.FieldsOf(&made), v.Secrets, v.Configs})
	_, err = runOf(&v, 1, &task{}, &host{}, nil)
	return v, err
}

func registryOf(spec *swarm.ServiceSpec) string {
	image := servicespec.Image(&spec.TaskTemplate)
	if named, err := reference.ParseNormalizedNamed(image); err == nil {
		return reference.Domain(named)
	}
	return image
}

func (d *deployment) blob(data []byte) string {
	digest := servicespec.Digest(data)
	d.blobs[digest] = data
	return digest
}

func (d *deployment) addFiles(v *version, c *swarm.ContainerSpec) error {
	const remedy = "is external, or has a driver or a template, which plain engines cannot provide; give it a file"
	for _, reference := range c.Secrets {
		i := slices.IndexFunc(d.wish.Stack.Secrets, func(s swarm.SecretSpec) bool {
			return s.Name == reference.SecretName && s.Driver == nil && s.Templating == nil
		})
		if i < 0 {
			return fmt.Errorf("the secret %s %s", reference.SecretName, remedy)
		}
		v.Secrets[reference.SecretName] = d.blob(d.wish.Stack.Secrets[i].Data)
	}
	for _, reference := range c.Configs {
		i := slices.IndexFunc(d.wish.Stack.Configs, func(s swarm.ConfigSpec) bool { return s.Name == reference.ConfigName && s.Templating == nil })
		if i < 0 {
			return fmt.Errorf("the config %s %s", reference.ConfigName, remedy)
		}
		v.Configs[reference.ConfigName] = d.blob(d.wish.Stack.Configs[i].Data)
	}
	return nil
}

func (d *deployment) warnOfIgnored(spec *swarm.ServiceSpec) {
	var ignored []string
	note := func(key string, isSet bool) {
		if isSet {
			ignored = append(ignored, key)
		}
	}
	template := &spec.TaskTemplate
	policy := cmp.Or(template.RestartPolicy, &swarm.RestartPolicy{})
	note("restart_policy.delay", policy.Delay != nil)
	note("restart_policy.window", policy.Window != nil)
	note("restart_policy.max_attempts", policy.MaxAttempts != nil && *policy.MaxAttempts > 0 && servicespec.RestartsAlways(spec))
	note("update_config.max_failure_ratio", spec.UpdateConfig != nil && spec.UpdateConfig.MaxFailureRatio > 0)
	note("credential_spec", template.ContainerSpec.Privileges != nil && template.ContainerSpec.Privileges.CredentialSpec != nil)
	if len(ignored) > 0 {
		d.warn(fmt.Sprintf("%s: ignored on plain engines: %s", spec.Name, strings.Join(ignored, ", ")))
	}
	if resources := template.Resources; resources != nil && resources.Reservations != nil && len(resources.Reservations.GenericResources) > 0 {
		d.warn(spec.Name + ": generic resources are counted, but no device is handed to the container")
	}
}

// checkOrder refuses a depends_on that could never be met.
func checkOrder(stack *compose.Stack) error {
	cleared := map[string]bool{}
	var visit func(path []string) error
	visit = func(path []string) error {
		name := path[len(path)-1]
		if slices.Index(path, name) < len(path)-1 {
			return fmt.Errorf("depends_on goes round in a circle: %s; drop one", strings.Join(path, ", "))
		}
		for _, dependency := range stack.DependsOn[name] {
			i := slices.IndexFunc(stack.Services, func(s swarm.ServiceSpec) bool { return s.Name == dependency.Service })
			switch {
			case i < 0:
				return fmt.Errorf("service %s depends on %s, which the stack does not have; add it, or drop it from depends_on", name, dependency.Service)
			case dependency.Completes && servicespec.RestartsAlways(&stack.Services[i]):
				return fmt.Errorf("service %s waits for %s to complete, which always restarts; give that `restart: on-failure`", name, dependency.Service)
			case !cleared[dependency.Service]:
				if err := visit(append(slices.Clip(path), dependency.Service)); err != nil {
					return err
				}
			}
		}
		cleared[name] = true
		return nil
	}
	for _, spec := range stack.Services {
		if err := visit([]string{spec.Name}); err != nil {
			return err
		}
	}
	return nil
}
