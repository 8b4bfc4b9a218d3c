package memswarm

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/testkit/pipe"
)

// Connection is one process's link to the manager.
type Connection struct {
	Client *client.Client

	swarm    *Swarm
	server   *http.Server
	listener *pipe.Listener
	// turn is held while a write is applied and reported, and guards writes.
	turn   chan struct{}
	writes int

	mu         sync.Mutex
	afterWrite func(Write)
}

// Write is a successful POST or DELETE.
type Write struct {
	// Number counts the connection's writes from 1.
	Number int
	// Kind is "service", "node", "config", "secret" or "network".
	Kind, ID string
	// Name is set for a config that has been created or updated.
	Name string
}

// Connect opens a connection, which lasts until it is cut or the test ends.
func (s *Swarm) Connect() *Connection {
	c := &Connection{swarm: s, listener: pipe.Listen(), turn: make(chan struct{}, 1)}
	var err error
	c.Client, err = client.New(
		client.WithHost("unix:///memswarm"), // only a name: every dial makes a pipe
		client.WithDialContext(func(ctx context.Context, _, _ string) (net.Conn, error) { return c.listener.Dial(ctx) }),
		client.WithAPIVersion(apiVersion),
	)
	s.check(err)
	c.server = &http.Server{Handler: s.withEdits(c.routes())}
	go func() { _ = c.server.Serve(c.listener) }() // it fails only once the connection is cut

	s.mu.Lock()
	defer s.mu.Unlock()
	s.connections = append(s.connections, c)
	return c
}

// AfterWrite has callback called when a write has been applied, before its caller gets the answer.
// The connection's other writes wait meanwhile, so callback must write through another client.
// It may sleep or call Cut, but not t.Fatal, since it runs on the server's goroutine.
func (c *Connection) AfterWrite(callback func(Write)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.afterWrite = callback
}

// Cut fails the requests under way and all later ones, as if the process had died.
func (c *Connection) Cut() {
	c.swarm.check(c.listener.Close())
	c.swarm.check(c.server.Close())
}

func (c *Connection) reportWrite(kind, id, name string) {
	c.writes++
	c.swarm.writes.Add(1)
	c.mu.Lock()
	callback := c.afterWrite
	c.mu.Unlock()
	if callback != nil {
		callback(Write{Number: c.writes, Kind: kind, ID: id, Name: name})
	}
}

var errCut = errors.New("the connection was cut")
