package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const patchedStack = `
version: "3.8"
services:
  web:
    image: V1
    ` + healthChecked + `
    ports: [{target: 8080, published: 8080, mode: host}]
    deploy: {update_config: {order: start-first}}
  work:
    image: V1
    command: [--memory, 250M]
    deploy: {replicas: 8, update_config: {order: start-first}}
`

// anyNodeAnswers asks all nodes at once, as a load balancer in front of them does.
func (c cluster) anyNodeAnswers() bool {
	quick := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	answers := make(chan bool, len(c.Nodes))
	for _, node := range c.Nodes {
		go func() {
			response, err := quick.Get("http://" + node.Address + ":8080/healthz")
			answers <- err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		}()
	}
	return slices.ContainsFunc(c.Nodes, func(*lab.Node) bool { return <-answers })
}

// restartOnRequest returns a program that has the test restart $SWARMPLACE_NODE, and the nodes that it has restarted.
func (c cluster) restartOnRequest() (program string, restarted <-chan string) {
	folder, nodes := c.tb.TempDir(), make(chan string, 2*len(c.Nodes))
	pipes := map[string]*os.File{}
	for _, name := range []string{"ask", "done"} {
		path := filepath.Join(folder, name)
		must(c.tb, syscall.Mkfifo(path, 0o600))
		pipe, err := os.OpenFile(path, os.O_RDWR, 0)
		must(c.tb, err)
		c.tb.Cleanup(func() { _ = pipe.Close() })
		pipes[name] = pipe
	}
	go func() {
		for requests := bufio.NewScanner(pipes["ask"]); requests.Scan(); {
			node := c.Node(requests.Text())
			nodes <- node.Name
			fmt.Fprintln(pipes["done"], errors.Join(node.Stop(c.tb.Context()), node.Boot(c.tb.Context())))
		}
	}()
	program = filepath.Join(folder, "restart")
	script := fmt.Sprintf("#!/bin/sh\necho $SWARMPLACE_NODE >%s/ask; read -r said <%[1]s/done; [ \"$said\" = '<nil>' ]\n", folder)
	must(c.tb, os.WriteFile(program, []byte(script), 0o700))
	return program, nodes
}

func TestMaintenanceRestartsEveryEngineUnderAClient(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.deploy("s", patchedStack)
	program, restarted := c.restartOnRequest()
	var answered, unanswered atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for looks := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-looks {
			map[bool]*atomic.Int64{true: &answered, false: &unanswered}[c.anyNodeAnswers()].Add(1)
		}
	}()
	result := new(tripwire).run(t, c, "maintain --all --apply --steady 3s --timeout 15m --exec "+program, "")
	stop()
	if t.Log(result); result.ExitCode != 0 || len(restarted) != len(c.Nodes) {
		t.Fatalf("it restarted %d nodes", len(restarted))
	}
	must(t, equal(fmt.Sprint(<-restarted, ",", <-restarted, ",", <-restarted, ",", <-restarted), "big,small-1,small-2,manager"))
	if t.Logf("%d probes were answered", answered.Load()); unanswered.Load() > 0 || answered.Load() == 0 {
		t.Errorf("%d were not", unanswered.Load())
	}
	must(t, equal(len(c.running("s_work")), len(c.Nodes)))
	// The samples take a while to show the last moves, and to forget the manager's start.
	c.wait("a rebalance to have nothing to do", func(context.Context) error { return equal(fmt.Sprint(c.plan("rebalance").Moves), "[]") })
	t.Log(c.run(0, "swarmplace nodes").Stdout)
	must(t, c.atRest(t.Context()))
}
