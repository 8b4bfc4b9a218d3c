//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/internal/testkit/simswarm"
)

var (
	metricSeries = regexp.MustCompile(`(?m)^(swarmplace_\w+)(\S*) `)
	metricLabel  = regexp.MustCompile(`(\w+)="`)
)

// Below their top level, a live agent's documents depend on the machine. Packages wire and dashboard check the rest.
func TestCompatRoutes(t *testing.T) {
	socket, web := startAgent(t)
	var lines []string
	for place, client := range map[string]*http.Client{"socket": clientOf(t, "unix", socket), "listen": clientOf(t, "tcp", web)} {
		for _, series := range metricSeries.FindAllStringSubmatch(awaitMetrics(t, client), -1) {
			lines = append(lines, place+" GET /metrics: "+series[1])
			for _, label := range metricLabel.FindAllStringSubmatch(series[2], -1) {
				lines = append(lines, place+" GET /metrics: "+series[1]+" by "+label[1])
			}
		}
		routes := []string{"GET /", "GET /healthz", "GET /metrics", "GET /v1/overview", "GET /v1/explain?service=web", "GET /v1/explain?service=absent"}
		if place == "socket" {
			routes = append(routes, "GET /v1/load", "POST /v1/orders", "POST /v1/tally")
		}
		for _, route := range routes {
			got, err := ask(t.Context(), client, route)
			if err != nil {
				t.Fatal(err)
			}
			lines = append(lines, fmt.Sprintf("%s %s: %d %s", place, route, got.status, got.mediaType))
			if got.mediaType == "application/json" {
				for field := range compat.Unmarshal[map[string]json.RawMessage](t, got.body) {
					lines = append(lines, fmt.Sprintf("%s %s: .%s", place, route, field))
				}
			}
		}
	}
	compat.Check(t, "routes", lines)
}

// startAgent runs the command on a scripted Swarm of one node, and returns its socket and its listen address.
func startAgent(t *testing.T) (socket, web string) {
	swarm, dir := simswarm.Start(t, 1), t.TempDir()
	swarm.Run("web", 1, nil)
	if err := keys.Init(dir); err != nil {
		t.Fatal(err)
	}
	host := simswarm.Address(0)
	ports := freePorts(t, host, 2)
	socket, web = filepath.Join(dir, "s"), net.JoinHostPort(host, ports[0])
	agent := exec.CommandContext(t.Context(), "swarmplace", "agent", "--config", os.DevNull, "--host", swarm.Host,
		"--dir", dir, "--state-dir", dir, "--socket", socket, "--listen", web, "--bind", host, "--port", ports[1],
		"--interval", "100ms", "--capacity", "cpus=1,memory=1G")
	var log bytes.Buffer
	agent.Env, agent.Stderr = []string{"DOCKER_CONFIG=" + dir}, &log
	if err := agent.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = agent.Wait() // the test's end has killed it
		if t.Failed() {
			t.Log(&log)
		}
	})
	return socket, web
}

func freePorts(t *testing.T, host string, count int) (ports []string) {
	for range count {
		probe, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
		if err != nil {
			t.Fatal(err)
		}
		defer probe.Close()
		ports = append(ports, strconv.Itoa(probe.Addr().(*net.TCPAddr).Port))
	}
	return ports
}

func clientOf(t *testing.T, network, address string) *http.Client {
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}}}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// awaitMetrics returns them once the agent has seen the cluster with a fresh sample.
func awaitMetrics(t *testing.T, client *http.Client) string {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for {
		got, err := ask(ctx, client, "GET /metrics")
		// The first sample can arrive during a scrape, between these two.
		text := string(got.body)
		if strings.Contains(text, "swarmplace_agent_load_ratio") && strings.Contains(text, "swarmplace_node_load_ratio") {
			return text
		}
		select {
		case <-ctx.Done():
			t.Fatalf("/metrics lacks the load ratio of the agent or of the node: status %d, %v", got.status, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

type answer struct {
	status    int
	mediaType string
	body      []byte
}

func ask(ctx context.Context, client *http.Client, route string) (answer, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, nil)
	if err != nil {
		return answer{}, err
	}
	response, err := client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	mediaType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, mediaType, body}, err
}
