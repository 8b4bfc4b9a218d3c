package engineapi

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/moby/moby/client"
)

const (
	// ElectionLimit is several times what Swarm takes to miss its leader and elect another.
	ElectionLimit = time.Minute
	electionGap   = 500 * time.Millisecond
)

// HasNoLeader reports whether a request was refused before it had any effect, for want of a leader. The API has no status for that.
func HasNoLeader(err error) bool {
	return err != nil && strings.Contains(err.Error(), "The swarm does not have a leader")
}

// HasLostLeader also counts the errors of a request that was on its way to a leader that died, and may have had its effect.
func HasLostLeader(err error) bool {
	if err == nil {
		return false
	}
	for _, sign := range []string{"code = DeadlineExceeded", "code = Unavailable", "node lost leader status"} {
		if strings.Contains(err.Error(), sign) {
			return true
		}
	}
	return HasNoLeader(err)
}

// throughElection repeats a call for as long as it fails in a way that mayRepeat accepts. If ctx ends, the error is still Swarm's.
func throughElection[R any](ctx context.Context, c *Client, mayRepeat func(error) bool, call func() (R, error)) (R, error) {
	result, err := call()
	for began := time.Now(); c.OnElection != nil && mayRepeat(err) && time.Since(began) < ElectionLimit; {
		c.OnElection()
		select {
		case <-ctx.Done():
			return result, err
		case <-time.After(electionGap):
		}
		next, nextErr := call()
		if nextErr != nil && ctx.Err() != nil {
			return result, err
		}
		result, err = next, nextErr
	}
	return result, err
}

func repeatableAfter(method string) func(error) bool {
	if method == http.MethodGet {
		return HasLostLeader
	}
	return HasNoLeader
}

// NodeList waits through an election.
func (c *Client) NodeList(ctx context.Context, options client.NodeListOptions) (client.NodeListResult, error) {
	return throughElection(ctx, c, HasLostLeader, func() (client.NodeListResult, error) { return c.APIClient.NodeList(ctx, options) })
}

// NodeInspect waits through an election.
func (c *Client) NodeInspect(ctx context.Context, id string, options client.NodeInspectOptions) (client.NodeInspectResult, error) {
	return throughElection(ctx, c, HasLostLeader, func() (client.NodeInspectResult, error) { return c.APIClient.NodeInspect(ctx, id, options) })
}

// NodeUpdate waits through an election.
func (c *Client) NodeUpdate(ctx context.Context, id string, options client.NodeUpdateOptions) (client.NodeUpdateResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.NodeUpdateResult, error) { return c.APIClient.NodeUpdate(ctx, id, options) })
}

// ConfigList waits through an election.
func (c *Client) ConfigList(ctx context.Context, options client.ConfigListOptions) (client.ConfigListResult, error) {
	return throughElection(ctx, c, HasLostLeader, func() (client.ConfigListResult, error) { return c.APIClient.ConfigList(ctx, options) })
}

// ConfigInspect waits through an election.
func (c *Client) ConfigInspect(ctx context.Context, id string, options client.ConfigInspectOptions) (client.ConfigInspectResult, error) {
	return throughElection(ctx, c, HasLostLeader, func() (client.ConfigInspectResult, error) { return c.APIClient.ConfigInspect(ctx, id, options) })
}

// ConfigCreate waits through an election.
func (c *Client) ConfigCreate(ctx context.Context, options client.ConfigCreateOptions) (client.ConfigCreateResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.ConfigCreateResult, error) { return c.APIClient.ConfigCreate(ctx, options) })
}

// ConfigUpdate waits through an election.
func (c *Client) ConfigUpdate(ctx context.Context, id string, options client.ConfigUpdateOptions) (client.ConfigUpdateResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.ConfigUpdateResult, error) { return c.APIClient.ConfigUpdate(ctx, id, options) })
}

// ConfigRemove waits through an election.
func (c *Client) ConfigRemove(ctx context.Context, id string, options client.ConfigRemoveOptions) (client.ConfigRemoveResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.ConfigRemoveResult, error) { return c.APIClient.ConfigRemove(ctx, id, options) })
}

// SecretList waits through an election.
func (c *Client) SecretList(ctx context.Context, options client.SecretListOptions) (client.SecretListResult, error) {
	return throughElection(ctx, c, HasLostLeader, func() (client.SecretListResult, error) { return c.APIClient.SecretList(ctx, options) })
}

// SecretCreate waits through an election.
func (c *Client) SecretCreate(ctx context.Context, options client.SecretCreateOptions) (client.SecretCreateResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.SecretCreateResult, error) { return c.APIClient.SecretCreate(ctx, options) })
}

// SecretUpdate waits through an election.
func (c *Client) SecretUpdate(ctx context.Context, id string, options client.SecretUpdateOptions) (client.SecretUpdateResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.SecretUpdateResult, error) { return c.APIClient.SecretUpdate(ctx, id, options) })
}

// SecretRemove waits through an election.
func (c *Client) SecretRemove(ctx context.Context, id string, options client.SecretRemoveOptions) (client.SecretRemoveResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.SecretRemoveResult, error) { return c.APIClient.SecretRemove(ctx, id, options) })
}

// ServiceCreate waits through an election.
func (c *Client) ServiceCreate(ctx context.Context, options client.ServiceCreateOptions) (client.ServiceCreateResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.ServiceCreateResult, error) { return c.APIClient.ServiceCreate(ctx, options) })
}

// ServiceRemove waits through an election.
func (c *Client) ServiceRemove(ctx context.Context, id string, options client.ServiceRemoveOptions) (client.ServiceRemoveResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.ServiceRemoveResult, error) { return c.APIClient.ServiceRemove(ctx, id, options) })
}

// NetworkCreate waits through an election.
func (c *Client) NetworkCreate(ctx context.Context, id string, options client.NetworkCreateOptions) (client.NetworkCreateResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.NetworkCreateResult, error) { return c.APIClient.NetworkCreate(ctx, id, options) })
}

// NetworkRemove waits through an election.
func (c *Client) NetworkRemove(ctx context.Context, id string, options client.NetworkRemoveOptions) (client.NetworkRemoveResult, error) {
	return throughElection(ctx, c, HasNoLeader, func() (client.NetworkRemoveResult, error) { return c.APIClient.NetworkRemove(ctx, id, options) })
}
