package servicespec

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/placement"
)

func volumeMount(name, driver string, options map[string]string) mount.Mount {
	return mount.Mount{
		Type: mount.TypeVolume, Source: name,
		VolumeOptions: &mount.VolumeOptions{DriverConfig: &mount.Driver{Name: driver, Options: options}},
	}
}

func TestModel(t *testing.T) {
	spec := swarm.ServiceSpec{
		Annotations: swarm.Annotations{
			Name:   "shop_db",
			Labels: map[string]string{"swarmplace.demand.cpus": "2", "swarmplace.demand.memroy": "1G"},
		},
		Mode: swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: new(uint64(3))}},
		TaskTemplate: swarm.TaskSpec{
			ContainerSpec: &swarm.ContainerSpec{Image: "postgres:17", Mounts: []mount.Mount{
				{Type: mount.TypeVolume, Source: "plain"},
				{Type: mount.TypeVolume, Target: "/anonymous"},
				{Type: mount.TypeBind, Source: "/srv"},
				volumeMount("explicit", "local", nil),
				volumeMount("shared", "local", map[string]string{"type": "nfs"}),
				volumeMount("cloud", "ebs", nil),
			}},
			Resources: &swarm.ResourceRequirements{
				Limits: &swarm.Limit{NanoCPUs: 4e9, MemoryBytes: 2 << 30},
				Reservations: &swarm.Resources{NanoCPUs: 1e9, MemoryBytes: 1 << 30, GenericResources: []swarm.GenericResource{
					{DiscreteResourceSpec: &swarm.DiscreteGenericResource{Kind: "gpu", Value: 2}},
				}},
			},
			Placement: &swarm.Placement{
				Constraints: []string{"node.role == worker"},
				Preferences: []swarm.PlacementPreference{{Spread: &swarm.SpreadOver{SpreadDescriptor: "node.labels.zone"}}, {}},
				MaxReplicas: 1,
				Platforms:   []swarm.Platform{{OS: "linux", Architecture: "arm64"}},
			},
			Networks:  []swarm.NetworkAttachmentConfig{{Target: "lan"}, {Target: "unheard-of"}},
			LogDriver: &swarm.Driver{Name: "loki"},
		},
		EndpointSpec: &swarm.EndpointSpec{Ports: []swarm.PortConfig{
			{PublishedPort: 5432, PublishMode: "host"},
			{PublishedPort: 53, PublishMode: "HOST", Protocol: "UDP"},
			{TargetPort: 9000, PublishMode: "host"},
			{PublishedPort: 80},
		}},
	}
	want := placement.Service{
		Name: "shop_db", Replicas: 3, Image: "postgres:17",
		Reserved:    placement.Reservation{NanoCPUs: 1e9, MemoryBytes: 1 << 30, Generic: map[string]int64{"gpu": 2}},
		Limit:       placement.Resources{NanoCPUs: 4e9, MemoryBytes: 2 << 30},
		Demand:      placement.Sizes{placement.CPU: 2e9},
		Constraints: []string{"node.role == worker"},
		Spread:      []string{"node.labels.zone"},
		MaxPerNode:  1,
		Platforms:   []placement.Platform{{OS: "linux", Architecture: "arm64"}},
		HostPorts:   []placement.HostPort{{Port: 5432, Protocol: "tcp"}, {Port: 53, Protocol: "udp"}},
		Plugins: []placement.Plugin{
			{Kind: placement.LogPlugin, Name: "loki"},
			{Kind: placement.NetworkPlugin, Name: "macvlan"},
			{Kind: placement.NetworkPlugin, Name: "overlay"},
			{Kind: placement.VolumePlugin, Name: "ebs"},
		},
		Volumes: []string{"explicit", "plain"}, PluginVolumes: []string{"cloud"}, Collides: true, LocalData: true, Binds: []string{"/srv"},
	}
	got, err := Model(spec, map[string]string{"lan": "macvlan"})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if err == nil || !strings.Contains(err.Error(), "swarmplace.demand.memroy") {
		t.Errorf("got %v, want an error about the misspelled label", err)
	}
}

func TestModes(t *testing.T) {
	job := func(concurrent, total *uint64) swarm.ServiceMode {
		return swarm.ServiceMode{ReplicatedJob: &swarm.ReplicatedJob{MaxConcurrent: concurrent, TotalCompletions: total}}
	}
	for name, test := range map[string]struct {
		spec swarm.ServiceMode
		want placement.Service
	}{
		"unset":       {swarm.ServiceMode{}, placement.Service{Replicas: 1}},
		"scaled to 0": {swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: new(uint64(0))}}, placement.Service{}},
		"global":      {swarm.ServiceMode{Global: &swarm.GlobalService{}}, placement.Service{Mode: placement.Global}},
		"global job":  {swarm.ServiceMode{GlobalJob: &swarm.GlobalJob{}}, placement.Service{Mode: placement.GlobalJob}},
		"plain job":   {job(nil, nil), placement.Service{Mode: placement.ReplicatedJob, Replicas: 1}},
		"long job":    {job(new(uint64(2)), new(uint64(10))), placement.Service{Mode: placement.ReplicatedJob, Replicas: 2}},
		"short job":   {job(new(uint64(8)), new(uint64(3))), placement.Service{Mode: placement.ReplicatedJob, Replicas: 3}},
	} {
		got, err := Model(swarm.ServiceSpec{Mode: test.spec, TaskTemplate: swarm.TaskSpec{LogDriver: &swarm.Driver{Name: "none"}}}, nil)
		if diff := cmp.Diff(test.want, got); diff != "" || err != nil {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}
