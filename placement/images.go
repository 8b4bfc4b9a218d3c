package placement

import (
	"strings"

	"github.com/swarmplace/swarmplace/placement/internal/board"
)

// describeImages tells each wanted service which nodes hold its image.
func (p *problem) describeImages() {
	holders := map[string][]int{}
	for n, node := range p.nodes {
		for _, image := range node.Images {
			holders[ImageKey(image)] = append(holders[ImageKey(image)], n)
		}
	}
	sets := map[string]*board.NodeSet{}
	for i := range p.entries {
		service, s := p.entries[i].service(), &p.board.Services[i]
		s.ImageBytes = service.ImageBytes
		if len(holders) == 0 || service.Image == "" {
			continue
		}
		key := ImageKey(service.Image)
		if sets[key] == nil && len(holders[key]) > 0 {
			sets[key] = board.NodeSetOf(len(p.nodes), holders[key])
		}
		s.HasImage = sets[key]
	}
}

// ImageKey is the same for the different spellings of one image. A name with a
// digest goes by the digest, since a node's copy of its tag may be an older one.
func ImageKey(image string) string {
	if _, digest, pinned := strings.Cut(image, "@"); pinned {
		return digest
	}
	image = strings.TrimPrefix(strings.TrimPrefix(image, "docker.io/"), "library/")
	return strings.TrimSuffix(image, ":latest")
}

// lacksDiskFor reports whether node n would fill its disk by pulling the image of s.
func (p *problem) lacksDiskFor(s *board.Service, n int) bool {
	return s.ImageBytes > p.board.Nodes[n].Stock[board.FreeDisk] && s.ImageBytes > 0 && s.On(n) == 0 && (s.HasImage == nil || !s.HasImage.Has(n))
}

// avoidFullDisks leaves such nodes for when nothing else fits. They are not ruled out, since a node may have most of the image's layers.
func (p *problem) avoidFullDisks(s *board.Service) {
	if s.ImageBytes == 0 {
		return
	}
	full, reach := board.NewNodeSet(len(p.nodes), func(n int) bool { return p.lacksDiskFor(s, n) }), s.Reach
	if len(full.Nodes()) == 0 {
		return
	}
	s.Reach = func(n int) int {
		switch {
		case full.Has(n):
			return 0
		case reach == nil:
			return len(s.At)
		}
		return reach(n)
	}
}
