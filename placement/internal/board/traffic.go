package board

// Talk is a service's traffic with another, which is given by its place on the board. Both services list it.
type Talk struct {
	Peer int32
	// PerPair is the bits a second between any one replica of each, since Swarm deals connections out in turn.
	PerPair float64
	// IsLasting says that it was declared, or has been measured for long.
	IsLasting bool
}

// Half is the most replicas of s that traffic may draw to one node, so that losing the node leaves the rest.
func (s *Service) Half() int { return (len(s.At) + 1) / 2 }

// Local returns the bits a second that one more replica of s on node n keeps off the network.
// Replicas beyond [Service.Half] count for nothing. Summed over a plan, it does not depend on the order of placing.
func (b *Board) Local(s *Service, n int) (bitsPerSec float64) {
	if len(s.Talks) == 0 || s.On(n) >= s.Half() {
		return 0
	}
	for _, talk := range s.Talks {
		bitsPerSec += b.LocalWith(talk, n)
	}
	return bitsPerSec
}

// LocalWith is the part of [Board.Local] that one talk gives.
func (b *Board) LocalWith(talk Talk, n int) float64 {
	peer := &b.Services[talk.Peer]
	return talk.PerPair * float64(min(peer.On(n), peer.Half()))
}
