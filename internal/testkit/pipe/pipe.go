// Package pipe connects a client and a server in memory. Waiting on a socket would stop a [testing/synctest] bubble's clock.
package pipe

import (
	"context"
	"net"
	"sync"
)

// Listener is a [net.Listener] that is reached through Dial.
type Listener struct {
	incoming chan net.Conn
	closed   chan struct{}
	close    func()
}

// Listen returns an open listener.
func Listen() *Listener {
	closed := make(chan struct{})
	return &Listener{incoming: make(chan net.Conn), closed: closed, close: sync.OnceFunc(func() { close(closed) })}
}

// Dial waits until the connection is accepted.
func (l *Listener) Dial(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.incoming <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// IsClosed reports whether Close has been called.
func (l *Listener) IsClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

// Close implements [net.Listener].
func (l *Listener) Close() error {
	l.close()
	return nil
}

// Addr implements [net.Listener].
func (*Listener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }
