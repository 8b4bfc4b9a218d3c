package daemon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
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

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/dashboard"
	"github.com/swarmplace/swarmplace/coordinator/internal/operate"
	"github.com/swarmplace/swarmplace/internal/textfile"
	"github.com/swarmplace/swarmplace/placement"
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

// WebConfig says where the dashboard, /metrics and /healthz are served. They only read.
type WebConfig struct {
	// Address is HOST:PORT, or empty for nowhere. Any but a loopback one needs a password.
	Address string
	// PasswordPath names a file with the password for HTTP basic authentication.
	PasswordPath string
	// CertPath and KeyPath, if set, turn on TLS.
	CertPath, KeyPath string
}

const minPasswordBytes = 12

// Validate reports why Serve could not use the configuration.
func (w WebConfig) Validate() error {
	_, _, err := w.load()
	return err
}

func (w WebConfig) load() (password string, secure *tls.Config, err error) {
	if w.Address == "" {
		return "", nil, nil
	}
	if _, _, err := net.SplitHostPort(w.Address); err != nil {
		return "", nil, fmt.Errorf("cannot listen on %q; give HOST:PORT, such as 127.0.0.1:7948", w.Address)
	}
	if w.PasswordPath == "" && !isLoopback(w.Address) {
		return "", nil, fmt.Errorf("the dashboard on %s would be open to the network; give a password file, or listen on 127.0.0.1", w.Address)
	}
	if w.PasswordPath != "" {
		text, err := textfile.Read(w.PasswordPath, strings.NewReader(""))
		if password = strings.TrimSpace(string(text)); err == nil && len(password) < minPasswordBytes {
			err = fmt.Errorf("the password in %s has under %d characters; write a longer one", w.PasswordPath, minPasswordBytes)
		}
		if err != nil {
			return "", nil, err
		}
	}
	if w.CertPath+w.KeyPath != "" {
		certificate, err := tls.LoadX509KeyPair(w.CertPath, w.KeyPath)
		if err != nil {
			return "", nil, fmt.Errorf("load the dashboard's certificate and its key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	return password, secure, nil
}

func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// listen returns no listener if there is no address.
func (w WebConfig) listen(ctx context.Context, routes http.Handler) (net.Listener, http.Handler, error) {
	password, secure, err := w.load()
	if err != nil || w.Address == "" {
		return nil, nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", w.Address)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; choose another address with --listen, or none with --listen=''", err)
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	return listener, guarded(routes, password), nil
}

func guarded(routes http.Handler, password string) http.Handler {
	want := sha256.Sum256([]byte(password))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, _ := r.BasicAuth()
		switch got := sha256.Sum256([]byte(given)); {
		case r.URL.Path == agentapi.HealthPath:
		case password == "" && !isLoopback(r.Host):
			// Another site can point its own name at the loopback address.
			http.Error(w, "use the name localhost, or set a password", http.StatusForbidden)
			return
		case password != "" && subtle.ConstantTimeCompare(got[:], want[:]) != 1:
			w.Header().Set("WWW-Authenticate", `Basic realm="swarmplace", charset="UTF-8"`)
			http.Error(w, "give any user name, and the password", http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	})
}

// stuckAfter is well past the longest time between samples.
const stuckAfter = 90 * time.Second

func (d *Daemon) webRoutes(registry *prometheus.Registry) *http.ServeMux {
	cluster := &cache{Daemon: d}
	registry.MustRegister(collector{cluster}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := dashboard.Routes(cluster.get)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET "+agentapi.HealthPath, func(w http.ResponseWriter, _ *http.Request) {
		switch _, age, exists := d.agent.Sample(); {
		case !exists:
			http.Error(w, "waiting for the engine to be up, and in a Swarm or a cluster of plain engines", http.StatusServiceUnavailable)
		case age > stuckAfter:
			http.Error(w, fmt.Sprintf("the last sample is %s old", age.Round(time.Second)), http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	return mux
}

// cacheFor bounds the calls to Docker, however many browsers and scrapers ask.
const cacheFor = 2 * time.Second

var errNotAManager = errors.New("this host is a worker, or its engine does not answer; a manager's agent, or the coordinator, shows the cluster")

// cache observes the cluster for the dashboard and the metrics, only when they are asked for.
type cache struct {
	*Daemon

	mu       sync.Mutex
	executor *operate.Executor
	cluster  *dashboard.Cluster
	err      error
	expires  time.Time
}

func (c *cache) get(ctx context.Context) (*dashboard.Cluster, error) {
	if !c.agent.IsManager() {
		return nil, errNotAManager
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if started := time.Now(); started.After(c.expires) {
		// Others share the answer, so this caller's leaving must not spoil it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), agentapi.Timeout)
		defer cancel()
		c.cluster, c.err = c.observe(ctx)
		c.expires = time.Now().Add(max(cacheFor, 4*time.Since(started)))
	}
	return c.cluster, c.err
}

func (c *cache) observe(ctx context.Context) (_ *dashboard.Cluster, err error) {
	if c.executor == nil {
		if c.executor, err = c.connect(ctx); err != nil {
			return nil, err
		}
	}
	cluster, err := c.executor.Observe(ctx)
	if err != nil {
		c.executor.Close()
		c.executor = nil // the engine may have joined or left a Swarm
		return nil, err
	}
	options := c.config.Policy.Options
	statuses, err := placement.Survey(cluster.Snapshot, options)
	return &dashboard.Cluster{
		Cluster: cluster, Statuses: statuses, Trends: c.history.trends.all(), Day: c.history.day, Options: options, Mode: string(c.config.Rebalance),
	}, err
}
