package swarm

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/swarmrules"
	"github.com/swarmplace/swarmplace/placement"
)

// Swarm stores registry credentials in the tasks' template, and never returns
// them. It lets a running task keep old credentials, or an old placement, but
// restarts one that differs from its service in both.

// login is the registry credentials that go with one change.
type login struct {
	// token is empty if none are to be sent.
	token string
	// changed says that the running service may have others.
	changed bool
}

// digestRounds makes guessing a password from the stored digest slow, at about 20 ms a registry.
const digestRounds = 100_000

func (d *Deployment) loginDigest(c *change) string {
	salt := servicespec.Stack(c.spec.Labels)
	if d.loginDigests[c.login.token] == "" {
		key, _ := pbkdf2.Key(sha256.New, c.login.token, []byte("swarmplace login "+salt), digestRounds, sha256.Size) // the lengths are valid
		d.loginDigests[c.login.token] = hex.EncodeToString(key)
	}
	return d.loginDigests[c.login.token]
}

// hasOldLogin returns the service's live tasks that started before its credentials last changed.
func (s *State) hasOldLogin(service *api.Service) swarmrules.TaskList {
	last, ours := s.lastDeployOf(service)
	return s.tasks[service.ID].Where(func(task *api.Task) bool {
		return ours && swarmrules.IsLive(task) && task.CreatedAt.Before(last.LoginAt)
	})
}

// hasLogin reports whether the service is known to have a registry login, or is about to get one.
func (d *Deployment) hasLogin(c *change) bool {
	if c.login.token != "" || c.current == nil {
		return c.login.token != ""
	}
	last, isOurs := d.state.lastDeployOf(c.current)
	return isOurs && last.Login != ""
}

// mayHaveOldLogin reports whether another tool may have changed the login under a running task.
// A task that differs in placement cannot have an old one, or Swarm would have restarted it.
func mayHaveOldLogin(service *api.Service, tasks swarmrules.TaskList) bool {
	return service.PreviousSpec != nil && tasks.Any(func(task *api.Task) bool {
		return swarmrules.IsLive(task) && task.CreatedAt.Before(service.UpdatedAt) && swarmrules.HasPlacementOf(service, task)
	})
}

// weighLogin decides whether new credentials can be sent, and what they, or earlier ones, do to the running tasks.
func (d *Deployment) weighLogin(c *change) (warning string) {
	if c.current == nil {
		return ""
	}
	last, ours := d.state.lastDeployOf(c.current)
	c.login.changed = c.login.token != "" && (!ours || last.Login != d.loginDigest(c))
	if c.kind == placement.Replaced {
		return ""
	}
	live, old := c.tasks.Live(), d.state.hasOldLogin(c.current)
	if c.login.changed && servicespec.IsJob(&c.spec) && len(c.differs) == 0 {
		c.login = login{}
		return "" // sending them would run the job again, and it gets them when it next runs
	}
	keepsPlacement := !c.differs.Under(servicespec.PlacementFields)
	differsInPlacement := func(task *api.Task) bool { return !swarmrules.HasPlacementOf(c.current, task) }
	if c.login.changed && len(live) > 0 && (!keepsPlacement || live.Any(differsInPlacement)) {
		c.login = login{}
		warning = c.spec.Name + " keeps the registry login that it has until its next version, because Swarm would restart it for a new one now"
	}
	if len(old) > 0 && !keepsPlacement {
		c.restartsAll = true
		return c.spec.Name + " will be restarted: Swarm does that when placement changes after the registry login has"
	}
	return warning
}
