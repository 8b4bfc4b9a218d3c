// Package agentapi carries JSON between a command and an agent.
package agentapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/docker/cli/cli/connhelper"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// maxAnswerBytes is ten times the load of 1,000 nodes with 20,000 tasks.
	maxAnswerBytes = 256 << 20
	maxErrorBytes  = 4 << 10
)

// Client reaches one agent. It keeps its connections, since one over ssh is slow to make.
// The zero value reaches none.
type Client struct {
	// place names the agent in messages.
	place string
	http  *http.Client
}

// New returns a client that connects with dial.
func New(place string, dial func(context.Context) (net.Conn, error)) Client {
	return Client{place, &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
	}}}
}

// OnSocket returns a client for the agent that serves a Unix socket.
func OnSocket(path string) Client {
	return New(path, func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
}

// Close drops the connections that are kept.
func (c Client) Close() {
	if c.http != nil {
		c.http.CloseIdleConnections()
	}
}

// Refusal is a failure to connect that has more to say than that no agent answers.
type Refusal struct{ Cause error }

func (r Refusal) Error() string { return r.Cause.Error() }

// ErrNoAgent marks a request that no agent took.
var ErrNoAgent = errors.New("no agent answers")

// ErrNoRoute marks a request that the agent has no part for.
var ErrNoRoute = errors.New("the agent does not serve that")

// Open returns the body of an answer that has begun.
func (c Client) Open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	if c.http == nil {
		return nil, ErrNoAgent
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://agent"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	switch refusal, isRefused := errors.AsType[Refusal](err); {
	case isRefused:
		return nil, fmt.Errorf("cannot use the agent at %s: %w", c.place, refusal.Cause)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("you may not read the agent's socket %s; join the docker group, or use sudo", c.place)
	case err != nil:
		return nil, fmt.Errorf("%w at %s; run `swarmplace agent` on every node", ErrNoAgent, c.place)
	case response.StatusCode == http.StatusOK:
		return response.Body, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, ErrNoRoute
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status stands in for it
	return nil, errors.New(cmp.Or(strings.TrimSpace(string(text)), response.Status))
}

// Get reads a document.
func Get[Answer any](ctx context.Context, c Client, path string) (Answer, error) {
	return call[Answer](ctx, c, http.MethodGet, path, nil)
}

// Post sends a document, and reads the answer.
func Post[Answer, Request any](ctx context.Context, c Client, path string, request Request) (answer Answer, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	return call[Answer](ctx, c, http.MethodPost, path, body)
}

func call[Answer any](ctx context.Context, c Client, method, path string, request []byte) (answer Answer, err error) {
	body, err := c.Open(ctx, method, path, request)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	defer func() { _, _ = io.CopyN(io.Discard, body, maxErrorBytes) }() // to its end, so that the connection is kept
	if err := json.NewDecoder(io.LimitReader(body, maxAnswerBytes)).Decode(&answer); err != nil {
		return *new(Answer), fmt.Errorf("the answer of the agent at %s cannot be used: %w", c.place, err)
	}
	return answer, nil
}

// Decode reads a request of at most maxBytes.
func Decode[Request any](w http.ResponseWriter, r *http.Request, maxBytes int64, request *Request) error {
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBytes)).Decode(request)
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return fmt.Errorf("the request is over the limit of %d bytes; send less at a time", maxBytes)
	}
	return err
}

// Reply answers with a document.
func Reply[Answer any](w http.ResponseWriter, answer Answer) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer) // a client that has gone needs no answer
}

// DefaultSocket is where a manager's agent serves the commands on its host.
const DefaultSocket = "/run/swarmplace/agent.sock"

// Location says where an agent is: at Address over TLS, or else at Socket on DockerHost.
type Location struct {
	Address, OperatorKeyPath string
	Socket, DockerHost       string
}

// Reach returns a client for the agent. With coordinatorOnly, one that is
// reached over TLS must hold the operator key, since it will be sent secrets.
func (l Location) Reach(coordinatorOnly bool) (Client, error) {
	socket := cmp.Or(l.Socket, DefaultSocket)
	if address := l.Address; address != "" {
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(agent.DefaultPort))
		}
		return New(address, func(ctx context.Context) (net.Conn, error) {
			conn, isCoordinator, err := agent.Dial(ctx, address, l.OperatorKeyPath)
			if err == nil && coordinatorOnly && !isCoordinator {
				err = errors.Join(errors.New("it does not coordinate plain engines; on a Swarm, point DOCKER_HOST at a manager too"), conn.Close())
			}
			if err != nil {
				return nil, Refusal{Cause: err}
			}
			return conn, nil
		}), nil
	}
	host, err := url.Parse(l.DockerHost)
	if err != nil || host.Scheme != "ssh" {
		return OnSocket(socket), nil //nolint:nilerr // Such a host is no ssh address.
	}
	// The docker command on that host relays to any socket, so nothing need be installed for this.
	host.Path = socket
	helper, err := connhelper.GetConnectionHelper(host.String())
	if err != nil {
		return Client{}, err
	}
	return New(host.Host+":"+socket, func(ctx context.Context) (net.Conn, error) { return helper.Dialer(context.WithoutCancel(ctx), "", "") }), nil
}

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
