package board

// LargestShare returns the highest fraction of the cluster's capacity that amounts takes of any resource.
func (b *Board) LargestShare(amounts *Vector) (share float64) {
	for r, total := range b.Total {
		if total > 0 {
			share = max(share, amounts[r]/total)
		}
	}
	return share
}

// NodeClass returns CMR's class of node n: the resource of which it has the
// most free, as a share of the cluster's capacity.
func (b *Board) NodeClass(n int) int {
	var free Vector
	for r, capacity := range b.Nodes[n].Capacity {
		free[r] = max(0, capacity-b.Nodes[n].Used[r])
	}
	return b.Class(&free)
}

// Class returns which of CPU, memory and network amounts holds the largest
// share of the cluster's capacity of. Ties go to the earlier.
func (b *Board) Class(amounts *Vector) int {
	class, largest := CPU, 0.0
	for r := CPU; r <= Network; r++ {
		if b.Total[r] > 0 && amounts[r]/b.Total[r] > largest+Tolerance*largest {
			class, largest = r, amounts[r]/b.Total[r]
		}
	}
	return class
}
