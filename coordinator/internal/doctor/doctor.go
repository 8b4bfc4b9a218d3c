// Package doctor has every check of a host and of a cluster. Each fault comes with its remedy.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/engines"
	"github.com/swarmplace/swarmplace/internal/engineapi"
	"github.com/swarmplace/swarmplace/internal/keys"
)

// Host is the machine that doctor runs on.
type Host struct {
	Docker client.APIClient
	Agent  agentapi.Location
	// Port is the agents'.
	Port int
	// Cluster examines the cluster.
	Cluster func(context.Context) ([]Finding, error)
}

// engineTimeout turns an engine that hangs into a finding.
const engineTimeout = 25 * time.Second

// Examine checks the engine, this host's keys and agent if the engine is on it, and then the cluster.
func (h Host) Examine(ctx context.Context) []Finding {
	f, isWorker := h.examineEngine(ctx)
	engine := f[0]
	if host := h.Agent.DockerHost; h.Agent.Address == "" && runtime.GOOS == "linux" && (host == "" || strings.HasPrefix(host, "unix://")) {
		own, dir := h.examineAgent(ctx), filepath.Dir(h.Agent.OperatorKeyPath)
		// An agent that runs with no key here has its own, as the global service does.
		if _, err := os.Stat(filepath.Join(dir, keys.AgentFile)); own.Severity != OK || !errors.Is(err, fs.ErrNotExist) {
			f = append(f, examineKeyFiles(dir, isWorker)...)
		}
		f = append(f, own)
	}
	if engine.Severity == Fault {
		return f
	}
	more, err := h.Cluster(ctx)
	f = append(f, more...)
	if isWorker || errors.Is(err, engines.ErrNotCoordinator) {
		f.add("cluster", OK, "this host is a worker; doctor on a manager, or the coordinator, checks the cluster", "")
	} else if err != nil {
		f.add("cluster", Fault, err.Error(), "do as that says, and run doctor again")
	}
	return f
}

// examineEngine returns the engine's own finding first.
func (h Host) examineEngine(ctx context.Context) (f findings, isWorker bool) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	// Negotiation fails for an API older than the client speaks.
	ping, err := h.Docker.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
	var engine client.SystemInfoResult
	if err == nil {
		engine, err = h.Docker.Info(ctx, client.InfoOptions{})
	}
	if err != nil {
		return findings{{"engine", Fault, err.Error(), engineapi.Remedy(h.Docker.DaemonHost(), err)}}, false
	}
	f.add("engine", OK, fmt.Sprintf("Docker %s, API %s", engine.Info.ServerVersion, ping.APIVersion), "")
	version, _ := h.Docker.ServerVersion(ctx, client.ServerVersionOptions{}) // then it is taken for Docker
	isPodman := slices.ContainsFunc(version.Components, func(c system.ComponentVersion) bool { return strings.HasPrefix(c.Name, "Podman") })
	return append(f, examinePlatform(&engine.Info, isPodman)...), engine.Info.Swarm.NodeID != "" && !engine.Info.Swarm.ControlAvailable
}

func examineKeyFiles(dir string, isWorker bool) (f findings) {
	agentPath, operatorPath := filepath.Join(dir, keys.AgentFile), filepath.Join(dir, keys.OperatorFile)
	for _, path := range []string{agentPath, operatorPath} {
		if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
			f.add("keys", Fault, path+" is open to other users", "run `chmod 600 "+path+"`")
		}
	}
	shared, err := keys.LoadAgent(agentPath)
	operator, operatorErr := keys.LoadOperator(operatorPath)
	switch {
	case errors.Is(err, fs.ErrPermission):
		f.add("keys", Warning, "the keys' content was not checked", "run doctor as root")
	case errors.Is(err, fs.ErrNotExist):
		f.add("keys", Warning, "there is no "+agentPath, "copy it from another host, or run `swarmplace init` on the first")
	case err != nil:
		f.add("keys", Fault, err.Error(), "copy agent.key from another host")
	case errors.Is(operatorErr, fs.ErrNotExist) || errors.Is(operatorErr, fs.ErrPermission):
	case operatorErr != nil || !shared.Trusts(operator[0]):
		f.add("keys", Fault, operatorPath+" is damaged, or does not belong with agent.key", "copy both from the host where `swarmplace init` was run")
	case isWorker:
		f.add("keys", Warning, "a worker has operator.key", "remove "+operatorPath+", once a manager has a copy")
	}
	if shared.Rotation != "" {
		f.add("keys", Warning, "a rotation is under way", fmt.Sprintf("once every host has these keys, run `swarmplace rotate %s`", shared.NextStep()))
	}
	f.otherwise("keys", "the keys in "+dir+" are sound and private")
	return f
}

func (h Host) examineAgent(ctx context.Context) Finding {
	agent := agentapi.OnSocket(cmp.Or(h.Agent.Socket, agentapi.DefaultSocket))
	defer agent.Close()
	runs, err := agent.Health(ctx)
	switch {
	case err == nil:
		return Finding{"agent", OK, "this host's agent is measuring", ""}
	case runs:
		return Finding{"agent", Warning, "this host's agent: " + err.Error(), "see `journalctl -u swarmplace`"}
	}
	listener, busy := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(h.Port))
	if busy != nil {
		return Finding{"ports", Fault, fmt.Sprintf("%v, and its port is taken: %v", err, busy), "stop what listens there, or give every agent another `port`"}
	}
	defer listener.Close()
	return Finding{"agent", Warning, err.Error(), "run `systemctl start swarmplace`"}
}

// Finding is the result of one check.
type Finding struct {
	// Check is such as "keys" or "gates".
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy,omitempty"`
}

// Severity says how much a finding matters.
type Severity string

// The severities. Placement works less well with a warning, and is unsafe or impossible with a fault.
const (
	OK      Severity = "ok"
	Warning Severity = "warning"
	Fault   Severity = "fault"
)

const (
	probeTimeout   = 2 * time.Second
	parallelProbes = 64
	// maxNamed keeps a finding about a thousand nodes to one line.
	maxNamed = 8
)

// findings gathers the subjects of like findings into one.
type findings []Finding

func (f *findings) add(check string, severity Severity, message, remedy string) {
	*f = append(*f, Finding{check, severity, message, remedy})
}

// about adds a finding if there are subjects. Its message has one verb, for them.
func (f *findings) about(check string, severity Severity, subjects []string, message, remedy string) {
	if len(subjects) > maxNamed {
		subjects = append(subjects[:maxNamed:maxNamed], fmt.Sprintf("and %d more", len(subjects)-maxNamed))
	}
	if len(subjects) > 0 {
		f.add(check, severity, fmt.Sprintf(message, strings.Join(subjects, ", ")), remedy)
	}
}

func (f *findings) otherwise(check, message string) {
	if !slices.ContainsFunc(*f, func(finding Finding) bool { return finding.Check == check }) {
		f.add(check, OK, message, "")
	}
}
