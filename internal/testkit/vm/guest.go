package vm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// A User has an account on every guest.
type User string

// Deployer is in the docker group, and Visitor in none.
const (
	Root     User = "root"
	Deployer User = "deployer"
	Visitor  User = "visitor"
)

// A Guest is a running virtual machine.
type Guest struct {
	Machine

	address, console string
	key              ssh.Signer
	qemu             *exec.Cmd
	// complaints is QEMU's, and can be read once off is closed.
	complaints strings.Builder
	off        chan struct{}

	mu     sync.Mutex
	logins map[User]*ssh.Client
}

// loginTimeout ends an attempt that QEMU accepted while nothing listened in the guest.
const loginTimeout = 20 * time.Second

func (g *Guest) login(ctx context.Context, user User) (*ssh.Client, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if client := g.logins[user]; client != nil {
		return client, nil
	}
	select {
	case <-g.off:
		return nil, fmt.Errorf("QEMU has ended: %s", g.complaints.String())
	default:
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", g.address)
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(loginTimeout, func() { _ = conn.Close() }).Stop()
	config := &ssh.ClientConfig{User: string(user), Auth: []ssh.AuthMethod{ssh.PublicKeys(g.key)}, HostKeyCallback: ssh.FixedHostKey(g.key.PublicKey())}
	connection, channels, requests, err := ssh.NewClientConn(conn, g.address, config)
	if err != nil {
		return nil, err
	}
	if g.logins == nil {
		g.logins = map[User]*ssh.Client{}
	}
	g.logins[user] = ssh.NewClient(connection, channels, requests)
	return g.logins[user], nil
}

func (g *Guest) hangUp() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, client := range g.logins {
		_ = client.Close() // the guest may have gone first
	}
	g.logins = nil
}

// Run runs a shell script in the user's home, and stops it at the first command that fails. A non-zero exit code is not an error.
func (g *Guest) Run(ctx context.Context, user User, script, stdin string) (lab.Result, error) {
	client, err := g.login(ctx, user)
	if err != nil {
		return lab.Result{}, fmt.Errorf("log in to %s: %w", g.Name, err)
	}
	// Closing only the session would wait for a guest that may be hung.
	defer context.AfterFunc(ctx, g.hangUp)()
	var stdout, stderr strings.Builder
	session, err := client.NewSession()
	if err == nil {
		defer session.Close()
		session.Stdin, session.Stdout, session.Stderr = strings.NewReader(stdin), &stdout, &stderr
		err = session.Run("set -e; PATH=$PATH:/mnt/bin\n" + script)
	}
	result := lab.Result{Stdout: stdout.String(), Stderr: stderr.String()}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		result.ExitCode = exit.ExitStatus()
	} else if err != nil {
		g.hangUp()
		return result, fmt.Errorf("run %q on %s: %w\n%v", script, g.Name, errors.Join(err, ctx.Err()), result)
	}
	return result, nil
}

// Reboot asks the guest to reboot, and returns once it has begun to.
func (g *Guest) Reboot(ctx context.Context) error {
	client, err := g.login(ctx, Root)
	if err != nil {
		return err
	}
	defer g.hangUp()
	session, err := client.NewSession()
	if err != nil {
		return err
	}
	// The connection may break before the answer comes.
	if exit, ok := errors.AsType[*ssh.ExitError](session.Run("systemctl reboot")); ok && exit.Signal() == "" {
		return exit
	}
	return nil
}
