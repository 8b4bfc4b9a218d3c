package servicespec

import (
	"fmt"
	"testing"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/placement"
)

func TestWhatCountsAsLocalData(t *testing.T) {
	driven := func(driver string, options map[string]string) mount.Mount {
		return mount.Mount{Type: mount.TypeVolume, Source: "v", VolumeOptions: &mount.VolumeOptions{DriverConfig: &mount.Driver{Name: driver, Options: options}}}
	}
	for name, test := range map[string]struct {
		mount mount.Mount
		want  bool
	}{
		"named":            {mount.Mount{Type: mount.TypeVolume, Source: "v"}, true},
		"anonymous":        {mount.Mount{Type: mount.TypeVolume}, true},
		"o: bind":          {driven("local", map[string]string{"type": "none", "o": "bind", "device": "/srv"}), true},
		"an encrypted one": {driven("local", map[string]string{"type": "fuse.gocryptfs"}), true},
		"writable bind":    {mount.Mount{Type: mount.TypeBind, Source: "/srv/db"}, true},
		"a look-alike":     {mount.Mount{Type: mount.TypeBind, Source: "/development"}, true},
		"read-only bind":   {mount.Mount{Type: mount.TypeBind, Source: "/srv/site", ReadOnly: true}, false},
		"Docker's socket":  {mount.Mount{Type: mount.TypeBind, Source: "/var/run/docker.sock"}, false},
		"NFS":              {driven("", map[string]string{"type": "nfs"}), false},
		"CIFS":             {driven("local", map[string]string{"type": "cifs"}), false},
		"a plugin's":       {driven("rexray/ebs", nil), false},
		"a CSI volume":     {mount.Mount{Type: mount.TypeCluster, Source: "group:db"}, false},
		"a memory scratch": {mount.Mount{Type: mount.TypeTmpfs}, false},
	} {
		if modelWith(1, test.mount).HasLocalData() != test.want {
			t.Errorf("%s: has local data is %v", name, !test.want)
		}
		if mayHave := test.want || name == "a plugin's" || name == "a CSI volume"; modelWith(1, test.mount).KeepsData() != mayHave {
			t.Errorf("%s: keeps data is %v", name, !mayHave)
		}
	}
}

func modelWith(replicas uint64, m mount.Mount) *placement.Service {
	service, _ := Model(swarm.ServiceSpec{
		Annotations: swarm.Annotations{Name: "shop_db"}, Mode: swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: &replicas}},
		TaskTemplate: swarm.TaskSpec{ContainerSpec: &swarm.ContainerSpec{Mounts: []mount.Mount{m}}},
	}, nil)
	return &service
}

func TestAVolumeGoesByItsExpandedName(t *testing.T) {
	for _, test := range []struct {
		source   string
		replicas uint64
		// want has the volumes, those of the slots, whether there is other local data, and whether replicas collide.
		want string
	}{
		{"data", 2, "[data] [] false true"},
		{"{{.Service.Name}}-data", 2, "[shop_db-data] [] false true"},
		{"data-{{ .Task.Slot }}", 1, "[data-1] [] false false"},
		{"{{join .Service.Name .Task.Slot}}", 2, "[] [shop_db{{.Task.Slot}}] true false"},
		{"data-{{.Node.Hostname}}", 2, "[data-{{.Node.Hostname}}] [] false true"},
		{"data-{{.Service.ID}}", 2, "[] [] true true"},
		{"data-{{.Task.ID}}", 2, "[] [] true false"},
		{`data-{{if eq .Task.Slot "1"}}a{{end}}`, 1, "[] [] true false"},
	} {
		s := modelWith(test.replicas, mount.Mount{Type: mount.TypeVolume, Source: test.source})
		if got := fmt.Sprint(s.Volumes, s.SlotVolumes, s.LocalData, s.Collides); got != test.want {
			t.Errorf("%s: got %s, want %s", test.source, got, test.want)
		}
	}
}
