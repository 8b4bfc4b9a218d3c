package reconciler

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/docker/go-connections/nat"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// Check fails if no container can be made of the version.
func (v *Version) Check() error {
	// Long enough for a template that slices an ID.
	const sample = "0123456789abcdefghijklmno"
	_, err := runOf(v, 1, &Task{ID: sample, HostID: sample}, &host{Description: swarm.NodeDescription{Hostname: sample}}, nil)
	return err
}

// runOf makes of a task what Swarm's own executor would.
func runOf(v *Version, slot int, t *Task, h *host, blobs map[string][]byte) (*wire.Run, error) {
	spec := servicespec.Clone(&v.Spec)
	template := &spec.TaskTemplate
	c := template.ContainerSpec
	run := &wire.Run{TaskID: t.ID, Name: fmt.Sprintf("%s.%d.%s", spec.Name, slot, t.ID), Login: string(blobs[v.Login])}
	if err := expandTemplates(&spec, run.Name, slot, t, h); err != nil {
		return nil, err
	}
	run.Config = container.Config{
		Image: c.Image, Entrypoint: c.Command, Cmd: c.Args, Env: c.Env, WorkingDir: c.Dir, User: c.User, Hostname: c.Hostname,
		Tty: c.TTY, OpenStdin: c.OpenStdin, StopSignal: c.StopSignal, Healthcheck: c.Healthcheck, Labels: map[string]string{},
	}
	maps.Copy(run.Config.Labels, c.Labels)
	run.Config.Labels[wire.ServiceLabel], run.Config.Labels[wire.SlotLabel] = spec.Name, strconv.Itoa(slot)
	if c.StopGracePeriod != nil {
		run.Config.StopTimeout = new(int(c.StopGracePeriod.Seconds()))
	}
	run.HostConfig = hostConfigOf(&spec)
	for _, attachment := range template.Networks {
		joined := wire.Attachment{Name: attachment.Target}
		if container.NetworkMode(attachment.Target).IsUserDefined() {
			joined.Endpoint = network.EndpointSettings{Aliases: append(attachment.Aliases, spec.Name, "tasks."+spec.Name), DriverOpts: attachment.DriverOpts}
		}
		if options, isOurs := v.Networks[attachment.Target]; isOurs {
			joined.Create = &options
		}
		run.Networks = append(run.Networks, joined)
	}
	return run, cmp.Or(publish(run, spec.EndpointSpec), addFiles(run, v, blobs))
}

func hostConfigOf(spec *swarm.ServiceSpec) container.HostConfig {
	template, c := &spec.TaskTemplate, spec.TaskTemplate.ContainerSpec
	config := container.HostConfig{
		Mounts: c.Mounts, GroupAdd: c.Groups, Init: c.Init, ReadonlyRootfs: c.ReadOnly, Sysctls: c.Sysctls, Isolation: c.Isolation,
		CapAdd: c.CapabilityAdd, CapDrop: c.CapabilityDrop, OomScoreAdj: int(c.OomScoreAdj), RestartPolicy: restartPolicyOf(spec),
	}
	config.Ulimits = c.Ulimits
	for _, line := range c.Hosts {
		// Swarm keeps these as lines of a hosts file.
		if words := strings.Fields(line); len(words) > 1 {
			config.ExtraHosts = append(config.ExtraHosts, words[1]+":"+words[0])
		}
	}
	if dns := c.DNSConfig; dns != nil {
		config.DNS, config.DNSSearch, config.DNSOptions = dns.Nameservers, dns.Search, dns.Options
	}
	if c.Privileges != nil && c.Privileges.NoNewPrivileges {
		config.SecurityOpt = []string{"no-new-privileges"}
	}
	if driver := template.LogDriver; driver != nil {
		config.LogConfig = container.LogConfig{Type: driver.Name, Config: driver.Options}
	}
	if resources := template.Resources; resources != nil && resources.Limits != nil {
		config.NanoCPUs, config.Memory = resources.Limits.NanoCPUs, resources.Limits.MemoryBytes
		if resources.Limits.Pids > 0 {
			config.PidsLimit = &resources.Limits.Pids
		}
	}
	return config
}

// restartPolicyOf leaves restarts to the engine, so that they need no agent.
func restartPolicyOf(spec *swarm.ServiceSpec) container.RestartPolicy {
	switch {
	case servicespec.RestartsAlways(spec):
		return container.RestartPolicy{Name: container.RestartPolicyUnlessStopped}
	case servicespec.NeverRestarts(spec):
		return container.RestartPolicy{Name: container.RestartPolicyDisabled}
	}
	tries := cmp.Or(spec.TaskTemplate.RestartPolicy.MaxAttempts, new(uint64))
	return container.RestartPolicy{Name: container.RestartPolicyOnFailure, MaximumRetryCount: int(*tries)}
}

// publish takes a port's name, where that is an address, as the one to listen on. Swarm's type has no other place for it.
func publish(run *wire.Run, endpoint *swarm.EndpointSpec) error {
	if endpoint == nil {
		return nil
	}
	run.Config.ExposedPorts, run.HostConfig.PortBindings = network.PortSet{}, network.PortMap{}
	for _, published := range endpoint.Ports {
		named, err := nat.NewPort(servicespec.Protocol(published), fmt.Sprint(published.TargetPort))
		if err != nil {
			return err
		}
		port, err := network.ParsePort(string(named))
		if err != nil {
			return err
		}
		var binding network.PortBinding
		if binding.HostIP, _ = netip.ParseAddr(published.Name); published.PublishedPort != 0 {
			binding.HostPort = fmt.Sprint(published.PublishedPort)
		}
		run.Config.ExposedPorts[port], run.HostConfig.PortBindings[port] = struct{}{}, append(run.HostConfig.PortBindings[port], binding)
	}
	return nil
}

func addFiles(run *wire.Run, v *Version, blobs map[string][]byte) (err error) {
	add := func(folder, digest string, target swarm.SecretReferenceFileTarget) {
		file := wire.File{Path: target.Name, Data: blobs[digest], Mode: uint32(target.Mode)}
		if !path.IsAbs(file.Path) {
			file.Path = path.Join(folder, file.Path)
		}
		var uidErr, gidErr error
		file.UID, uidErr = strconv.Atoi(cmp.Or(target.UID, "0"))
		file.GID, gidErr = strconv.Atoi(cmp.Or(target.GID, "0"))
		if run.Files = append(run.Files, file); uidErr != nil || gidErr != nil {
			err = fmt.Errorf("the uid and gid of %s must be numbers", file.Path)
		}
	}
	c := v.Spec.TaskTemplate.ContainerSpec
	for _, secret := range c.Secrets {
		add("/run/secrets", v.Secrets[secret.SecretName], *secret.File)
	}
	for _, config := range slices.DeleteFunc(slices.Clone(c.Configs), func(c *swarm.ConfigReference) bool { return c.File == nil }) {
		add("/", v.Configs[config.ConfigName], swarm.SecretReferenceFileTarget(*config.File))
	}
	return err
}

// placeholders are those that Swarm fills in.
type placeholders struct {
	Service struct {
		ID, Name string
		Labels   map[string]string
	}
	Node struct {
		ID, Hostname string
		Platform     swarm.Platform
	}
	Task struct{ ID, Name, Slot string }
}

// functions are those that Swarm offers a template.
var functions = template.FuncMap{"join": func(separator string, parts ...string) string { return strings.Join(parts, separator) }}

// expandTemplates fills in the hostname, the environment and the mounts' sources, as Swarm does.
func expandTemplates(spec *swarm.ServiceSpec, name string, slot int, t *Task, h *host) error {
	var p placeholders
	p.Service.ID, p.Service.Name, p.Service.Labels = spec.Name, spec.Name, spec.Labels
	p.Node.ID, p.Node.Hostname, p.Node.Platform = t.HostID, h.Description.Hostname, h.Description.Platform
	if p.Task.ID, p.Task.Name, p.Task.Slot = t.ID, name, strconv.Itoa(slot); slot == 0 {
		p.Task.Slot = t.HostID
	}
	c := spec.TaskTemplate.ContainerSpec
	texts := map[*string]string{&c.Hostname: "the hostname"}
	for i, pair := range c.Env {
		variable, _, _ := strings.Cut(pair, "=")
		texts[&c.Env[i]] = "the variable " + variable
	}
	for i := range c.Mounts {
		texts[&c.Mounts[i].Source] = "the mount at " + c.Mounts[i].Target
	}
	for text, what := range texts {
		if !strings.Contains(*text, "{{") {
			continue
		}
		var expanded strings.Builder
		// The template's own error would quote the value.
		parsed, err := template.New("").Option("missingkey=error").Funcs(functions).Parse(*text)
		if err != nil || parsed.Execute(&expanded, p) != nil {
			return fmt.Errorf("%s has a {{template}} that cannot be filled in; use .Service, .Node or .Task as on a Swarm", what)
		}
		*text = expanded.String()
	}
	return nil
}
