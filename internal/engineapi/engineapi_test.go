package engineapi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

const (
	oddNetwork = `{"Name": "six", "IPAM": {"Config": [{"Subnet": "fd00::/64", "Gateway": "fd00::1/64", "IPRange": "fd00::"}]}}`
	oddSpec    = `{"ContainerSpec": {"Image": "app", "DNSConfig": {"Nameservers": ["dns.internal"]}}}`
	oddService = `{"ID": "web", "Spec": {"TaskTemplate": ` + oddSpec + `}, "Endpoint": {"VirtualIPs": [{"Addr": "10.0.0.2"}]}}`
)

var oddAnswers = map[string]string{
	"/info":            `{"Name": "n1", "DefaultAddressPools": [{"Base": "172.80.0.0", "Size": 24}]}`,
	"/networks":        "[" + oddNetwork + "]",
	"/networks/six":    oddNetwork,
	"/services":        "[" + oddService + "]",
	"/services/web":    oddService,
	"/tasks":           `[{"ID": "t1", "Spec": ` + oddSpec + `, "NetworksAttachments": [{"Addresses": ["fd00::2"]}]}]`,
	"/containers/json": `[{"Id": "c1", "NetworkSettings": {"Networks": {"six": {"MacAddress": "none", "IPv6Gateway": "fd00::1/64"}}}}]`,
	"/containers/c1/json": `{"Id": "c1", "Config": {"ExposedPorts": {"8000-8010/tcp": {}, "x/udp": {}}},
		"HostConfig": {"Dns": ["1.1.1.1:53"], "PortBindings": {"80/tcp": [{"HostIp": "localhost"}]}}}`,
}

// oddEngine returns a client, and the requests that it has made.
func oddEngine(t *testing.T) (*Client, chan *http.Request) {
	requests := make(chan *http.Request, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r
		if answer, isKnown := oddAnswers[strings.TrimPrefix(r.URL.Path, "/v1.45")]; isKnown {
			fmt.Fprint(w, answer)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	docker, err := client.New(client.WithHost("tcp://"+server.Listener.Addr().String()), client.WithAPIVersion("1.45"))
	if err != nil {
		t.Fatal(err)
	}
	return New(docker, nil), requests
}

func TestOneOddValueFailsNoCall(t *testing.T) {
	ctx, filters := t.Context(), client.Filters{}.Add("label", "a=b")
	for want, call := range map[string]func(client.APIClient) (string, error){
		"Name:n1": func(c client.APIClient) (string, error) { return shown(c.Info(ctx, client.InfoOptions{})) },
		"Gateway:fd00::1 AuxAddress": func(c client.APIClient) (string, error) {
			return shown(c.NetworkList(ctx, client.NetworkListOptions{Filters: filters}))
		},
		"Subnet:fd00::/64": func(c client.APIClient) (string, error) {
			return shown(c.NetworkInspect(ctx, "six", client.NetworkInspectOptions{Scope: "swarm"}))
		},
		"ID:web": func(c client.APIClient) (string, error) {
			return shown(c.ServiceList(ctx, client.ServiceListOptions{Filters: filters}))
		},
		oddService: func(c client.APIClient) (string, error) {
			found, err := c.ServiceInspect(ctx, "web", client.ServiceInspectOptions{})
			return string(found.Raw), err
		},
		"ID:t1": func(c client.APIClient) (string, error) {
			return shown(c.TaskList(ctx, client.TaskListOptions{Filters: filters}))
		},
		"Items:[{ID:c1": func(c client.APIClient) (string, error) {
			return shown(c.ContainerList(ctx, client.ContainerListOptions{Filters: filters}))
		},
		"Container:{ID:c1": func(c client.APIClient) (string, error) {
			return shown(c.ContainerInspect(ctx, "c1", client.ContainerInspectOptions{}))
		},
	} {
		c, requests := oddEngine(t)
		if _, err := call(c.APIClient); err == nil {
			t.Errorf("%s: Docker's client can parse this now, so the call needs no wrapper", want)
		}
		typed := (<-requests).URL.Query()
		if got, err := call(c); err != nil || !strings.Contains(got, want) {
			t.Fatalf("got %s and %v, want %s", got, err, want)
		}
		<-requests
		again := (<-requests).URL.Query()
		for _, name := range []string{"filters", "scope"} {
			if again.Get(name) != typed.Get(name) {
				t.Errorf("%s: asked again with %v, and first with %v", want, again, typed)
			}
		}
	}
}

func shown[T any](result T, err error) (string, error) { return fmt.Sprintf("%+v", result), err }

func TestARefusalIsNotAskedAgain(t *testing.T) {
	c, requests := oddEngine(t)
	if _, err := c.NetworkInspect(t.Context(), "absent", client.NetworkInspectOptions{}); !errdefs.IsNotFound(err) || len(requests) != 1 {
		t.Errorf("got %v after %d requests", err, len(requests))
	}
}

func TestTheRemedyFitsTheCause(t *testing.T) {
	old := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.30") }))
	defer old.Close()
	failing := func(cause error) client.Opt {
		return client.WithDialContext(func(context.Context, string, string) (net.Conn, error) { return nil, cause })
	}
	for want, options := range map[string][]client.Opt{
		"join the docker group": {client.WithHost("unix:///closed"), failing(&net.OpError{Op: "dial", Net: "unix", Err: fs.ErrPermission})},
		"start it":              {client.WithHost("unix://" + filepath.Join(t.TempDir(), "absent"))},
		"upgrade it":            {client.WithHost("tcp://" + old.Listener.Addr().String())},
		"`docker version`":      {client.WithHost("tcp://127.0.0.1:1"), failing(errors.New("tls: bad certificate"))},
	} {
		docker, err := client.New(options...)
		if err != nil {
			t.Fatal(err)
		}
		_, err = docker.Ping(t.Context(), client.PingOptions{NegotiateAPIVersion: true})
		if got := Remedy(docker.DaemonHost(), err); !strings.Contains(got, want) {
			t.Errorf("for %q the remedy is %q, want %q", err, got, want)
		}
	}
}

func TestAStoppedEngineIsNotDialled(t *testing.T) {
	for states, isRefused := range map[[2]string]bool{
		{"active", "inactive"}: true, {"active", "deactivating"}: true, {"active", "failed"}: true,
		{"active", "active"}: false, {"active", "activating"}: false, {"inactive", "inactive"}: false, {"", ""}: false,
	} {
		dialer := &passiveDialer{states: func(context.Context) (string, string) {
			return states[0], states[1]
		}}
		if _, err := dialer.dial(filepath.Join(t.TempDir(), "absent"))(t.Context(), "", ""); errors.Is(err, errStopped) != isRefused {
			t.Errorf("with the units %v: %v", states, err)
		}
	}
}
