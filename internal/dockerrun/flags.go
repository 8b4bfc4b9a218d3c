// Package dockerrun turns the flags of docker run into a stack of one service.
package dockerrun

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/compose/convert"
	"github.com/docker/cli/opts"
	"github.com/docker/go-connections/nat"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"github.com/spf13/pflag"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/placement"
)

// Flags are the common ones of docker run.
type Flags struct {
	name, entrypoint, restart, healthCommand string
	env, envFiles, labels, ports, networks   []string
	volumes, tmpfs, hosts                    []string
	mounts                                   opts.MountOpt
	cpus                                     opts.NanoCPUs
	memory, memoryReservation                opts.MemBytes
	init                                     bool
	dns                                      []string
	health                                   container.HealthConfig
	log                                      swarm.Driver
	container                                swarm.ContainerSpec
}

// Register adds them to flags.
func (f *Flags) Register(flags *pflag.FlagSet) {
	c := &f.container
	flags.StringVar(&f.name, "name", "", "name for ps, logs and rm (default: a random one)")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "`variable`, or a constraint: or affinity: expression")
	flags.StringArrayVar(&f.envFiles, "env-file", nil, "`file` of variables")
	flags.StringArrayVarP(&f.labels, "label", "l", nil, "`key=value`; swarmplace.* labels work as in a stack")
	flags.StringArrayVarP(&f.ports, "publish", "p", nil, "`port` to publish, as [ADDRESS:][HOST:]CONTAINER[/PROTOCOL]")
	flags.StringArrayVar(&f.networks, "network", nil, "`network` to join, which is made where it is missing")
	flags.StringArrayVarP(&f.volumes, "volume", "v", nil, "`volume` or path to mount, as [SOURCE:]TARGET[:ro]")
	flags.Var(&f.mounts, "mount", "mount, in the long form")
	flags.StringArrayVar(&f.tmpfs, "tmpfs", nil, "`path` to mount a tmpfs at")
	flags.Var(&f.cpus, "cpus", "CPUs to limit it to, and to reserve")
	flags.VarP(&f.memory, "memory", "m", "memory to limit it to, and to reserve")
	flags.Var(&f.memoryReservation, "memory-reservation", "memory to reserve instead")
	flags.StringVar(&f.restart, "restart", "no", "`policy`: no, on-failure[:TRIES], always or unless-stopped")
	flags.StringVar(&f.entrypoint, "entrypoint", "", "`program` to run instead of the image's")
	flags.StringVarP(&c.User, "user", "u", "", "`user` to run as")
	flags.StringVarP(&c.Dir, "workdir", "w", "", "`folder` to start in")
	flags.StringVar(&c.Hostname, "hostname", "", "the container's host `name`")
	flags.StringArrayVar(&f.hosts, "add-host", nil, "`host:address` for /etc/hosts")
	flags.StringArrayVar(&f.dns, "dns", nil, "`address` of a name server")
	flags.StringArrayVar(&c.CapabilityAdd, "cap-add", nil, "`capability` to add")
	flags.StringArrayVar(&c.CapabilityDrop, "cap-drop", nil, "`capability` to drop")
	flags.BoolVar(&c.ReadOnly, "read-only", false, "mount its root read-only")
	flags.BoolVar(&f.init, "init", false, "run an init process")
	flags.BoolVarP(&c.TTY, "tty", "t", false, "give it a terminal")
	flags.BoolVarP(&c.OpenStdin, "interactive", "i", false, "keep its standard input open; nothing is attached")
	flags.StringVar(&c.StopSignal, "stop-signal", "", "`signal` that stops it")
	flags.StringVar(&f.log.Name, "log-driver", "", "logging `driver`")
	flags.StringToStringVar(&f.log.Options, "log-opt", nil, "`key=value` for the logging driver")
	flags.StringVar(&f.healthCommand, "health-cmd", "", "shell `command` that checks its health")
	flags.DurationVar(&f.health.Interval, "health-interval", 0, "time between checks")
	flags.DurationVar(&f.health.Timeout, "health-timeout", 0, "time that a check may take")
	flags.DurationVar(&f.health.StartPeriod, "health-start-period", 0, "time in which failures do not count")
	flags.IntVar(&f.health.Retries, "health-retries", 0, "failures in a row that make it unhealthy")
}

var validName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,62}$`)

// Stack returns a stack that has its service's name. args are the image and its arguments.
func (f *Flags) Stack(args []string, cluster Cluster) (*compose.Stack, error) {
	name := cmp.Or(f.name, "run-"+strings.ToLower(rand.Text()[:6]))
	if !validName.MatchString(name) {
		return nil, fmt.Errorf("%q is no name for a container; use letters, digits, _, . and -", name)
	}
	if slices.ContainsFunc(cluster.Services, func(s placement.Service) bool { return s.Name == name }) {
		return nil, fmt.Errorf("the name %s is in use; choose another, or run `swarmplace rm %[1]s`", name)
	}
	if _, err := reference.ParseAnyReference(args[0]); err != nil {
		return nil, fmt.Errorf("%q is not the name of an image: %w", args[0], err)
	}
	c := f.container
	c.Image, c.Args, c.Labels = args[0], args[1:], opts.ConvertKVStringsToMap(f.labels)
	c.Labels[convert.LabelNamespace] = name
	spec := swarm.ServiceSpec{
		Annotations:  swarm.Annotations{Name: name, Labels: maps.Clone(c.Labels)},
		Mode:         swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: new(uint64(1))}},
		TaskTemplate: swarm.TaskSpec{ContainerSpec: &c, Placement: &swarm.Placement{}},
	}
	maps.DeleteFunc(c.Labels, func(key, _ string) bool { return labels.IsOurs(key) })
	stack := &compose.Stack{Name: name, Networks: map[string]client.NetworkCreateOptions{}}
	for _, network := range f.networks {
		spec.TaskTemplate.Networks = append(spec.TaskTemplate.Networks, swarm.NetworkAttachmentConfig{Target: network})
		if container.NetworkMode(network).IsUserDefined() {
			stack.Networks[network] = client.NetworkCreateOptions{Driver: "bridge"}
		}
	}
	err := errors.Join(f.setProcess(&spec.TaskTemplate), f.setRestart(&spec.TaskTemplate), f.setPorts(&spec), f.setMounts(&c), f.setEnvironment(&spec, cluster))
	stack.Services = []swarm.ServiceSpec{spec}
	return stack, err
}

func (f *Flags) setProcess(template *swarm.TaskSpec) error {
	c := template.ContainerSpec
	if f.cpus < 0 || f.memory < 0 || f.memoryReservation < 0 {
		return errors.New("CPUs and memory cannot be negative")
	}
	template.Resources = &swarm.ResourceRequirements{
		Limits:       &swarm.Limit{NanoCPUs: f.cpus.Value(), MemoryBytes: f.memory.Value()},
		Reservations: &swarm.Resources{NanoCPUs: f.cpus.Value(), MemoryBytes: int64(cmp.Or(f.memoryReservation, f.memory))},
	}
	if f.entrypoint != "" {
		c.Command = []string{f.entrypoint}
	}
	if f.init {
		c.Init = &f.init
	}
	if f.log.Name != "" || len(f.log.Options) > 0 {
		template.LogDriver = &f.log
	}
	if f.healthCommand != "" {
		f.health.Test = []string{"CMD-SHELL", f.healthCommand}
	}
	if !reflect.DeepEqual(f.health, container.HealthConfig{}) {
		c.Healthcheck = &f.health
	}
	for _, entry := range f.hosts {
		host, address, found := strings.Cut(strings.Replace(entry, "=", ":", 1), ":")
		if c.Hosts = append(c.Hosts, address+" "+host); !found {
			return fmt.Errorf("--add-host %s: write HOST:ADDRESS", entry)
		}
	}
	for _, server := range f.dns {
		address, err := netip.ParseAddr(server)
		if err != nil {
			return fmt.Errorf("--dns %s: give an IP address", server)
		}
		c.DNSConfig = cmp.Or(c.DNSConfig, &swarm.DNSConfig{})
		c.DNSConfig.Nameservers = append(c.DNSConfig.Nameservers, address)
	}
	return nil
}

func (f *Flags) setRestart(template *swarm.TaskSpec) error {
	name, count, isLimited := strings.Cut(f.restart, ":")
	tries, err := strconv.ParseUint(cmp.Or(count, "0"), 10, 31)
	condition := map[string]swarm.RestartPolicyCondition{"no": "none", "on-failure": "on-failure", "always": "any", "unless-stopped": "any"}[name]
	if condition == "" || err != nil || isLimited && name != "on-failure" {
		return fmt.Errorf("--restart %s: use no, on-failure[:TRIES], always or unless-stopped", f.restart)
	}
	template.RestartPolicy = &swarm.RestartPolicy{Condition: condition, MaxAttempts: &tries}
	return nil
}

func (f *Flags) setPorts(spec *swarm.ServiceSpec) error {
	spec.EndpointSpec = &swarm.EndpointSpec{}
	for _, text := range f.ports {
		mappings, err := nat.ParsePortSpec(text)
		if err != nil {
			return fmt.Errorf("--publish %s: %w", text, err)
		}
		for _, m := range mappings {
			published, err := strconv.ParseUint(cmp.Or(m.Binding.HostPort, "0"), 10, 16)
			if err != nil {
				return fmt.Errorf("--publish %s: give one host port for each container port, or none", text)
			}
			// The backend takes a name that is an address as the one to listen on.
			spec.EndpointSpec.Ports = append(spec.EndpointSpec.Ports, swarm.PortConfig{
				Name: m.Binding.HostIP, Protocol: network.IPProtocol(m.Port.Proto()), TargetPort: uint32(m.Port.Int()),
				PublishedPort: uint32(published), PublishMode: swarm.PortConfigPublishModeHost,
			})
		}
	}
	return nil
}

func (f *Flags) setMounts(c *swarm.ContainerSpec) error {
	c.Mounts = f.mounts.Value()
	for _, text := range f.volumes {
		parts := strings.Split(text, ":")
		if len(parts) == 1 {
			parts = []string{"", text}
		}
		m, option := mount.Mount{Type: mount.TypeVolume, Source: parts[0], Target: parts[1]}, strings.Join(parts[2:], ":")
		if m.ReadOnly = option == "ro"; path.IsAbs(m.Source) {
			m.Type = mount.TypeBind
		} else if m.Source != "" && !validName.MatchString(m.Source) {
			return fmt.Errorf("--volume %s: give a volume's name, or an absolute path on the host", text)
		}
		if !path.IsAbs(m.Target) || option != "" && option != "ro" && option != "rw" {
			return fmt.Errorf("--volume %s: write [SOURCE:]/TARGET[:ro], or use --mount", text)
		}
		c.Mounts = append(c.Mounts, m)
	}
	for _, target := range f.tmpfs {
		if !path.IsAbs(target) || strings.Contains(target, ":") {
			return fmt.Errorf("--tmpfs %s: give a path alone, or use --mount type=tmpfs", target)
		}
		c.Mounts = append(c.Mounts, mount.Mount{Type: mount.TypeTmpfs, Target: target})
	}
	return nil
}
