package runner

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/internal/wire"
)

func TestSpareNetworksAreCounted(t *testing.T) {
	own := []system.NetworkAddressPool{{Base: netip.MustParsePrefix("10.8.0.0/22"), Size: 24}, {Base: netip.MustParsePrefix("fd00::/48"), Size: 64}}
	for _, test := range []struct {
		pools   []system.NetworkAddressPool
		subnets []string
		want    int
	}{
		{nil, nil, 31},
		{nil, []string{"172.17.0.0/16", "192.168.16.0/20", "10.0.0.0/24", "fd00::/64"}, 29},
		{nil, []string{"172.30.1.0/24", "172.30.2.0/24"}, 30},
		{nil, []string{"172.16.0.0/12"}, 16},
		{own, []string{"10.8.0.0/23"}, 2},
		{own[1:], nil, 31},
	} {
		var networks []network.Summary
		for _, subnet := range test.subnets {
			ipam := network.IPAM{Config: []network.IPAMConfig{{Subnet: netip.MustParsePrefix(subnet)}}}
			networks = append(networks, network.Summary{Network: network.Network{Driver: "bridge", IPAM: ipam}})
		}
		if got := spareNetworks(test.pools, networks); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

// stoppedContainer is an engine with one container, which has exited.
type stoppedContainer struct {
	Engine
	endedAt, engineStartedAt time.Time
	dialError                error
}

func (e stoppedContainer) ContainerList(context.Context, client.ContainerListOptions) (client.ContainerListResult, error) {
	return client.ContainerListResult{Items: []container.Summary{{ID: "c", Status: "Exited (0)", Labels: map[string]string{wire.TaskLabel: "t"}}}}, nil
}

func (e stoppedContainer) ContainerInspect(context.Context, string, client.ContainerInspectOptions) (client.ContainerInspectResult, error) {
	state := &container.State{Status: container.StateExited, FinishedAt: e.endedAt.Format(time.RFC3339Nano)}
	return client.ContainerInspectResult{Container: container.InspectResponse{State: state}}, nil
}

func (e stoppedContainer) NetworkList(context.Context, client.NetworkListOptions) (client.NetworkListResult, error) {
	return client.NetworkListResult{Items: []network.Summary{{Network: network.Network{Name: "bridge", Created: e.engineStartedAt}}}}, nil
}

func (e stoppedContainer) Dialer() func(context.Context) (net.Conn, error) {
	return func(context.Context) (net.Conn, error) {
		conn, _ := net.Pipe()
		return conn, e.dialError
	}
}

func TestAContainerThatTheEngineStoppedHasNotFinished(t *testing.T) {
	survey := func(engine stoppedContainer) (*wire.Survey, error) {
		return (&Runner{engine: engine, cluster: "ours"}).survey(t.Context(), nil)
	}
	now := time.Now()
	for startedAt, want := range map[time.Time]bool{now.Add(time.Second): true, now.Add(-time.Second): false, {}: false} {
		got, err := survey(stoppedContainer{endedAt: now, engineStartedAt: startedAt})
		if err != nil || got.Containers["t"].EndedBeforeEngine != want || len(got.Networks) > 0 {
			t.Errorf("with an engine that started at %s: got %+v and %v", startedAt, got, err)
		}
	}
	if got, err := survey(stoppedContainer{endedAt: now, dialError: errors.New("refused")}); err == nil {
		t.Errorf("an engine that is shutting down gives %+v", got)
	}
}
