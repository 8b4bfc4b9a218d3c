package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// listen opens the socket to root and to Docker's group, whose members can read all of it from Docker anyway.
func listen(ctx context.Context, socket, dockerHost string) (net.Listener, error) {
	dialer := net.Dialer{Timeout: time.Second}
	if conn, err := dialer.DialContext(ctx, "unix", socket); err == nil {
		_ = conn.Close()
		return nil, fmt.Errorf("another agent is serving %s; stop it first", socket)
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(socket) // left by an agent that was killed; if it stays, Listen says so
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o755); err != nil {
		return nil, fmt.Errorf("make the socket's folder: %w; run as root, or pass --socket", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return nil, fmt.Errorf("%w; run as root, or pass --socket", err)
	}
	shareGroup(socket, strings.TrimPrefix(dockerHost, "unix://"))
	if err := os.Chmod(socket, 0o660); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
