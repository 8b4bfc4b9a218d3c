package objective

import (
	"math"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

const (
	// persistence is how much of a load's distance from its mean is still there a little later.
	persistence = 0.8
	// leastDeviation is a share of the node. No load is as steady as a short history can make it look.
	leastDeviation = 0.03
	// unmetWeight is the charge for unmet demand that would fill a node of the mean size.
	// Without it, the least risk would be to heap all that does not fit on one node.
	unmetWeight = 0.5
)

// Risk is the chance that a node will soon have run out of something, plus a charge for the demand that it then cannot meet.
func Risk(b *board.Board, node *board.Node, now *board.Vector, outlook *board.Outlook) float64 {
	copes, unmet := 1.0, 0.0
	for _, r := range [...]int{board.CPU, board.Memory, board.Network, board.DiskIO} {
		if node.Capacity[r] == 0 || b.Total[r] == 0 {
			continue
		}
		room := 1 - node.Share(r, persistence*now[r]+(1-persistence)*outlook.Mean[r])
		if r == board.Memory {
			room -= 1 - Full(node)
		}
		deviation := leastDeviation + node.Share(r, outlook.Deviation(r))*math.Sqrt(1-persistence*persistence)
		copes *= chanceBelow(room / deviation)
		unmet += max(0, -room) * node.Capacity[r] / b.Total[r] * float64(len(b.Nodes))
	}
	return 1 - copes + unmetWeight*unmet
}

// chanceBelow is Student's distribution with two degrees of freedom. Bursts are far more common than a normal one allows.
func chanceBelow(deviations float64) float64 {
	return (1 + deviations/math.Sqrt(2+deviations*deviations)) / 2
}
