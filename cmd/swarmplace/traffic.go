package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/coordinator"
	"github.com/swarmplace/swarmplace/placement"
)

func (a *app) trafficCommand() *cobra.Command {
	var from source
	command := &cobra.Command{
		Use:   "traffic [STACK]",
		Short: "Show the traffic between services, and the share that stays on one node",
		Args:  cobra.MaximumNArgs(1),
	}
	from.register(command)
	return a.shows(command, &from, func(cluster coordinator.Cluster, as format, stacks []string) error {
		if err := cluster.CheckStacks(stacks); err != nil {
			return err
		}
		pairs, err := placement.SurveyTraffic(cluster.Snapshot)
		if err != nil {
			return err
		}
		pairs = slices.DeleteFunc(pairs, func(pair placement.TrafficStatus) bool {
			return len(stacks) > 0 && !cluster.IsIn(pair.A, stacks) && !cluster.IsIn(pair.B, stacks)
		})
		a.err.Warnings(trafficGaps(&cluster))
		if as == formatJSON {
			return a.out.TrafficJSON(pairs, cluster.TrafficNow)
		}
		a.out.Traffic(pairs, cluster.TrafficNow)
		return nil
	})
}

// trafficGaps says what the figures leave out.
func trafficGaps(cluster *coordinator.Cluster) (warnings []string) {
	nodes := map[string][]string{}
	for _, node := range slices.Sorted(maps.Keys(cluster.TrafficGaps)) {
		nodes[cluster.TrafficGaps[node]] = append(nodes[cluster.TrafficGaps[node]], node)
	}
	for _, reason := range slices.Sorted(maps.Keys(nodes)) {
		warnings = append(warnings, fmt.Sprintf("on %s, %s", strings.Join(nodes[reason], ", "), reason))
	}
	if cluster.Snapshot.Plain {
		warnings = append(warnings, "plain engines share no network, so traffic between hosts cannot be traced to a service; declare it with the label swarmplace.traffic")
	}
	return warnings
}
