// Package advice finds what an operator could do to make a cluster safer.
package advice

import (
	"context"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/forecast"
	"github.com/swarmplace/swarmplace/placement"
)

// Advice lists findings in name order.
type Advice struct {
	Reservations []Reservation
	// Unpinned have local data, and a failover may start them without it.
	Unpinned []Finding
	// Unlabelled have a volume that may or may not be the same on every node.
	Unlabelled []Finding
	// Crowded have several replicas, all on one node.
	Crowded []Finding
	Losses  []placement.Loss
	// Peaks are the nodes that will be over their ceiling within a day.
	Peaks []forecast.Peak
}

// Reservation is what a service should reserve, going by its use.
type Reservation struct {
	Service      string
	Now, Advised placement.Reservation
}

// Finding is a service and where it runs.
type Finding struct {
	Service string
	Nodes   []string
}

const (
	// Advice is rounded up to these, and use below them is not worth reserving.
	cpuStep    = 5e7
	memoryStep = 16 << 20
	// wasteFactor is how far above its use a reservation may be before it is worth lowering.
	wasteFactor = 3
)

// For advises on the services that isOfConcern picks. held says whether a failover keeps one at its home.
func For(ctx context.Context, now time.Time, snapshot placement.Snapshot, options placement.Options, held map[string]bool, isOfConcern func(service string) bool) (advice Advice, err error) {
	// Labels would hide what was measured.
	services := slices.Clone(snapshot.Services)
	byName := map[string]*placement.Service{}
	for i := range services {
		services[i].Demand, byName[services[i].Name] = nil, &services[i]
	}
	plan, err := placement.Place(ctx, snapshot, placement.Request{Services: services}, options)
	if err != nil {
		return advice, err
	}
	// A node that is down or drained today is one that a failover can use tomorrow.
	nodes := slices.Clone(snapshot.Nodes)
	for i := range nodes {
		nodes[i].Down, nodes[i].Availability = false, placement.Active
	}
	for _, planned := range plan.Services {
		service, finding := byName[planned.Name], Finding{Service: planned.Name}
		if !isOfConcern(service.Name) || service.Mode.IsJob() {
			continue
		}
		if reservation, worthSetting := reservationFor(service, planned.Demand); worthSetting {
			advice.Reservations = append(advice.Reservations, reservation)
		}
		for _, count := range planned.Nodes {
			finding.Nodes = append(finding.Nodes, count.Node)
		}
		hasOneNode := func() bool {
			eligible, _ := placement.Eligible(nodes, service) // the planner has accepted the service
			return len(eligible) < 2
		}
		switch {
		case service.Mode.IsGlobal() || held[service.Name] || !service.KeepsData() || hasOneNode():
		case service.HasLocalData():
			advice.Unpinned = append(advice.Unpinned, finding)
		case !service.AllLocal:
			advice.Unlabelled = append(advice.Unlabelled, finding)
		}
		if len(service.Running) > 1 && len(finding.Nodes) == 1 {
			advice.Crowded = append(advice.Crowded, finding)
		}
	}
	const hoursAhead = 23
	if advice.Peaks, err = forecast.Peaks(snapshot, options, now, hoursAhead); err != nil {
		return advice, err
	}
	advice.Losses, err = placement.Losses(ctx, snapshot, options)
	for i := range advice.Losses {
		advice.Losses[i].Stuck = slices.DeleteFunc(advice.Losses[i].Stuck, func(s placement.Stuck) bool { return !isOfConcern(s.Service) })
	}
	return advice, err
}

func reservationFor(service *placement.Service, demand placement.Demand) (r Reservation, worthSetting bool) {
	r = Reservation{Service: service.Name, Now: service.Reserved, Advised: service.Reserved}
	advise := func(resource placement.Resource, reserved *int64, step int64) {
		use, source := demand.Get(resource), demand.Source(resource)
		rounded := (use + step - 1) / step * step
		if limit := service.Limit.Get(resource); limit > 0 {
			rounded = min(rounded, limit) // Docker refuses a reservation above the limit
		}
		if isOff := use > *reserved && use >= step || *reserved > wasteFactor*rounded; isOff && rounded != *reserved &&
			(source == placement.FromHistory || source == placement.FromMeasurement) {
			*reserved, worthSetting = rounded, true
		}
	}
	advise(placement.CPU, &r.Advised.NanoCPUs, cpuStep)
	advise(placement.Memory, &r.Advised.MemoryBytes, memoryStep)
	return r, worthSetting
}
