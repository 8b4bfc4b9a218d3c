package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
)

// Serve runs the daemon, and serves its routes on the socket, to remote commands and on the web, until ctx ends.
func (d *Daemon) Serve(ctx context.Context) error {
	config := d.config
	socket, err := listen(ctx, cmp.Or(config.Socket, agentapi.DefaultSocket), config.Docker.DaemonHost())
	if err != nil {
		return err
	}
	servers := map[net.Listener]http.Handler{socket: d.Routes, d.agent.Listen(): d.Routes}
	if web, handler, err := config.Web.listen(ctx, d.readOnly); err != nil {
		return errors.Join(err, socket.Close())
	} else if web != nil {
		servers[web] = handler
	}
	group, ctx := errgroup.WithContext(ctx)
	var working sync.WaitGroup
	working.Go(func() { d.Run(ctx) })
	for listener, handler := range servers {
		server := &http.Server{Handler: handler, ReadHeaderTimeout: agentapi.Timeout, IdleTimeout: time.Minute, ErrorLog: slog.NewLogLogger(config.Logger.Handler(), slog.LevelDebug)}
		group.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
			}
			return nil
		})
		group.Go(func() error {
			// The jobs use the socket to the last, as they clear up.
			working.Wait()
			return server.Close()
		})
	}
	if config.Ready != nil {
		config.Ready()
	}
	return group.Wait()
}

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
