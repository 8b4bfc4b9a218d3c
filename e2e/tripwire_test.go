package e2e

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// tripwire runs a command on this machine, and stands between it and the manager's engine.
type tripwire struct {
	// afterWrite sees each write that the engine has made, before the command learns of it.
	afterWrite func(number int, path string)

	command *exec.Cmd
	isCut   atomic.Bool
	mu      sync.Mutex
	writes  int
}

// cut fails every later request, also those of the command's guard.
func (w *tripwire) cut() { w.isCut.Store(true) }

func (w *tripwire) pass(response *http.Response) error {
	if request := response.Request; request.Method == http.MethodPost || request.Method == http.MethodDelete {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.writes++; w.afterWrite != nil {
			w.afterWrite(w.writes, request.URL.Path)
		}
	}
	return nil
}

func listenOnSocket(t *testing.T, folder, name string) net.Listener {
	listener, err := net.Listen("unix", filepath.Join(folder, name))
	must(t, err)
	return listener
}

// run gives stack to the command as its standard input.
func (w *tripwire) run(t *testing.T, c cluster, arguments, stack string) lab.Result {
	t.Helper()
	folder, err := os.MkdirTemp("", "wire") //nolint:usetesting // A test's own folder can be too long for a socket.
	must(t, err)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "engine" },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			if w.isCut.Load() {
				return nil, net.ErrClosed
			}
			return c.Manager.Engine.Dialer()(ctx)
		}},
		ModifyResponse: w.pass,
		ErrorHandler:   func(answer http.ResponseWriter, _ *http.Request, _ error) { answer.WriteHeader(http.StatusBadGateway) },
	}
	server, engine := &http.Server{Handler: proxy}, listenOnSocket(t, folder, "docker")
	go func() { _ = server.Serve(engine) }()
	serve(t, listenOnSocket(t, folder, "agent"), func(conn net.Conn) {
		c.Manager.Pipe(t.Context(), conn, "docker -H unix:///run/swarmplace/agent.sock system dial-stdio")
	})
	t.Cleanup(func() {
		_ = server.Close()
		_ = os.RemoveAll(folder)
	})

	var stdout, stderr strings.Builder
	if !strings.Contains(arguments, "--timeout") {
		arguments += " --timeout 2m"
	}
	w.command = exec.CommandContext(t.Context(), c.Binary(), strings.Fields(arguments+" --settle 0s")...)
	// The time-out also ends a guard that has been cut off.
	w.command.Env = []string{"HOME=" + folder, "DOCKER_HOST=unix://" + folder + "/docker", "SWARMPLACE_SOCKET=" + folder + "/agent", "SWARMPLACE_CONFIG=/dev/null", "SWARMPLACE_TIMEOUT=30s"}
	w.command.Stdin, w.command.Stdout, w.command.Stderr = strings.NewReader(withImages(stack)), &stdout, &stderr
	w.mu.Lock()
	err = w.command.Start()
	w.mu.Unlock()
	must(t, err)
	_ = w.command.Wait() // the exit code tells
	w.mu.Lock()          // until afterWrite has returned
	defer w.mu.Unlock()
	return lab.Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: w.command.ProcessState.ExitCode()}
}

// onceUpdating returns a tripwire that acts when the first service has been written to.
func onceUpdating(act func()) *tripwire {
	once := sync.OnceFunc(act)
	return &tripwire{afterWrite: func(_ int, path string) {
		if strings.Contains(path, "/services/") {
			once()
		}
	}}
}
