package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/swarmplace/swarmplace/agent"
	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/testkit/lab"
	"github.com/swarmplace/swarmplace/internal/testkit/simswarm"
	"github.com/swarmplace/swarmplace/metrics"
)

const markup = `<img src=x onerror="document.title='run'"><b>bold</b>`

func (b browser) seeOnlyText(selector string) {
	b.t.Helper()
	b.see(fmt.Sprintf(`text(%q).includes(%q) && !all("img").length && document.title == "swarmplace"`, selector, markup))
}

func TestTheDashboard(t *testing.T) {
	need(t, "chromium")
	c := freshCluster(t)
	c.shape(map[string]int64{"big": 4096, "small-1": 2048, "small-2": 2048})
	c.deploy("shop", `
version: "3.8"
services:
  web: {image: V1, command: [--memory, 100M], deploy: {replicas: 4}}
  search: {image: V1, command: [--memory, 500M], deploy: {labels: {swarmplace.prefer: node.hostname == small-1}, update_config: {order: start-first}}}
  db: {image: V1, command: [--memory, 700M], volumes: ["data:/data"], deploy: {placement: {constraints: [node.hostname == big]}}}
volumes: {data: {}}
`)
	b := openBrowser(t, "http://"+c.tunnel(t, "127.0.0.1:7948"))
	b.see(`text("#summary").includes("4 nodes · 6 tasks · 0 over")`)

	c.hold("small-1", 1200)
	b.see(`text(".node.over h3") == "small-1" && text("#proposed").includes("small-1 →")`)
	b.do(chromedp.EmulateViewport(1280, 490))
	b.photograph("dashboard")
	c.run(0, "swarmplace rebalance --apply --settle 0s --max-moves 1")
	b.see(`text("#past").includes("moved")`)

	c.run(0, "docker service scale -d shop_web=5")
	b.see(`all("#events li").map((item) => item.innerText.split(" by ")[0]).join() == "change,move,deploy"`)
	b.see(`text("#events").includes("shop_web scaled from 4 to 5") && text("#events").includes("deploy by root@manager")`)
	b.see(`all("#days li").length == 3 && text("#days li:last-child").includes("5 replicas") && all("#days li:last-child path").every((path) => path.getAttribute("d"))`)
	b.do(chromedp.ScrollIntoView("#days"))
	b.photograph("timeline")

	b.do(chromedp.Click(`//button[.="shop_db"]`))
	b.see(`text("#facts").includes("held to big") && text("#verdicts").includes("node.hostname")`)
	b.photograph("why")
	b.do(chromedp.Click("#close"))

	c.write("label", markup)
	c.run(0, `docker node update --label-add "note=$(cat label)" big`)
	b.seeOnlyText(".about")

	must(t, c.Manager.StopAgent(t.Context()))
	b.see(`text("#fault").includes("out of date")`)
	must(t, c.Manager.StartAgent(t.Context()))
	b.see(`all("#fault")[0].hidden`)
}

func freePort(tb testing.TB) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(tb, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// Real agents and a real coordinator run over scripted engines, since Swarm would refuse such a name.
func TestTheDashboardWithTwoHundredNodesAndMarkup(t *testing.T) {
	need(t, "chromium")
	const nodes = 200
	engines, folder, port := simswarm.Start(t, nodes), t.TempDir(), freePort(t)
	must(t, keys.Init(folder))
	for i := range 100 {
		engines.Run(fmt.Sprint("shop_service-", i), 10, nil)
	}
	engines.Run(markup, 1, map[string]string{"swarmplace.with": "~" + markup, "note": markup})
	web := net.JoinHostPort("127.0.0.1", strconv.Itoa(freePort(t)))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	ready, quiet := make(chan struct{}), slog.New(slog.DiscardHandler)
	startAgent := func(i int) *agent.Agent {
		host, err := agent.New(agent.Config{
			Engine: engines.Engine(i), KeyPath: filepath.Join(folder, keys.AgentFile), StateDir: t.TempDir(), BindAddr: simswarm.Address(i), Port: port,
			Capacity: metrics.Usage{NanoCPUs: int64(2+i%7) * 1e9}, Logger: quiet,
		})
		must(t, err)
		running.Go(func() {
			if err := host.Run(t.Context()); err != nil {
				t.Error(err)
			}
		})
		return host
	}
	manager := startAgent(0)
	running.Go(func() {
		err := coordinator.Serve(t.Context(), coordinator.ServeConfig{
			Agent: manager, Docker: engines.Engine(0), Socket: filepath.Join(folder, "s"), StateDir: folder,
			Web: coordinator.WebConfig{Address: web}, Ready: func() { close(ready) }, Logger: quiet,
		})
		if err != nil {
			t.Error(err)
		}
	})
	<-ready
	b := openBrowser(t, "http://"+web)

	// The agents share one machine. If all join at once their probes time out, and
	// the gossip of suspicions then keeps the processors too busy for it to end.
	const atOnce = 20
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	for started := 2; started <= nodes; started++ {
		startAgent(started - 1)
		if started%atOnce == 0 {
			must(t, lab.Wait(t.Context(), "the agents to report", func(context.Context) error { return equal(len(manager.Link().Load().Nodes), started) }))
		}
	}
	b.see(`all(".node").length == 200 && !all(".state.stale").length`)
	b.photograph("two-hundred")

	b.do(chromedp.SendKeys("#filter", "onerror"))
	b.see(`all(".node").length == 1`)
	b.seeOnlyText(".tasks")
	b.seeOnlyText("#days")
	b.do(chromedp.Click(".tasks button"))
	b.seeOnlyText("#why-title")
	b.see(`all("#verdicts tr").length == 200`)

	b.do(chromedp.EmulateViewport(360, 740))
	b.prefer("dark")
	b.photograph("phone-why")
	b.do(chromedp.Click("#close"))
	b.see(`document.documentElement.scrollWidth <= 360 && getComputedStyle(document.body).backgroundColor.match(/\d+/g).every((level) => level < 60)`)
	b.photograph("phone")
}
