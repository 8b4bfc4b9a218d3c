package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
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
