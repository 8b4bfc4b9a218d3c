package compose

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/placement"
)

// The least that Swarm accepts, other than zero.
const (
	minNanoCPUs       = 1e6
	minMemoryBytes    = 4 << 20
	minHealthDuration = time.Millisecond
)

// checkServices refuses what Swarm would, which Docker finds out only when half of the stack is deployed.
func (s *Stack) checkServices() error {
	published := map[placement.HostPort]publisher{}
	for _, spec := range s.Services {
		c := serviceCheck{project: s.project, at: s.pathOf(spec), spec: spec}
		if err := checkServiceName(spec.Name); err != nil {
			c.refuse(nil, "%v", err)
		}
		c.container()
		c.resources()
		c.model()
		c.policies()
		c.ports(published)
		if c.err != nil {
			return c.err
		}
	}
	return nil
}

// serviceCheck keeps the first fault that it finds in one service.
type serviceCheck struct {
	project *project
	at      path
	spec    swarm.ServiceSpec
	err     error
}

func (c *serviceCheck) refuse(key path, format string, args ...any) {
	if c.err == nil {
		c.err = c.project.faultf(c.at.to(key...), format, args...)
	}
}

func (c *serviceCheck) container() {
	container := c.spec.TaskTemplate.ContainerSpec
	if _, err := reference.ParseAnyReference(container.Image); err != nil && container.Image != "" {
		c.refuse(path{"image"}, "%q is not an image reference; write [REGISTRY/]name[:TAG], with the name in lower case", container.Image)
	}
	c.template(path{"hostname"}, container.Hostname)
	for _, entry := range container.Env {
		name, value, _ := strings.Cut(entry, "=")
		c.template(path{"environment", name}, value)
	}
	targets := map[string]bool{}
	for _, mount := range container.Mounts {
		if targets[mount.Target] {
			c.refuse(path{"volumes"}, "two mounts have the target %s; keep one", mount.Target)
		}
		targets[mount.Target] = true
		c.template(path{"volumes"}, mount.Source)
		c.template(path{"volumes"}, mount.Target)
		if mount.BindOptions != nil {
			c.oneOf(path{"volumes"}, string(mount.BindOptions.Propagation), "rprivate", "private", "rshared", "shared", "rslave", "slave")
		}
	}
	if health := container.Healthcheck; health != nil {
		durations := map[string]time.Duration{
			"interval": health.Interval, "timeout": health.Timeout, "start_period": health.StartPeriod, "start_interval": health.StartInterval,
		}
		for _, key := range slices.Sorted(maps.Keys(durations)) {
			if duration := durations[key]; duration != 0 && duration < minHealthDuration {
				c.refuse(path{"healthcheck", key}, "is too short; Swarm needs at least %s", minHealthDuration)
			}
		}
	}
}

// templateFields are what Swarm offers to the templates in a task.
type templateFields struct {
	Service struct {
		ID, Name string
		Labels   map[string]string
	}
	Node struct {
		ID, Hostname string
		Platform     struct{ Architecture, OS string }
	}
	Task struct{ ID, Name, Slot string }
}

func (c *serviceCheck) template(key path, text string) {
	if !strings.Contains(text, "{{") {
		return
	}
	// Long enough for a template that slices an ID.
	const sample = "0123456789abcdefghijklmno"
	var fields templateFields
	fields.Service.ID, fields.Node.ID, fields.Task.ID = sample, sample, sample
	fields.Service.Name, fields.Node.Hostname, fields.Task.Name, fields.Task.Slot = sample, sample, sample, "1"
	join := func(parts ...string) string { return strings.Join(parts, "") }
	parsed, err := template.New("").Option("missingkey=error").Funcs(template.FuncMap{"join": join}).Parse(text)
	if err == nil {
		err = parsed.Execute(io.Discard, fields)
	}
	if err != nil {
		c.refuse(key, `Swarm reads {{ as a template, and this one is not valid; use a field such as {{.Task.Slot}}, or write {{"{{"}} for the braces themselves`)
	}
}

func (c *serviceCheck) resources() {
	checkAmount := func(at path, amount, least int64, advice string) {
		// The loader lets a quantity that is too large wrap round.
		if amount < 0 {
			c.refuse(at, "is negative, or too large to count; check its sign and its unit")
		} else if amount > 0 && amount < least {
			c.refuse(at, "is too small; Swarm needs at least %s", advice)
		}
	}
	check := func(key string, nanoCPUs, memoryBytes int64) {
		checkAmount(path{"deploy", "resources", key, "cpus"}, nanoCPUs, minNanoCPUs, "0.001")
		checkAmount(path{"deploy", "resources", key, "memory"}, memoryBytes, minMemoryBytes, "4M, and a number with no unit counts bytes")
	}
	if limits := c.spec.TaskTemplate.Resources.Limits; limits != nil {
		check("limits", limits.NanoCPUs, limits.MemoryBytes)
	}
	if reserved := c.spec.TaskTemplate.Resources.Reservations; reserved != nil {
		check("reservations", reserved.NanoCPUs, reserved.MemoryBytes)
	}
}

// model checks what the planner reads.
func (c *serviceCheck) model() {
	service, err := servicespec.Model(c.spec, nil)
	if bad, ok := errors.AsType[*labels.Error](err); ok {
		c.refuse(path{"deploy", "labels", bad.Key}, "%v", bad)
	}
	validate := func(key path, service placement.Service) {
		if err := service.Validate(); err != nil {
			c.refuse(key, "%v", cmp.Or(errors.Unwrap(err), err))
		}
	}
	for _, constraint := range service.Constraints {
		validate(path{"deploy", "placement", "constraints", constraint}, placement.Service{Name: service.Name, Constraints: []string{constraint}})
	}
	validate(path{"deploy"}, service)
}

func (c *serviceCheck) policies() {
	if restart := c.spec.TaskTemplate.RestartPolicy; restart != nil {
		at := path{"deploy", "restart_policy"}
		c.oneOf(at.to("condition"), string(restart.Condition), "none", "on-failure", "any")
		c.notNegative(at.to("delay"), restart.Delay)
		c.notNegative(at.to("window"), restart.Window)
	}
	if update := c.spec.UpdateConfig; update != nil {
		at := path{"deploy", "update_config"}
		if servicespec.IsJob(&c.spec) {
			c.refuse(at, "a job cannot have one; remove it")
		}
		c.oneOf(at.to("failure_action"), string(update.FailureAction), "pause", "continue", "rollback")
		c.notNegative(at.to("delay"), &update.Delay)
		c.notNegative(at.to("monitor"), &update.Monitor)
		if update.MaxFailureRatio < 0 || update.MaxFailureRatio > 1 {
			c.refuse(at.to("max_failure_ratio"), "must be from 0 to 1")
		}
	}
	if rollback := c.spec.RollbackConfig; rollback != nil {
		c.oneOf(path{"deploy", "rollback_config", "failure_action"}, string(rollback.FailureAction), "pause", "continue", "rollback")
	}
}

func (c *serviceCheck) oneOf(key path, value string, allowed ...string) {
	if value != "" && !slices.Contains(allowed, value) {
		c.refuse(key, "%q is not known to Swarm; use one of %s", value, strings.Join(allowed, ", "))
	}
}

func (c *serviceCheck) notNegative(key path, duration *time.Duration) {
	if duration != nil && *duration < 0 {
		c.refuse(key, "is negative; give 0s or more")
	}
}

// publisher is the service that last published a port.
type publisher struct {
	service  string
	hostMode bool
}

func (c *serviceCheck) ports(published map[placement.HostPort]publisher) {
	endpoint, at := c.spec.EndpointSpec, path{"ports"}
	c.oneOf(path{"deploy", "endpoint_mode"}, string(endpoint.Mode), "vip", "dnsrr")
	for _, port := range endpoint.Ports {
		if number := max(port.PublishedPort, port.TargetPort); number > math.MaxUint16 {
			c.refuse(at, "%d is not a port; ports go up to %d", number, math.MaxUint16)
			return
		}
		this := publisher{c.spec.Name, servicespec.IsHostMode(port)}
		if endpoint.Mode == swarm.ResolutionModeDNSRR && !this.hostMode {
			c.refuse(at, "the routing mesh does not work with endpoint_mode dnsrr; publish with mode: host, or use vip")
		}
		if port.PublishedPort == 0 {
			continue
		}
		key := placement.HostPort{Port: uint16(port.PublishedPort), Protocol: servicespec.Protocol(port)}
		// Only services that all publish in host mode can share a port, each on its own nodes.
		if other, taken := published[key]; taken && (other.service == this.service || !other.hostMode || !this.hostMode) {
			c.refuse(at, "port %s is already published by %s; choose another", key, other.service)
		}
		published[key] = this
	}
}
