package memswarm

import (
	"net/http"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/api/types/system"
)

// These are the versions of the engine whose converters are used.
const (
	engineVersion = "28.5.2"
	apiVersion    = "1.51"
)

// ping takes no time: a client may hold a mutex while it pings, and a wait for that would stop the bubble's clock.
func ping(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Api-Version", apiVersion)
	w.Header().Set("Ostype", "linux")
	w.Header().Set("Swarm", "active/manager")
}

// serveInfo needs no leader. It reads the clock last, so that callers see no offset from their own.
func (s *Swarm) serveInfo(w http.ResponseWriter, _ *http.Request) {
	time.Sleep(readTime)
	answer(w, http.StatusOK, system.Info{
		Name:          s.manager.Name,
		OSType:        "linux",
		Architecture:  "x86_64",
		MemoryLimit:   true,
		NCPU:          int(s.manager.CPUs),
		MemTotal:      s.manager.MemoryBytes,
		ServerVersion: engineVersion,
		SystemTime:    time.Now().Format(time.RFC3339Nano),
		Swarm: swarm.Info{
			NodeID:           nodeID(s.manager.Name),
			LocalNodeState:   swarm.LocalNodeStateActive,
			ControlAvailable: true,
			Managers:         1,
			Cluster:          &swarm.ClusterInfo{ID: clusterID},
		},
	})
}
