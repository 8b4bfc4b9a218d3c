package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// shown is a command that the manual shows in a shell block.
type shown struct{ page, heading, line string }

var (
	trailingComment = regexp.MustCompile(`(^|\s)#.*`)
	// forContributors are run by CI itself, or take over a terminal.
	forContributors = regexp.MustCompile(`^(make|go test|docker exec -it) `)
)

func manual(tb testing.TB) (commands []shown) {
	tb.Helper()
	pages, err := filepath.Glob("../docs/*.md")
	must(tb, err)
	for _, page := range append(pages, "../README.md") {
		text, err := os.ReadFile(page)
		must(tb, err)
		heading, inBlock := "", false
		for line := range strings.SplitSeq(string(text), "\n") {
			switch command := trailingComment.ReplaceAllString(line, ""); {
			case strings.HasPrefix(line, "```"):
				inBlock = line == "```sh"
			case !inBlock && strings.HasPrefix(line, "#"):
				heading = strings.TrimLeft(line, "# ")
			case inBlock && command != "" && !forContributors.MatchString(command):
				commands = append(commands, shown{filepath.Base(page), heading, strings.TrimSpace(command)})
			}
		}
	}
	return commands
}

// The sections of install.md are steps of the tests that install.
const (
	installPackage = "From a package"
	installStart   = "First start"
	installService = "As a global service"
	uninstall      = "Uninstalling"
)

func installSteps(tb testing.TB, heading string) (lines []string) {
	tb.Helper()
	for _, command := range manual(tb) {
		if command.page != "install.md" {
			continue
		}
		if !slices.Contains([]string{installPackage, installStart, installService, uninstall}, command.heading) {
			tb.Errorf("no test runs %v", command)
		}
		if command.heading == heading {
			lines = append(lines, command.line)
		}
	}
	if len(lines) == 0 {
		tb.Fatalf("install.md shows nothing under %q", heading)
	}
	return lines
}

// manualStack is the stack.yml that the manual speaks of.
const manualStack = `
version: "3.8"
services:
  web: {image: V1, deploy: {replicas: 2, update_config: {monitor: 1s}}}
  db:
    image: V1
    volumes: [data:/data]
    deploy: {placement: {constraints: [node.hostname != small-1]}}
volumes: {data: {}}
`

// followManual runs the commands of every page that needs only a running cluster with the stack "shop".
func (c cluster) followManual() {
	c.tb.Helper()
	examples, err := filepath.Glob("../examples/*.*")
	must(c.tb, err)
	for _, path := range examples {
		text, err := os.ReadFile(path)
		must(c.tb, err)
		c.write("examples/"+filepath.Base(path), string(text))
	}
	c.write("production.yml", "version: \"3.8\"\nservices: {web: {deploy: {replicas: 3}}}")
	header := "day,vm"
	for step := range 288 {
		header += fmt.Sprint(",t", step)
	}
	c.write("cpu.csv", header+"\n1,a"+strings.Repeat(",10", 288)+"\n")
	c.on("small-2", "docker volume create shop_data")
	for _, command := range manual(c.tb) {
		if command.page != "install.md" && command.page != "engines.md" {
			// A reload takes a moment, in which the agent does not answer, and the others have yet to report to it.
			c.waitFor("curl -fs localhost:7948/healthz && swarmplace nodes --require-live")
			c.run(0, strings.Replace(command.line, "docker service create", "docker service create -q", 1))
		}
	}
}

func TestTheManualOnPlainEngines(t *testing.T) {
	long(t)
	c := freshEngines(t)
	c.stopAgents()
	c.write("stack.yml", manualStack)
	local := strings.NewReplacer("swarmplace ", "swarmplace --dir /work/keys --config /work/config.yml ", "10.0.0.1", c.Manager.Address, "nginx:1.27", lab.WorkloadV1)
	must(t, c.Each(func(n *lab.Node) error {
		_, err := n.Output(t.Context(), "sh", "-c", "rm -rf /var/lib/swarmplace; echo 'label: {storage: ssd}' >config.yml")
		return err
	}))
	for _, command := range manual(t) {
		switch line := local.Replace(command.line); {
		case command.page != "engines.md":
		case strings.Contains(line, "--coordinator"):
			c.startIn(c.Manager, line)
		case strings.Contains(line, "--join"):
			for _, n := range c.Nodes[1:] {
				must(t, n.WriteFile(t.Context(), "keys/agent.key", []byte(c.run(0, "cat keys/agent.key").Stdout)))
				c.startIn(n, line)
			}
			must(t, c.WaitAgents(t.Context()))
		default:
			c.run(0, line)
		}
	}
	c.wait("all four containers", func(context.Context) error { return equal(len(c.taskIDs()), 4) })
}

// startIn runs a command line in the background, until the lab is reset.
func (c cluster) startIn(n *lab.Node, line string) *lab.Process {
	c.tb.Helper()
	process, err := n.Start(c.tb.Context(), lab.Command{Args: []string{"sh", "-c", "exec " + line}})
	must(c.tb, err)
	return process
}
