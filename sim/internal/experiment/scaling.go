package experiment

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/internal/autoscale"
	"github.com/swarmplace/swarmplace/internal/history"
	"github.com/swarmplace/swarmplace/placement"
	"github.com/swarmplace/swarmplace/sim/internal/report"
	"github.com/swarmplace/swarmplace/sim/internal/trace"
)

// The autoscalers that are compared.
const (
	OwnScaler = "swarmplace"
	HPAModel  = "hpa-model"
)

var (
	replicaHours = report.Measure{Key: "replica_hours", Heading: "replica-hours", Decimals: 1, Meaning: "those of one service in a day, starting replicas included"}
	shortTime    = report.Measure{Key: "under_percent", Heading: "under %", Decimals: 2, Meaning: "the share of time in which the serving replicas used over 110% of their aim"}
	scalings     = report.Measure{Key: "scalings_per_day", Heading: "scalings/day", Decimals: 1, Meaning: "changes of one service's count"}
)

const (
	// Both look at this interval, and a new replica serves after startTime.
	lookEvery = 15 * time.Second
	startTime = 30 * time.Second
	// A job's mean demand is meanReplicas, each at its aim of one core.
	meanReplicas, maxReplicas = 5, 50
	generatedServices         = 50
)

// Scaling runs each job of a trace as the demand on one autoscaled service. tracePath is empty for a generated load.
func Scaling(tracePath string, shrinkAfter time.Duration) (e Experiment, err error) {
	var recorded []trace.Job
	if e.Seeds = 5; tracePath != "" {
		if recorded, err = trace.ReadUsage(tracePath); err != nil {
			return e, err
		}
		e.Seeds = 1 // nothing is drawn
	}
	e.title = "Scaling by load, replayed"
	e.notes = []string{
		fmt.Sprintf("Each job's CPU use is the demand on one service, scaled to a mean of %d replicas, and joined up between samples. A service may have 1 to %d.", meanReplicas, maxReplicas),
		fmt.Sprintf("Both scalers look every %s. A new replica serves after %s, and the serving ones share the demand evenly.", lookEvery, startTime),
		"hpa-model follows the documented algorithm of the Kubernetes Horizontal Pod Autoscaler, at its defaults. It is not that program.",
	}
	e.scenarios = []scenario{{
		name: "Mean of the services", measures: []report.Measure{replicaHours, shortTime, scalings},
		draw: func(_ context.Context, random *rand.Rand) (trial, error) {
			jobs := recorded
			if recorded == nil {
				jobs = trace.GenerateUsage(random, generatedServices)
			}
			return trial{run: func(ctx context.Context, c Contender) (outcome, error) {
				result := outcome{values: map[report.Measure]float64{}}
				for j := 0; j < len(jobs) && ctx.Err() == nil; j++ {
					scale := hpaScaler()
					if c.Name == OwnScaler {
						scale = ownScaler(shrinkAfter)
					}
					for measure, value := range serve(demandOf(jobs[j].CPU[:]), scale) {
						result.values[measure] += value / float64(len(jobs))
					}
				}
				return result, nil
			}}, nil
		},
	}}
	return e, nil
}

// demandOf returns the cores that are wanted at each look.
func demandOf(samples []float64) (demand []float64) {
	const looksPerSample = int(sampleSpan / lookEvery)
	mean := 0.0
	for _, use := range samples {
		mean += use / float64(len(samples))
	}
	for t, use := range samples {
		next := samples[min(t+1, len(samples)-1)]
		for look := range looksPerSample {
			between := use + (next-use)*float64(look)/float64(looksPerSample)
			demand = append(demand, meanReplicas*between/max(mean, math.SmallestNonzeroFloat64))
		}
	}
	return demand
}

// scaler returns the count for replicas of these ages, of which each that serves uses so many cores.
type scaler func(now time.Time, ages []time.Duration, cores float64) int

func serve(demand []float64, scale scaler) map[report.Measure]float64 {
	values, days := map[report.Measure]float64{}, float64(len(demand))*lookEvery.Hours()/24
	ages := slices.Repeat([]time.Duration{time.Hour}, min(maxReplicas, max(1, int(math.Ceil(demand[0])))))
	for look, wanted := range demand {
		cores := wanted / float64(countOlder(ages, startTime))
		if values[replicaHours] += float64(len(ages)) * lookEvery.Hours() / days; cores > 1.1 {
			values[shortTime] += 100 / float64(len(demand))
		}
		count := scale(time.Unix(0, 0).Add(time.Duration(look)*lookEvery), ages, cores)
		if count != len(ages) {
			values[scalings] += 1 / days
		}
		ages = append(ages[:min(count, len(ages))], make([]time.Duration, max(0, count-len(ages)))...)
		for i := range ages {
			ages[i] += lookEvery
		}
	}
	return values
}

func countOlder(ages []time.Duration, than time.Duration) (count int) {
	for _, age := range ages {
		if age >= than {
			count++
		}
	}
	return count
}

func ownScaler(shrinkAfter time.Duration) scaler {
	own := autoscale.Scaler{ShrinkAfter: shrinkAfter}
	services := []placement.Service{{Name: "job", MinReplicas: new(1), MaxReplicas: new(maxReplicas), ScaleBy: placement.Sizes{placement.CPU: core}}}
	return func(now time.Time, ages []time.Duration, cores float64) int {
		service := &services[0]
		service.Replicas, service.Running = len(ages), service.Running[:0]
		for _, age := range ages {
			used := placement.Resources{NanoCPUs: int64(cores * core), MemoryBytes: 1}
			service.Running = append(service.Running, placement.Replica{Used: used, Starting: age < history.WarmUp})
		}
		return own.Decide(now, placement.Snapshot{Services: services})[0].To
	}
}

// hpaScaler has a tolerance of 10%, shrinks to the highest count of the last five minutes, and at each look may double or add four.
func hpaScaler() scaler {
	const tolerance, window = 0.1, int(5 * time.Minute / lookEvery)
	var recent []int
	return func(_ time.Time, ages []time.Duration, cores float64) int {
		count, ready := len(ages), countOlder(ages, startTime)
		if recent == nil {
			recent = []int{count}
		}
		// For growth, the pods that are not ready count as idle.
		ratio, wanted := cores, int(math.Ceil(cores*float64(ready)))
		if cores > 1 {
			ratio = cores * float64(ready) / float64(count)
		}
		if math.Abs(ratio-1) <= tolerance || cores > 1 && ratio < 1 {
			wanted = count
		}
		wanted = max(1, min(wanted, maxReplicas))
		recent = append(recent[max(0, len(recent)-window+1):], wanted)
		if wanted > count {
			return min(wanted, max(2*count, count+4))
		}
		return min(count, slices.Max(recent))
	}
}
