package reconciler

import (
	"fmt"
	"strconv"
	"strings"
	"text/template"

	"github.com/moby/moby/api/types/swarm"
)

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
		if parsed, err := template.New("").Option("missingkey=error").Parse(*text); err != nil || parsed.Execute(&expanded, p) != nil {
			return fmt.Errorf("%s has a {{template}} that cannot be filled in; use .Service, .Node or .Task as on a Swarm", what)
		}
		*text = expanded.String()
	}
	return nil
}
