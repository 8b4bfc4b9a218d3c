package memswarm

import (
	"errors"
	"net/http"
	"strings"

	"github.com/moby/moby/api/types/swarm"
)

// Registry answers for an image, such as "app:latest", when it is asked with an encoded login or with none.
type Registry func(image, login string) (Manifest, error)

// Manifest is what a registry has under a name.
type Manifest struct {
	Digest    string
	Platforms []swarm.Platform
}

// SetRegistry sets what the manager finds when it looks up an image. At first it reaches no registry.
func (s *Swarm) SetRegistry(registry Registry) { s.registry.Store(&registry) }

// distribution is the Engine API's form of a [Manifest].
type distribution struct {
	Descriptor struct{ Digest string }
	Platforms  []swarm.Platform
}

func (s *Swarm) inspectImage(r *http.Request) (found distribution, err error) {
	registry := s.registry.Load()
	if registry == nil {
		return found, errors.New("no registry answers")
	}
	manifest, err := (*registry)(strings.TrimSuffix(r.PathValue("image"), "/json"), r.Header.Get("X-Registry-Auth"))
	found.Descriptor.Digest, found.Platforms = manifest.Digest, manifest.Platforms
	return found, err
}
