package placement

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/swarmplace/swarmplace/placement/internal/board"
	"github.com/swarmplace/swarmplace/placement/internal/strategy"
)

// solve hands each service that needs nodes to its strategy. Auto goes last,
// since it alone can work around whatever the others have done.
func (p *problem) solve(ctx context.Context) error {
	batches := map[Strategy][]*board.Service{}
	for _, s := range p.unsettled() {
		name := p.strategyOf(&p.entries[s.Index])
		batches[name] = append(batches[name], s)
	}
	order := slices.Sorted(maps.Keys(batches))
	if i := slices.Index(order, Auto); i >= 0 {
		order = append(slices.Delete(order, i, i+1), Auto)
	}
	for _, name := range order {
		if err := p.strategy(name).Place(ctx, &p.board, batches[name]); err != nil {
			return err
		}
		// A strategy that cannot look ahead may paint services that belong together into a corner.
		linked := slices.DeleteFunc(batches[name], func(s *board.Service) bool { return name == Auto || !s.IsLinked() })
		if p.board.DropOrphans(linked); board.Short(linked) > 0 {
			p.board.Clear(linked)
			if err := p.strategy(Auto).Place(ctx, &p.board, linked); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *problem) strategyOf(e *entry) Strategy {
	return cmp.Or(e.service().Strategy, p.options.Strategy)
}

func (p *problem) strategy(name Strategy) strategy.Strategy {
	if p.strategies[name] == nil {
		p.strategies[name] = newStrategy(name, p.options)
	}
	return p.strategies[name]
}
