// Package engineapi is what swarmplace needs of a Docker engine beyond Docker's own client.
package engineapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"
)

// Client is a Docker client that one odd object cannot fail, and that can make requests without Docker's types.
type Client struct {
	client.APIClient
	// OnElection, if set, has requests wait while the Swarm has no leader, and is called at each try.
	OnElection func()

	raw     *http.Client
	headers map[string]string
}

// idleConnections is as many as a command uses at once.
const idleConnections = 8

// New wraps docker, which was given these HTTP headers.
func New(docker client.APIClient, headers map[string]string) *Client {
	return &Client{APIClient: docker, headers: headers, raw: &http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: idleConnections,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return docker.Dialer()(context.WithoutCancel(ctx)) // it speaks TLS or ssh itself where the host needs that
		},
	}}}
}

// Release drops the connections that the wrapper opened itself.
func (c *Client) Release() { c.raw.CloseIdleConnections() }

// maxRefusalBytes bounds the engine's message.
const maxRefusalBytes = 1 << 20

// Do returns the body of an answer with status 200. It gives the request the host, the
// base path and the headers that a proxy in front of the engine may need.
func (c *Client) Do(ctx context.Context, method, path string, body []byte, login string) (io.ReadCloser, error) {
	return throughElection(ctx, c, repeatableAfter(method), func() (io.ReadCloser, error) { return c.doOnce(ctx, method, path, body, login) })
}

func (c *Client) doOnce(ctx context.Context, method, path string, body []byte, login string) (io.ReadCloser, error) {
	base, isTCP := strings.CutPrefix(c.DaemonHost(), "tcp://")
	if !isTCP {
		base = client.DummyHost
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+strings.TrimSuffix(base, "/")+"/v"+c.ClientVersion()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	for name, value := range c.headers {
		request.Header.Set(name, value)
	}
	request.Header.Set("Content-Type", "application/json")
	if login != "" {
		request.Header.Set(registry.AuthHeader, login)
	}
	response, err := c.raw.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	var refusal struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(response.Body, maxRefusalBytes)).Decode(&refusal) // the status says enough without it
	return nil, fmt.Errorf("the engine answered %s: %s", response.Status, refusal.Message)
}
