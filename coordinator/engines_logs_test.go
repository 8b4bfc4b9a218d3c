package coordinator_test

import (
	"context"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/logstream"
)

func (c *plainCluster) logs(service string, options coordinator.LogOptions) (lines []string) {
	c.t.Helper()
	c.must(c.connect().Logs(c.ctx(), service, options, func(line coordinator.LogLine) {
		lines = append(lines, line.Task+"@"+line.Node+" "+line.Text)
	}))
	return lines
}

func TestPlainLogs(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(`
services:
  web: {image: "app:1", environment: {PRINT: "one,two,three"}, deploy: {placement: {constraints: [node.hostname == b]}}}
  probe: {image: "app:1", environment: {PRINT: ready}, deploy: {mode: global}}
`)
		web, all := c.only("s_web"), []string{"s_web.1@b one", "s_web.1@b two", "s_web.1@b three"}
		c.want("all", c.logs("s_web", coordinator.LogOptions{Tail: -1}), all)
		c.want("the tail", c.logs("s_web", coordinator.LogOptions{Tail: 1}), all[2:])
		c.want("the later ones", c.logs("s_web", coordinator.LogOptions{Tail: -1, Since: web.started}), all[1:])
		c.wantText(c.logs("s_probe", coordinator.LogOptions{Tail: -1}), "s_probe@a ready", "s_probe@b ready")

		time.AfterFunc(time.Second, func() {
			c.on("b", func(h *plainHost) {
				c := h.containers[web.TaskID]
				c.lines = append(c.lines, logstream.Line{At: time.Now(), Text: "four"})
			})
		})
		var lines []string
		collect := func(line coordinator.LogLine) { lines = append(lines, line.Text) }
		ctx, cancel := context.WithTimeout(c.ctx(), 2*time.Second)
		defer cancel()
		c.wantText(c.connect().Logs(ctx, "s_web", coordinator.LogOptions{Follow: true}, collect), "deadline exceeded")
		c.want("what was followed", lines, []string{"four"})

		c.cutOff("b")
		lines = nil
		c.wantText(c.connect().Logs(c.ctx(), "s_probe", coordinator.LogOptions{Tail: -1}, collect), "the logs of 1 tasks could not be read")
		c.want("what the other host has", lines, []string{"ready"})
		c.want("the host was named", c.hasSaid("the logs on b are missing"), true)
		c.wantText(c.connect().Logs(c.ctx(), "s_none", coordinator.LogOptions{}, collect), "no service named s_none")
	})
}
