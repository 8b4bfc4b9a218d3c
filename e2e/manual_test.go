package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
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

func pages(tb testing.TB) []string {
	top, err := filepath.Glob("../docs/*.md")
	must(tb, err)
	nested, err := filepath.Glob("../docs/*/*.md")
	must(tb, err)
	return slices.Concat(top, nested, []string{"../README.md"})
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	for _, page := range pages(t) {
		text, err := os.ReadFile(page)
		must(t, err)
		for _, match := range link.FindAllStringSubmatch(string(text), -1) {
			target, err := os.ReadFile(filepath.Join(filepath.Dir(page), cmp.Or(match[1], filepath.Base(page))))
			hasAnchor := slices.ContainsFunc(heading.FindAllStringSubmatch(string(target), -1), func(title []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == match[2]
			})
			if err != nil || match[2] != "" && !hasAnchor || match[1]+match[2] == "" {
				t.Errorf("%s has the dead link %s", page, match[0][1:])
			}
		}
	}
}

func manual(tb testing.TB) (commands []shown) {
	tb.Helper()
	for _, page := range pages(tb) {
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
    deploy: {placement: {constraints: [node.role == worker]}}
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
	local := strings.NewReplacer("docker service create", "docker service create -q", "go run ./cmd/swarmplace", "swarmplace",
		`--all --apply --exec 'ssh "$SWARMPLACE_NODE_ADDRESS" "sudo apt-get update && sudo DEBIAN_FRONTEND=noninteractive apt-get -y upgrade && sudo reboot"'`, "big --apply --steady 1s --exec true")
	const dbOn = "swarmplace activate small-1; swarmplace data move shop_db %s --apply --settle 0s --overwrite; swarmplace data prune --apply"
	// setUp gives a section of a page what it takes for granted.
	setUp := map[string]string{
		"deploy-from-ci.md Act on the result":           "sed s/workload:v1/workload:v2/ stack.yml >next.yml; swarmplace deploy next.yml shop --settle 0s",
		"retire-a-node.md Retire a database's node":     fmt.Sprintf(dbOn, "small-1"),
		"retire-a-node.md Choose the new node yourself": fmt.Sprintf(dbOn, "big"),
		"rebalancing.md Rebalancing":                    fmt.Sprintf(dbOn, "big"),
	}
	for _, command := range manual(c.tb) {
		if slices.Contains([]string{"install.md", "engines.md", "tutorial.md"}, command.page) {
			continue
		}
		// A reload takes a moment, in which the agent does not answer, and the others have yet to report to it.
		c.waitFor("curl -fs localhost:7948/healthz && swarmplace nodes --require-live")
		if command.line == "swarmplace data adopt shop_db small-2" {
			c.on("small-2", "docker volume create shop_data")
		}
		if section := command.page + " " + command.heading; setUp[section] != "" {
			c.run(0, setUp[section])
			delete(setUp, section)
		}
		c.run(0, local.Replace(command.line))
	}
	c.run(0, "rm -r /etc/systemd/system/swarmplace.service.d; systemctl daemon-reload; swarmplace activate small-1")
}

func TestTheTutorial(t *testing.T) {
	long(t)
	shared := t.TempDir()
	here(t, "..", fmt.Sprintf("make package DIST=%s PLATFORMS=linux/%s", shared, runtime.GOARCH))
	c := underSystemd(t, shared)
	text, err := os.ReadFile("../docs/tutorial.md")
	must(t, err)
	stack := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(text)[1]
	c.write("stack.yml", strings.ReplaceAll(string(stack), "nginx:1.27", lab.WorkloadV1))
	c.run(0, "cp /mnt/*.deb .; docker service create -q --name mine --constraint node.hostname==big "+lab.WorkloadV1)
	const running = "docker service ps -f desired-state=running --format '{{.Node}} {{.ID}} {{.CurrentState}}' "
	tasks := func(services string) string { return c.run(0, running+services+" | cut -d ' ' -f 1,2 | sort").Stdout }
	mine, all := tasks("mine"), ""
	for _, command := range manual(t) {
		if command.page != "tutorial.md" {
			continue
		}
		result := c.run(0, strings.ReplaceAll(command.line, "amd64", runtime.GOARCH))
		switch t.Logf("$ %s\n%s", command.line, result.Stdout); command.line {
		case "systemctl start swarmplace":
			c.startOtherAgents()
		case "docker node update --availability drain small-1":
			c.waitFor("[ $(" + running + "shop_web | grep -v small-1 | grep -c Running) = 4 ]")
		case "swarmplace rebalance shop --apply":
			c.run(0, running+"shop_web", "small-1")
			all = tasks("mine shop_web")
		}
	}
	if tasks("mine") != mine || tasks("mine shop_web") != all {
		t.Error("a task was restarted")
	}
	c.run(0, "! (docker config ls; docker node inspect -f '{{.Spec.Labels}}' $(docker node ls -q)) | grep swarmplace")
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
