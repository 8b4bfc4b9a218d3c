package swarm

import (
	"context"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend/swarm/store"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
)

// settings are the operator's choices for the whole cluster.
type settings struct {
	Strategy placement.Strategy `json:"strategy,omitempty"`
}

// sample is a [placement.Sample] as it is stored.
type sample struct {
	Demand  metrics.Usage  `json:"demand"`
	Require map[string]int `json:"require,omitempty"`
}

var (
	settingsRecord    = store.Document[settings]{Name: "swarmplace-settings", Version: 1}
	samplesRecord     = store.Document[[]sample]{Name: "swarmplace-samples", Version: 1}
	decisionsRecord   = store.Document[[]autopilot.Decision]{Name: "swarmplace-decisions", Version: 1}
	copiesRecord      = store.Document[[]backend.Copy]{Name: "swarmplace-copies", Version: 1}
	maintenanceRecord = store.Document[backend.Maintenance]{Name: "swarmplace-maintenance", Version: 1}
)

// maxSamples is the size of the CS-GMM paper's training set. The oldest give way.
const maxSamples = 1000

// SetStrategy stores the cluster's default strategy.
func (l *Lock) SetStrategy(ctx context.Context, strategy placement.Strategy) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return settingsRecord.Update(ctx, l.backend.docker, func(s *settings) { s.Strategy = strategy })
}

// readRecords adds what is stored about the cluster. Planning can do without
// any of it, so a record that cannot be read is a warning.
func (s *State) readRecords(inventory *backend.Inventory) {
	chosen, err := settingsRecord.Read(s.configs)
	if err == nil {
		err = placement.Options{Strategy: chosen.Strategy}.Validate()
	}
	if err != nil {
		inventory.Warnings = append(inventory.Warnings, "the cluster's default strategy is ignored: "+err.Error())
	} else {
		inventory.Strategy = chosen.Strategy
	}
	if inventory.Homes = s.modelHomes(); s.homesError != nil {
		inventory.Warnings = append(inventory.Warnings, s.homesError.Error())
	}
	samples, err := samplesRecord.Read(s.configs)
	if err != nil {
		inventory.Warnings = append(inventory.Warnings, err.Error())
	}
	for _, stored := range samples {
		inventory.Samples = append(inventory.Samples, placement.Sample{Demand: placement.Resources(stored.Demand), Require: stored.Require})
	}
}

// recordSamples adds each service that the deployment sent to those that gmm and hybrid learn from.
func (d *Deployment) recordSamples(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := samplesRecord.Update(ctx, d.backend.docker, func(samples *[]sample) {
		for _, c := range d.changes {
			if c.isSent() {
				*samples = append(*samples, sample{Demand: metrics.Usage(c.planned.Demand.Resources), Require: c.model.Require})
			}
		}
		*samples = (*samples)[max(0, len(*samples)-maxSamples):]
	})
	if err != nil {
		d.backend.noticef("this deploy was not added to the samples: %v", err)
	}
}

// Record adds to the log of moves. It needs no lock, since a write that another has overtaken is made again.
func (b *Backend) Record(ctx context.Context, decisions ...autopilot.Decision) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	return decisionsRecord.Update(ctx, b.docker, func(log *[]autopilot.Decision) { *log = autopilot.Append(*log, decisions...) })
}

// RecordCopies implements [backend.Backend].
func (b *Backend) RecordCopies(ctx context.Context, changes ...backend.Copy) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	return copiesRecord.Update(ctx, b.docker, func(copies *[]backend.Copy) { *copies = backend.WithCopies(*copies, changes...) })
}

// RecordMaintenance implements [backend.Backend].
func (b *Backend) RecordMaintenance(ctx context.Context, now backend.Maintenance) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return maintenanceRecord.Update(ctx, b.docker, func(m *backend.Maintenance) { *m = now })
}
