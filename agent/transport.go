package agent

import (
	"bufio"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/wire"
)

const (
	// tlsHandshake is the first byte of a TLS connection. No memberlist
	// message type has this value.
	tlsHandshake = 0x16
	// maxConnections is several times the largest Swarm's streams of reports.
	maxConnections = 8192
)

// transport lets streams of reports share memberlist's TCP port. They cannot
// be memberlist messages, because those do not show their source address.
type transport struct {
	*memberlist.NetTransport
	ctx      context.Context
	cancel   context.CancelFunc
	gossip   chan net.Conn
	children sync.WaitGroup
	closed   chan struct{}
	once     sync.Once
}

// newTransport calls reports, on a goroutine of its own, for each TLS connection.
func newTransport(inner *memberlist.NetTransport, reports func(net.Conn), overflow *trouble) *transport {
	t := &transport{NetTransport: inner, gossip: make(chan net.Conn), closed: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	slots := make(chan struct{}, maxConnections)
	t.children.Go(func() {
		for {
			select {
			case <-t.closed:
				return
			case conn := <-inner.StreamCh():
				select {
				case slots <- struct{}{}:
					t.children.Go(func() {
						t.route(conn, reports)
						<-slots
					})
				default:
					overflow.note(t.ctx, errors.Join(fmt.Errorf("%d connections are open, which is the limit", maxConnections), conn.Close()))
				}
			}
		}
	})
	return t
}

func (t *transport) route(raw net.Conn, reports func(net.Conn)) {
	defer context.AfterFunc(t.ctx, func() { _ = raw.Close() })()
	conn := &peekedConn{Conn: raw, reader: bufio.NewReaderSize(raw, 16)}
	_ = raw.SetReadDeadline(time.Now().Add(exchangeTimeout)) // If this fails, so does the read.
	first, err := conn.reader.Peek(1)
	switch {
	case err != nil:
	case first[0] == tlsHandshake:
		reports(conn)
	default:
		select {
		case t.gossip <- conn:
			return // memberlist closes it.
		case <-t.ctx.Done():
		}
	}
	_ = raw.Close()
}

// StreamCh gives memberlist the connections that are its own.
func (t *transport) StreamCh() <-chan net.Conn { return t.gossip }

// DialAddressTimeout makes connections that end with the transport, so that
// joining a host that does not answer cannot hold up a shutdown.
func (t *transport) DialAddressTimeout(address memberlist.Address, timeout time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: timeout}
	conn, err := dialer.DialContext(t.ctx, "tcp", address.Addr)
	if err != nil {
		return nil, err
	}
	return &dialedConn{Conn: conn, release: context.AfterFunc(t.ctx, func() { _ = conn.Close() })}, nil
}

// Shutdown closes the listeners and every stream, and waits for their goroutines.
func (t *transport) Shutdown() (err error) {
	t.once.Do(func() {
		t.cancel()
		// The listener blocks until its last connection is taken, so it stops first.
		err = t.NetTransport.Shutdown()
		close(t.closed)
		t.children.Wait()
	})
	return err
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

type dialedConn struct {
	net.Conn
	release func() bool
}

func (c *dialedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// listenForRemote returns a listener for the connections that the holder of the operator key makes with [Dial].
func (a *Agent) listenForRemote() net.Listener {
	ctx, cancel := context.WithCancel(context.Background())
	return &remoteListener{a.remote, ctx.Done(), cancel}
}

type remoteListener struct {
	conns  <-chan net.Conn
	closed <-chan struct{}
	close  func()
}

func (l remoteListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l remoteListener) Close() error {
	l.close()
	return nil
}

func (remoteListener) Addr() net.Addr { return &net.TCPAddr{} }

// lentConn tells the lender when it is done with.
type lentConn struct {
	net.Conn
	done func()
}

func (c lentConn) Close() error {
	defer c.done()
	return c.Conn.Close()
}

func (r *receiver) admitRemote(conn *tls.Conn, hello wire.Hello) error {
	if !r.credentials.isAuthorised(conn, operatorSide, hello.Authority) {
		return refusal{errors.New("this is not the cluster's operator.key")}
	}
	if !r.isManager() {
		return refusal{errors.New("this agent is on a worker; name a manager, or the coordinator")}
	}
	proofs, err := (&credentials{secrets: r.credentials.apiSecrets}).prove(conn, receiverSide)
	if err == nil {
		err = errors.Join(wire.Write(conn, &wire.Reply{Proofs: proofs, Authority: r.credentials.authorise(conn, coordinatorSide)}), conn.SetDeadline(time.Time{}))
	}
	if err != nil {
		return err
	}
	ctx, done := context.WithCancel(r.ctx)
	defer done()
	select {
	case r.remote <- lentConn{conn, done}:
		<-ctx.Done()
	case <-time.After(exchangeTimeout):
	}
	return nil
}

// Dial connects to the HTTP API of a manager's agent, on its gossip port, with the
// operator key. It reports whether the agent has proved that it has that key too.
func Dial(ctx context.Context, address, operatorKeyPath string) (_ net.Conn, isCoordinator bool, err error) {
	operator, err := keys.LoadOperator(operatorKeyPath)
	if err != nil {
		return nil, false, err
	}
	_, oneTime, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, false, err
	}
	set := keys.Set{GossipSecret: keys.APISecret(operator[0]), Operator: operator[0].Public().(ed25519.PublicKey)}
	c, err := newCredentials(oneTime, keys.Agent{Sets: []keys.Set{set}})
	if err != nil {
		return nil, false, err
	}
	c.authority = operator[0]
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	dialed, err := (&tls.Dialer{Config: c.tls}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, false, fmt.Errorf("%w: check that the agent runs there and that its port is open", err)
	}
	conn := dialed.(*tls.Conn)
	reply, err := exchange(conn, &wire.Hello{NodeID: "operator", API: true, Authority: c.authorise(conn, operatorSide)})
	if err == nil && !c.verify(conn, receiverSide, reply.Proofs) {
		err = errors.New("what listens there is no agent of this operator.key's cluster")
	}
	if err = cmp.Or(err, conn.SetDeadline(time.Time{})); err != nil {
		return nil, false, errors.Join(err, conn.Close())
	}
	return conn, c.isAuthorised(conn, coordinatorSide, reply.Authority), nil
}
