// Package images asks registries about images.
package images

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/compose/convert"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	api "github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"github.com/swarmplace/swarmplace/internal/servicespec"
)

// When says when to ask the registry for an image's digest and platforms.
type When string

// The choices of docker stack deploy's --resolve-image. The zero value is Always.
const (
	Always  When = "always"
	Changed When = "changed"
	Never   When = "never"
)

const (
	lookupTimeout   = 25 * time.Second
	parallelLookups = 8
)

// Resolver pins the images of one operation. It asks about each image, and for each login, once.
type Resolver struct {
	docker client.DistributionAPIClient
	when   When
	auth   func(image string) (string, error)
	// Both are keyed by image.
	images map[string]image
	logins map[string]string
}

// NewResolver returns a resolver that gets logins from auth, unless that is nil.
func NewResolver(docker client.DistributionAPIClient, when When, auth func(image string) (string, error)) *Resolver {
	return &Resolver{docker: docker, when: when, auth: auth, images: map[string]image{}, logins: map[string]string{}}
}

// Login returns the encoded login for an image, or nothing if none is to be sent.
func (r *Resolver) Login(image string) (string, error) {
	if _, asked := r.logins[image]; !asked && r.auth != nil {
		token, err := r.auth(image)
		if err != nil {
			return "", fmt.Errorf("get the registry login for %s: %w", image, err)
		}
		r.logins[image] = token
	}
	return r.logins[image], nil
}

// image is what a registry says of an image name.
type image struct {
	pinned    string
	platforms []api.Platform
	err       error
}

// sameImageName reports whether current was deployed from the image name in spec.
func sameImageName(spec *api.ServiceSpec, current *api.ServiceSpec) bool {
	return current != nil && current.Labels[convert.LabelImage] == servicespec.Image(&spec.TaskTemplate)
}

func (r *Resolver) resolves(spec *api.ServiceSpec, current *api.ServiceSpec) bool {
	return r.when != Never && (r.when != Changed || !sameImageName(spec, current))
}

// LookUp asks about the images of specs. running returns the running spec of a name, or nil.
func (r *Resolver) LookUp(ctx context.Context, specs []api.ServiceSpec, running func(name string) *api.ServiceSpec) error {
	names := map[string]bool{}
	for i := range specs {
		spec := &specs[i]
		name := servicespec.Image(&spec.TaskTemplate)
		if _, err := r.Login(name); err != nil {
			return err
		}
		if _, known := r.images[name]; !known && r.resolves(spec, running(spec.Name)) {
			names[name] = true
		}
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(parallelLookups)
	for name := range maps.Keys(names) {
		group.Go(func() error {
			resolved := r.resolve(ctx, name, r.logins[name])
			mu.Lock()
			defer mu.Unlock()
			r.images[name] = resolved
			return nil
		})
	}
	_ = group.Wait()
	return context.Cause(ctx)
}

func (r *Resolver) resolve(ctx context.Context, name, login string) image {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return image{err: err}
	}
	named = reference.TagNameOnly(named)
	found, err := r.docker.DistributionInspect(ctx, reference.FamiliarString(named), client.DistributionInspectOptions{EncodedRegistryAuth: login})
	if err != nil {
		return image{err: err}
	}
	if _, pinned := named.(reference.Digested); !pinned {
		if named, err = reference.WithDigest(named, found.Descriptor.Digest); err != nil {
			return image{err: err}
		}
	}
	resolved := image{pinned: reference.FamiliarString(named)}
	for _, p := range found.Platforms {
		platform := api.Platform{OS: p.OS, Architecture: p.Architecture}
		// Nodes call 32-bit ARM by names such as armv7l, which Swarm would not match with "arm".
		if strings.EqualFold(p.Architecture, "arm") {
			platform.Architecture = ""
		}
		isAttestation := p.OS == "unknown" || p.Architecture == "unknown"
		if !isAttestation && !slices.Contains(resolved.platforms, platform) {
			resolved.platforms = append(resolved.platforms, platform)
		}
	}
	return resolved
}

// Pin sets the image and platforms that spec is to have, after [Resolver.LookUp], and returns a warning or nothing.
func (r *Resolver) Pin(spec *api.ServiceSpec, current *api.ServiceSpec) (warning string) {
	container, placement := spec.TaskTemplate.ContainerSpec, spec.TaskTemplate.Placement
	name := container.Image
	var failure error
	if r.resolves(spec, current) {
		resolved := r.images[name]
		if failure = resolved.err; failure == nil {
			container.Image, placement.Platforms = resolved.pinned, resolved.platforms
			return ""
		}
	}
	outcome := "each node will pull it by name, and they may get different versions"
	if sameImageName(spec, current) {
		// Dropping the digest, as Docker does when a registry is down, would restart every task.
		container.Image = servicespec.Image(&current.TaskTemplate)
		if rules := current.TaskTemplate.Placement; rules != nil {
			placement.Platforms = rules.Platforms
		}
		outcome = "services that have it keep the version they have"
	} else if named, err := reference.ParseNormalizedNamed(name); err == nil {
		container.Image = reference.FamiliarString(reference.TagNameOnly(named))
	}
	if failure == nil {
		return ""
	}
	return fmt.Sprintf("could not look up %s in its registry, so %s: %v", name, outcome, failure)
}

// timeout is short because a size only refines a score.
const timeout = 5 * time.Second

// Size returns the size of the image's layers for one platform. It uses the
// docker command's logins, and plain HTTP only where insecure allows it.
func Size(ctx context.Context, image string, platform v1.Platform, insecure func(registry string) bool) (bytes int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reference, err := name.ParseReference(image)
	if err == nil && insecure(reference.Context().RegistryStr()) {
		reference, err = name.ParseReference(image, name.Insecure)
	}
	if err != nil {
		return 0, err
	}
	found, err := remote.Image(reference, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return 0, err
	}
	manifest, err := found.Manifest()
	if err != nil {
		return 0, err
	}
	for _, layer := range manifest.Layers {
		bytes += max(0, layer.Size)
	}
	return bytes, nil
}
