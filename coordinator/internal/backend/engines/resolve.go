package engines

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines/reconciler"
	"github.com/swarmplace/swarmplace/coordinator/internal/diff"
	"github.com/swarmplace/swarmplace/internal/badinput"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// target is a request, resolved into the versions that it wants.
type target struct {
	view
	request backend.Request
	wanted  []reconciler.Version
	backend.Warnings
	// blobs is keyed by digest, and logins by service.
	blobs  map[string][]byte
	logins map[string]string
}

// Resolve implements [backend.View].
func (v view) Resolve(ctx context.Context, request backend.Request) (_ backend.Target, stack diff.Stack, err error) {
	t := &target{view: v, request: request, blobs: map[string][]byte{}, logins: map[string]string{}}
	if t.wanted, err = t.versions(ctx); err != nil {
		return nil, stack, err
	}
	stack = diff.Stack{Name: request.StackName(), Prune: request.Prune}
	t.wanted = slices.Clone(t.wanted)
	for i := range t.wanted {
		t.Warn(request.KeepYieldIn(&t.wanted[i].Spec, t.Spec(t.wanted[i].Spec.Name)))
		version := t.wanted[i]
		model, err := servicespec.PlainModel(version.Spec, version.Networks)
		if err != nil {
			return nil, stack, badinput.Errorf("service %s: %w", version.Spec.Name, err)
		}
		service := diff.Service{Model: model}
		if current := v.State.Services[model.Name]; current != nil {
			service = t.beside(model, version, current)
		}
		stack.Services = append(stack.Services, service)
	}
	return t, stack, nil
}

func (t *target) beside(model placement.Service, version reconciler.Version, current *reconciler.Service) diff.Service {
	model.LocalData = model.LocalData || current.ImageVolume
	if host := t.ExcuseStranded(&model, current); host != "" {
		t.Warn(fmt.Sprintf("%s waits for %s, which is down or drained, and is not started elsewhere", model.Name, t.HostNames()[host]))
	}
	service := diff.Service{Model: model, Wanted: fieldsOf(version), Running: fieldsOf(current.Current)}
	service.Retry = slices.ContainsFunc(current.Slots, (*reconciler.Slot).HasFailedForGood)
	if version.Revision != current.Current.Revision || current.Rollout == reconciler.Paused {
		service.AtLeast = placement.Replaced
	}
	return service
}

// fieldsOf adds to a spec's fields what a Swarm keeps apart from the spec, or does not have.
func fieldsOf(v reconciler.Version) servicespec.Fields {
	fields := servicespec.Meaning(&v.Spec)
	fields["TaskTemplate.ContainerSpec.Secrets"] = fmt.Sprint(v.Secrets)
	fields["TaskTemplate.ContainerSpec.Configs"] = fmt.Sprint(v.Configs)
	fields[servicespec.LoginField], fields["depends_on"] = v.Login, fmt.Sprint(v.DependsOn)
	return fields
}

// versions returns what the request wants each service to be, in name order.
func (t *target) versions(ctx context.Context) (versions []reconciler.Version, err error) {
	switch request := t.request; {
	case request.Rollback != "":
		return backend.OnlyWanted(request, t.State.Previous[request.Rollback], func(v reconciler.Version) string { return v.Spec.Name })
	case request.Scale != nil:
		scaled, err := request.Scaled(t.Spec)
		if err != nil {
			return nil, err
		}
		for _, spec := range scaled.Services {
			v := t.State.Services[spec.Name].Current
			v.Spec = spec
			versions = append(versions, v)
		}
		return versions, nil
	}
	stack := t.request.StackBeside(t.Spec)
	t.Warnings = stack.PlainWarnings()
	if err := backend.CheckPlain(stack); err != nil {
		return nil, err
	}
	if err := t.request.Images.LookUp(ctx, stack.Services, t.Spec); err != nil {
		return nil, err
	}
	for i := range stack.Services {
		v, err := t.versionOf(servicespec.Clone(&stack.Services[i]))
		if err != nil {
			return nil, badinput.Errorf("service %s: %w", stack.Services[i].Name, err)
		}
		versions = append(versions, v)
	}
	return versions, nil
}

func (t *target) versionOf(spec swarm.ServiceSpec) (v reconciler.Version, err error) {
	stack, template := t.request.Stack, &spec.TaskTemplate
	template.Placement = cmp.Or(template.Placement, &swarm.Placement{})
	if spec.Mode.Replicated != nil {
		spec.Mode.Replicated.Replicas = new(servicespec.Replicas(&spec))
	}
	v = reconciler.Version{DependsOn: stack.DependsOn[spec.Name], Secrets: map[string]string{}, Configs: map[string]string{}, Networks: map[string]client.NetworkCreateOptions{}}
	current := t.Spec(spec.Name)
	if current != nil && registryOf(current) == registryOf(&spec) {
		v.Login = t.State.Services[spec.Name].Current.Login
	}
	login, err := t.request.Images.Login(servicespec.Image(template))
	if err != nil {
		return v, err
	} else if login != "" {
		v.Login, t.logins[spec.Name] = t.blob([]byte(login)), login
	}
	t.Warn(t.request.Images.Pin(&spec, current))
	if err := t.addFiles(&v, template.ContainerSpec); err != nil {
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
	t.warnOfIgnored(&spec)
	v.Spec = spec
	v.Revision = revisionOf(&v)
	// A revision on record may be an earlier release's digest of the same.
	if running := t.State.Services[spec.Name]; running != nil {
		known := append([]reconciler.Version{running.Current}, running.Earlier...)
		if i := slices.IndexFunc(known, func(other reconciler.Version) bool { return revisionOf(&other) == v.Revision }); i >= 0 {
			v.Revision = known[i].Revision
		}
	}
	return v, v.Check()
}

// revisionOf is a digest of all that containers are made from.
func revisionOf(v *reconciler.Version) string {
	made := swarm.ServiceSpec{TaskTemplate: v.Spec.TaskTemplate, EndpointSpec: v.Spec.EndpointSpec}
	made.TaskTemplate.Placement = nil
	return servicespec.Digest([]string{servicespec.Digest(servicespec.Meaning(&made)), fmt.Sprint(v.Secrets), fmt.Sprint(v.Configs)})
}

func registryOf(spec *swarm.ServiceSpec) string {
	image := servicespec.Image(&spec.TaskTemplate)
	if named, err := reference.ParseNormalizedNamed(image); err == nil {
		return reference.Domain(named)
	}
	return image
}

func (t *target) blob(data []byte) string {
	digest := servicespec.Digest(data)
	t.blobs[digest] = data
	return digest
}

func (t *target) addFiles(v *reconciler.Version, c *swarm.ContainerSpec) error {
	const remedy = "is external, or has a driver or a template, which plain engines cannot provide; give it a file"
	for _, reference := range c.Secrets {
		i := slices.IndexFunc(t.request.Stack.Secrets, func(s swarm.SecretSpec) bool {
			return s.Name == reference.SecretName && s.Driver == nil && s.Templating == nil
		})
		if i < 0 {
			return fmt.Errorf("the secret %s %s", reference.SecretName, remedy)
		}
		v.Secrets[reference.SecretName] = t.blob(t.request.Stack.Secrets[i].Data)
	}
	for _, reference := range c.Configs {
		i := slices.IndexFunc(t.request.Stack.Configs, func(s swarm.ConfigSpec) bool { return s.Name == reference.ConfigName && s.Templating == nil })
		if i < 0 {
			return fmt.Errorf("the config %s %s", reference.ConfigName, remedy)
		}
		v.Configs[reference.ConfigName] = t.blob(t.request.Stack.Configs[i].Data)
	}
	return nil
}

func (t *target) warnOfIgnored(spec *swarm.ServiceSpec) {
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
		t.Warn(fmt.Sprintf("%s: ignored on plain engines: %s", spec.Name, strings.Join(ignored, ", ")))
	}
	if resources := template.Resources; resources != nil && resources.Reservations != nil && len(resources.Reservations.GenericResources) > 0 {
		t.Warn(spec.Name + ": generic resources are counted, but no device is handed to the container")
	}
}
