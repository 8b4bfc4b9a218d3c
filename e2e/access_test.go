package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

func TestAPrivateRegistry(t *testing.T) {
	long(t)
	c := freshCluster(t)
	logIn := func(password string) {
		c.run(0, "workload get http://registry:5001/password/"+password)
		c.write("login/config.json", fmt.Sprintf(`{"auths": {"registry:5001": {"auth": %q}}}`, base64.StdEncoding.EncodeToString([]byte("lab:"+password))))
	}
	forget := func(node string) {
		c.on(node, "docker images --digests --format '{{.Repository}}@{{.Digest}}' registry:5001/workload | while read i; do docker rmi $i; done")
	}
	const deploy = "DOCKER_CONFIG=/work/login swarmplace deploy s.yml --with-registry-auth --settle 0s"
	stack := func(version string) string {
		return oneService("registry:5001/workload:"+version, 1, quickly, "restart_policy: {delay: 100ms}",
			"placement: {constraints: [node.role == worker, node.hostname != big]}", "labels: {swarmplace.prefer: node.hostname == small-1}")
	}
	forget("small-1")
	forget("small-2")
	logIn("first")
	c.write("s.yml", stack("v1"))
	c.run(0, deploy)
	c.write("s.yml", stack("v2"))
	c.run(0, deploy, "is ready on 1 of 1 nodes")
	c.wantNoWrites(func() { c.run(0, deploy) })
	// As under Docker, the login that Swarm has serves a deploy that brings none.
	c.write("s.yml", stack("v1"))
	c.run(0, "swarmplace deploy s.yml --settle 0s", "could not look up")
	c.write("s.yml", stack("v2"))
	c.run(0, deploy)

	// The old password is void, so the other node can pull only if the service has the new one.
	logIn("second")
	tasks := c.taskIDs()
	if output := c.run(0, deploy, "changes registry login, and restarts nothing"); strings.Contains(output.String(), "second") {
		t.Errorf("the password shows in %v", output)
	}
	c.wantNoWrites(func() { c.run(0, deploy+" --settle 2s") })
	if c.survivors(tasks) != 1 {
		t.Error("a new login restarted the service")
	}
	c.run(0, "docker node update --availability drain small-1")
	c.waitOn("s_app", counts{"small-2": 1})
}

// deployFromHere creates and then updates a service with the command on this machine, in the given environment.
func (c cluster) deployFromHere(environment ...string) {
	c.tb.Helper()
	for _, image := range []string{lab.WorkloadV1, lab.WorkloadV2} {
		command := exec.CommandContext(c.tb.Context(), c.Binary(), "deploy", "-c", "-", "s", "--settle", "0s", "--require-live")
		command.Stdin = strings.NewReader(oneService(image, 1, quickly))
		command.Env = append([]string{"HOME=" + c.tb.TempDir(), "PATH=" + os.Getenv("PATH")}, environment...)
		if output, err := command.CombinedOutput(); err != nil {
			c.tb.Fatalf("%v:\n%s", err, output)
		}
		if now, _ := c.imageOf("s_app"); now != image {
			c.tb.Errorf("the image is %s, want %s", now, image)
		}
	}
	c.run(0, "swarmplace rm s")
}

// tunnel returns a loopback address that leads to one inside the manager.
func (c cluster) tunnel(t *testing.T, address string) string {
	return serveOnLoopback(t, func(conn net.Conn) {
		c.Manager.Pipe(t.Context(), conn, "docker -H tcp://"+address+" system dial-stdio")
	})
}

// serveOnLoopback returns the address at which handle takes connections until the test ends.
func serveOnLoopback(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	serve(t, listener, handle)
	return listener.Addr().String()
}

func serve(t *testing.T, listener net.Listener, handle func(net.Conn)) {
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go handle(conn)
		}
	}()
}

func TestARemoteManager(t *testing.T) {
	long(t)
	c := freshCluster(t)
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)

	t.Run("TLS", func(t *testing.T) {
		c := c.in(t)
		// One certificate is the authority, the server and the client.
		template := &x509.Certificate{
			SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
			IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		}
		certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		must(t, err)
		key, err := x509.MarshalPKCS8PrivateKey(private)
		must(t, err)
		folder, certificatePEM := t.TempDir(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
		for name, content := range map[string][]byte{"ca.pem": certificatePEM, "cert.pem": certificatePEM, "key.pem": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})} {
			must(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
		}
		config := &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
			ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(),
		}
		config.ClientCAs.AppendCertsFromPEM(certificatePEM)
		address := serveOnLoopback(t, func(conn net.Conn) { c.Manager.Pipe(t.Context(), tls.Server(conn, config), "docker system dial-stdio") })
		environment := []string{
			"DOCKER_HOST=tcp://" + address, "DOCKER_TLS_VERIFY=1", "DOCKER_CERT_PATH=" + folder,
			"SWARMPLACE_AGENT=" + c.tunnel(t, "127.0.0.1:7947"), "SWARMPLACE_DIR=" + folder,
		}
		stranger := exec.CommandContext(t.Context(), "sh", "-c", `"$0" init && "$0" nodes --require-live`, c.Binary())
		stranger.Env = environment
		if output, err := stranger.CombinedOutput(); err == nil || !strings.Contains(string(output), "this is not the cluster's operator.key") {
			t.Errorf("with another cluster's key: %v\n%s", err, output)
		}
		must(t, os.WriteFile(filepath.Join(folder, "operator.key"), []byte(c.run(0, "cat /etc/swarmplace/operator.key").Stdout), 0o600))
		c.deployFromHere(environment...)
	})

	t.Run("ssh", func(t *testing.T) {
		c := c.in(t)
		client := need(t, "ssh")
		signer, err := ssh.NewSignerFromKey(private)
		must(t, err)
		config := &ssh.ServerConfig{NoClientAuth: true}
		config.AddHostKey(signer)
		address := serveOnLoopback(t, func(conn net.Conn) { c.serveSSH(conn, config) })
		folder := t.TempDir()
		wrapper := "#!/bin/sh\nexec " + client + " -F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \"$@\"\n"
		must(t, os.WriteFile(filepath.Join(folder, "ssh"), []byte(wrapper), 0o700))
		c.deployFromHere("DOCKER_HOST=ssh://operator@"+address, "PATH="+folder)
	})
}

// serveSSH stands in for the manager's sshd.
func (c cluster) serveSSH(conn net.Conn, config *ssh.ServerConfig) {
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for offered := range channels {
		channel, requests, err := offered.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			var command struct{ Line string }
			wanted := request.Type == "exec" && ssh.Unmarshal(request.Payload, &command) == nil
			if _ = request.Reply(wanted, nil); wanted {
				go c.Manager.Pipe(c.tb.Context(), channel, command.Line)
			}
		}
	}
}
