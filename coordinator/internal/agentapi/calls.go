package agentapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
)

// The routes that commands use on every kind of cluster.
const (
	LoadPath   = "/v1/load"
	OrdersPath = "/v1/orders"
	CountPath  = "/v1/tally"
	HealthPath = "/healthz"
)

const (
	// Timeout allows for an ssh login, and keeps a stuck agent from holding up a deploy.
	Timeout      = 10 * time.Second
	countTimeout = 2 * time.Second
)

// Load returns the latest load of every node, with the usage history.
func (c Client) Load(ctx context.Context) (wire.ClusterLoad, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	load, err := Get[wire.ClusterLoad](ctx, c, LoadPath)
	if err = cmp.Or(err, wire.CheckVersion(load.Version)); err != nil {
		return wire.ClusterLoad{}, err
	}
	return load, nil
}

// Send has the agent pass an order on, and returns the answers by node ID.
func (c Client) Send(ctx context.Context, orders wire.Orders) (map[string]wire.Answer, error) {
	orders.Version = wire.Version
	answers, err := Post[wire.Answers](ctx, c, OrdersPath, orders)
	return answers.Nodes, cmp.Or(err, wire.CheckVersion(answers.Version))
}

// Count is how one operation ended. Operations run inside the commands, which tell the agent, for its metrics.
type Count struct {
	// Counter is "plans" or "moves".
	Counter string `json:"counter"`
	Outcome string `json:"outcome"`
}

// Count works even if ctx has ended.
func (c Client) Count(ctx context.Context, count Count) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), countTimeout)
	defer cancel()
	_, _ = Post[struct{}](ctx, c, CountPath, count) // without an agent there is nothing to count in
}

// Health returns why the agent is not measuring, and whether it runs at all.
func (c Client) Health(ctx context.Context) (runs bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	body, err := c.Open(ctx, http.MethodGet, HealthPath, nil)
	if err == nil {
		err = body.Close()
	}
	return !errors.Is(err, ErrNoAgent), err
}
