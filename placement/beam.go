package placement

import "slices"

// beam keeps the best few of the sequences that it is given.
type beam struct {
	width   int
	compare func(a, b *sequence) int
	kept    []*sequence
	seen    map[uint64]bool
	// worst is the last of those kept, once any has been dropped.
	worst      *sequence
	hasDropped bool
}

func newBeam(width int, compare func(a, b *sequence) int) beam {
	return beam{width: width, compare: compare, seen: map[uint64]bool{}}
}

func (b *beam) has(hash uint64) bool { return b.seen[hash] }

// hasRoomFor reports whether a sequence with so much left to do could be kept, in a beam that goes by that.
func (b *beam) hasRoomFor(left float64) bool { return b.worst == nil || left <= b.worst.left }

func (b *beam) add(s *sequence) {
	if b.seen[s.hash] || b.worst != nil && b.compare(s, b.worst) >= 0 {
		return
	}
	b.seen[s.hash], b.kept = true, append(b.kept, s)
	if len(b.kept) >= 2*b.width {
		b.sorted()
	}
}

// sorted returns the best, the best first.
func (b *beam) sorted() []*sequence {
	slices.SortStableFunc(b.kept, b.compare)
	if len(b.kept) > b.width {
		b.kept, b.worst, b.hasDropped = b.kept[:b.width], b.kept[b.width-1], true
	}
	return b.kept
}
