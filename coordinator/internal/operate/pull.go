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
	// isHarmless says that no old task stops if Swarm cannot get the image either.
	isHarmless bool
}

func pullsFor(cluster *observe.Cluster, moves ...autopilot.Decision) (pulls []pull) {
	for _, move := range moves {
		// Either may have gone since a deploy planned the move, which the move itself will say.
		if service, node := cluster.Service(move.Service), cluster.Node(move.To); service != nil && node != nil {
			startsFirst := !service.UsesSlot && (service.StartFirst || len(service.Running) > 1)
			pulls = append(pulls, pull{image: service.Image, node: node, isHarmless: startsFirst})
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

// An engine gives only the text of a failure, and each image store and registry has words of its own.
var (
	// beyondALogin is in the words of Go's network code and of the kernel, but for the last.
	beyondALogin = regexp.MustCompile(`dial tcp|connection refused|no such host|[Tt]imeout|deadline exceeded|x509:|HTTP response to HTTPS|` +
		`no space left|no match(ing manifest| for platform)`)
	wantsALogin = regexp.MustCompile(`(?i)authori[sz]|authenticat|credentials|log ?in\b|denied|forbidden|too ?many ?requests|rate limit|\b(401|403|429) `)
)

// isHopeless reports whether a task's own pull would fail as this one did. Swarm may hold a login, which
// only its tasks can use. A failure in unknown words is given its chance only where that costs nothing.
func isHopeless(failure string, order wire.Orders, isHarmless bool) bool {
	return order.Login != "" || beyondALogin.MatchString(failure) || !isHarmless && !wantsALogin.MatchString(failure)
}

// pull returns lines that say how far each image is ready. An error ends with consequence.
func (e *Executor) pull(ctx context.Context, pulls []pull, consequence string) (ready []string, _ error) {
	byImage, nodeNames, mayHarm := map[string]wire.Orders{}, map[string]string{}, map[string]bool{}
	for _, p := range pulls {
		order := byImage[p.image]
		order.Image, order.Login = p.image, cmp.Or(order.Login, p.login)
		order.NodeIDs = append(order.NodeIDs, p.node.ID)
		byImage[p.image], nodeNames[p.node.ID] = order, p.node.Name
		mayHarm[p.image] = mayHarm[p.image] || !p.isHarmless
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
			case answer.Error != "" && !isHopeless(answer.Error, order, !mayHarm[image]):
				ready = append(ready, fmt.Sprintf("%s is left to the task on %s, which may have a login: %s", name, nodeNames[id], answer.Error))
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
