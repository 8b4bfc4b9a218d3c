package memswarm

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"

	"github.com/moby/moby/client"
)

// Connection is one process's link to the manager.
type Connection struct {
	Client *client.Client

	swarm    *Swarm
	server   *http.Server
	listener *pipeListener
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
}

// Connect opens a connection, which lasts until it is cut or the test ends.
func (s *Swarm) Connect() *Connection {
	c := &Connection{swarm: s, listener: newPipeListener(), turn: make(chan struct{}, 1)}
	var err error
	c.Client, err = client.New(
		client.WithHost("unix:///memswarm"), // only a name: every dial makes a pipe
		client.WithDialContext(c.listener.dial),
		client.WithAPIVersion(apiVersion),
	)
	s.check(err)
	c.server = &http.Server{Handler: c.routes()}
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
	c.listener.close()
	c.swarm.check(c.server.Close())
}

func (c *Connection) reportWrite(kind, id string) {
	c.writes++
	c.mu.Lock()
	callback := c.afterWrite
	c.mu.Unlock()
	if callback != nil {
		callback(Write{Number: c.writes, Kind: kind, ID: id})
	}
}

var errCut = errors.New("the connection was cut")

// pipeListener accepts in-memory connections. Waiting on a socket would stop the bubble's clock.
type pipeListener struct {
	incoming chan net.Conn
	closed   chan struct{}
	close    func()
}

func newPipeListener() *pipeListener {
	closed := make(chan struct{})
	return &pipeListener{incoming: make(chan net.Conn), closed: closed, close: sync.OnceFunc(func() { close(closed) })}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.incoming <- far:
		return near, nil
	case <-l.closed:
		return nil, errCut
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.closed:
		return nil, errCut
	}
}

func (l *pipeListener) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

func (l *pipeListener) Close() error {
	l.close()
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "memswarm"} }
