package observe

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/placement"
)

// imageSize is what was found out about one image.
type imageSize struct {
	bytes int64
	err   error
}

// sizeImages gives each wanted service its image's size, from a node that has
// the image. Failing that it asks the registry, if the strategy has a use for the answer.
func (o *Observer) sizeImages(ctx context.Context, cluster *Cluster, wanted []placement.Service, strategy placement.Strategy) (warnings []string) {
	if o.imageSizes == nil {
		o.imageSizes = map[string]imageSize{}
	}
	for i := range wanted {
		service := &wanted[i]
		if service.ImageBytes = cluster.imageBytes(service.Image); service.ImageBytes > 0 || cluster.inventory.File != "" {
			continue
		}
		if name := cmp.Or(service.Strategy, strategy, cluster.Snapshot.Strategy); name != "sa-pso" && name != "hybrid" {
			continue
		}
		size, asked := o.imageSizes[service.Image]
		if !asked {
			platform := v1.Platform{OS: "linux", Architecture: "amd64"}
			if len(service.Platforms) > 0 {
				platform = v1.Platform{OS: service.Platforms[0].OS, Architecture: cmp.Or(service.Platforms[0].Architecture, "arm")}
			}
			size.bytes, size.err = images.Size(ctx, service.Image, platform, o.isInsecureRegistry)
			o.imageSizes[service.Image] = size
		}
		service.ImageBytes = size.bytes
		if warning := fmt.Sprintf("the size of %s is a guess, as its registry did not give one: %v", service.Image, size.err); size.err != nil && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// imageBytes returns the size of an image that some node holds, or zero.
func (c *Cluster) imageBytes(image string) int64 { return c.imageSizes[placement.ImageKey(image)] }

// isInsecureRegistry reports whether the engine is set to reach a registry without TLS.
func (o *Observer) isInsecureRegistry(host string) bool {
	return o.Registries != nil && o.Registries.IndexConfigs[host] != nil && !o.Registries.IndexConfigs[host].Secure
}
