package swarmrules_test

import (
	"fmt"
	"testing"
	"time"

	api "github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/internal/swarmrules/spread"
)

func favour(s *api.ServiceSpec) {
	s.TaskTemplate.Placement.Preferences = []api.PlacementPreference{{Spread: &api.SpreadOver{SpreadDescriptor: "node.labels.favoured"}}}
}

// seat creates the service, which favours a, with so many replicas on a, b and c.
func (c cluster) seat(counts [3]int) (total int) {
	c.create(replicas(0), favour)
	names := []string{"a", "b", "c"}
	for _, name := range names {
		c.setAvailability(name, api.NodeAvailabilityPause)
	}
	for i, name := range names {
		total += counts[i]
		c.setAvailability(name, api.NodeAvailabilityActive)
		c.update(replicas(total))
		rest()
		c.setAvailability(name, api.NodeAvailabilityPause)
	}
	for _, name := range names {
		c.setAvailability(name, api.NodeAvailabilityActive)
	}
	return total
}

func (c cluster) onFavoured() int { return c.tasks().Live().PerNode()[c.node("a").ID] }

func TestLead(t *testing.T) {
	for _, counts := range [][3]int{{0, 2, 1}, {1, 3, 0}, {2, 3, 0}} {
		onSwarm(t, fmt.Sprint(counts), func(c cluster) {
			total := c.seat(counts)
			lead := spread.Lead(counts[0], total)
			c.update(replicas(total + lead))
			rest()
			if gained := c.onFavoured() - counts[0]; lead == 0 || gained != lead {
				c.Errorf("the node got %d of a lead of %d", gained, lead)
			}
			// The lead is used up, so the sides take turns.
			c.update(replicas(total + lead + 2))
			rest()
			if gained := c.onFavoured() - counts[0] - lead; gained != 1 {
				c.Errorf("the node got %d of the next two", gained)
			}
		})
	}
}

func TestMost(t *testing.T) {
	for _, count := range []int{4, 5} {
		onSwarm(t, fmt.Sprint(count), func(c cluster) {
			c.create(replicas(count), favour)
			// The odd one may go either way.
			if got, most := c.onFavoured(), spread.Most(count); got < most || got > most+count%2 {
				c.Errorf("the node got %d, and the rule says %d", got, most)
			}
		})
	}
}

// A move from b to a starts one more task while b is closed.
func TestCanMove(t *testing.T) {
	for counts, want := range map[[3]int]bool{{1, 1, 1}: true, {2, 3, 0}: true, {3, 1, 1}: false, {3, 1, 0}: true} {
		onSwarm(t, fmt.Sprint(counts), func(c cluster) {
			total := c.seat(counts)
			c.setAvailability("b", api.NodeAvailabilityPause)
			if counts[2] == 0 {
				// With no replica to keep, c can be closed too.
				c.setAvailability("c", api.NodeAvailabilityPause)
			}
			c.update(replicas(total + 1))
			time.Sleep(2 * time.Second)
			c.agree(spread.CanMove(counts[1], counts[0], total), c.onFavoured() > counts[0], want)
		})
	}
}
