package sockets

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestEachByteIsCountedOnce(t *testing.T) {
	const size = 100_000
	route := Route{netip.MustParseAddr("127.77.0.1"), netip.MustParseAddr("127.77.0.2")}
	var err error
	serve := func() net.Listener {
		listener, err := net.Listen("tcp", route.To.String()+":0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
			}
		}()
		return listener
	}
	listener := serve()
	echo := func(conn net.Conn) net.Conn {
		if conn == nil {
			if conn, err = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: route.From.AsSlice()}}).Dial("tcp", listener.Addr().String()); err != nil {
				t.Fatal(err)
			}
		}
		go func() { _, _ = conn.Write(make([]byte, size)) }()
		if _, err := io.ReadFull(conn, make([]byte, size)); err != nil {
			t.Fatal(err)
		}
		return conn
	}
	old := echo(nil)
	meter, err := Open("")
	if errors.Is(err, fs.ErrPermission) {
		t.Skip("it takes CAP_NET_ADMIN; the lab's tests have that")
	} else if err != nil {
		t.Fatal(err)
	}
	defer meter.Close()
	for _, step := range []struct {
		name   string
		do     func()
		echoes uint64
	}{
		{"a connection from before", func() { echo(old) }, 1},
		{"short ones", func() { _, _ = echo(nil).Close(), echo(nil).Close() }, 2},
		{"the rest of one that ends", func() { _ = echo(old).Close() }, 1},
		{"to a server that is new", func() {
			listener = serve()
			conn := echo(nil)
			_ = conn.(*net.TCPConn).CloseWrite()
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}, 1},
		{"and nothing more", func() { echo(nil) }, 1},
		{"an IPv6 socket with an IPv4 peer, as Java opens", func() { echo(dialMapped(t, route, listener.Addr().(*net.TCPAddr).Port)) }, 1},
	} {
		step.do()
		// The kernel announces a socket's end a little later. Its opening and closing count as a byte each.
		got, want := uint64(0), 2*size*step.echoes
		for deadline := time.Now().Add(5 * time.Second); got < want-size/2 && time.Now().Before(deadline); {
			reading, err := meter.Read()
			if err != nil {
				t.Fatal(err)
			}
			got += reading.Bytes[route] + reading.Bytes[Route{route.To, route.From}]
		}
		if got < want || got > want+100 {
			t.Errorf("%s: %d bytes, and not %d", step.name, got, want)
		}
	}
}

func dialMapped(t *testing.T, route Route, port int) net.Conn {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Skip("this kernel has no IPv6:", err)
	}
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	failure := errors.Join(unix.Bind(fd, &unix.SockaddrInet6{Addr: route.From.As16()}), unix.Connect(fd, &unix.SockaddrInet6{Addr: route.To.As16(), Port: port}))
	conn, err := net.FileConn(file)
	if err = errors.Join(failure, err); err != nil {
		t.Fatal(err)
	}
	return conn
}
