package placement

import (
	"cmp"
	"fmt"
)

// Daily is a service's usual day, by hour in UTC. Use is per replica, and has no disk.
type Daily struct {
	Use      [24]Resources
	Replicas [24]float64
}

func (d *Daily) validate() (err error) {
	for hour := 0; d != nil && hour < len(d.Use); hour++ {
		if replicas := d.Replicas[hour]; !(replicas >= 0 && replicas <= maxReplicas) {
			return fmt.Errorf("%v replicas at hour %d is outside the limit of 0 to %d", replicas, hour, maxReplicas)
		}
		err = cmp.Or(err, d.Use[hour].validate("hourly use"))
	}
	return err
}
