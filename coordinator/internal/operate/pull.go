package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/swarmplace/swarmplace/coordinator/internal/observe"
	"github.com/swarmplace/swarmplace/internal/autopilot"
	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/placement"
)

// pull is an image that a node is about to need.
type pull struct {
	image, login string
	node         *placement.Node
}

func pullsFor(cluster *observe.Cluster, moves ...autopilot.Decision) (pulls []pull) {
	for _, move := range moves {
		// Either may have gone since a deploy planned the move, which the move itself will say.
		if service, node := cluster.Service(move.Service), cluster.Node(move.To); service != nil && node != nil {
			pulls = append(pulls, pull{image: service.Image, node: node})
		}
	}
	return pulls
}

// pullFirst fetches images onto their nodes, where agents run, so that no old task
// stops for an image that is slow to come or never does. It must precede every write.
func (e *Executor) pullFirst(ctx context.Context, pulls []pull) error {
	ready, err := e.pull(ctx, pulls, "nothing was changed")
	for _, notice := range ready {
		e.noticef("%s", notice)
	}
	return err
}

var lacksLogin = regexp.MustCompile(`(?i)unauthorized|denied|auth credentials|authentication required|authorization failed`)

// pull returns a line for each image that is ready. An error ends with consequence.
func (e *Executor) pull(ctx context.Context, pulls []pull, consequence string) (ready []string, _ error) {
	byImage, nodeNames := map[string]wire.Orders{}, map[string]string{}
	for _, p := range pulls {
		order := byImage[p.image]
		order.Image, order.Login = p.image, cmp.Or(order.Login, p.login)
		order.NodeIDs = append(order.NodeIDs, p.node.ID)
		byImage[p.image], nodeNames[p.node.ID] = order, p.node.Name
	}
	for _, image := range slices.Sorted(maps.Keys(byImage)) {
		order := byImage[image]
		order.NodeIDs = slices.Compact(slices.Sorted(slices.Values(order.NodeIDs)))
		answers, err := e.Agent.Send(ctx, order)
		if ctx.Err() != nil {
			return nil, fmt.Errorf("stopped while pulling %s, so %s: %w", image, consequence, context.Cause(ctx))
		}
		if err != nil {
			return nil, nil //nolint:nilerr // Without an agent, which the plan has said, each task pulls for itself.
		}
		name, _, _ := strings.Cut(image, "@")
		var errs []error
		pulled := 0
		for _, id := range order.NodeIDs {
			switch answer := answers[id]; {
			case order.Login == "" && lacksLogin.MatchString(answer.Error):
				// Swarm may hold a login for the service, which only its tasks can use.
			case answer.Error != "":
				errs = append(errs, fmt.Errorf("  on %s: %s", nodeNames[id], answer.Error))
			case answer.Unreachable == "":
				pulled++
			}
		}
		if len(errs) > 0 {
			return nil, fmt.Errorf("cannot pull %s, so %s; check its name and your login\n%w", name, consequence, errors.Join(errs...))
		}
		ready = append(ready, fmt.Sprintf("%s is ready on %d of %d nodes", name, pulled, len(order.NodeIDs)))
	}
	return ready, nil
}
