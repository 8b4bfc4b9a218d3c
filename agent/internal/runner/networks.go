package runner

import (
	"net/netip"
	"slices"
	"time"

	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/system"
)

// builtInPools give 31 networks. The engine reports only pools that are configured.
var builtInPools = []system.NetworkAddressPool{
	{Base: netip.MustParsePrefix("172.17.0.0/16"), Size: 16},
	{Base: netip.MustParsePrefix("172.18.0.0/15"), Size: 16},
	{Base: netip.MustParsePrefix("172.20.0.0/14"), Size: 16},
	{Base: netip.MustParsePrefix("172.24.0.0/13"), Size: 16},
	{Base: netip.MustParsePrefix("192.168.0.0/16"), Size: 20},
}

// spareNetworks counts the IPv4 subnets that the pools have left. The engine also
// passes over those that the host has a route to, so there may be fewer, but no more.
func spareNetworks(pools []system.NetworkAddressPool, networks []network.Summary) (spare int) {
	if !slices.ContainsFunc(pools, func(pool system.NetworkAddressPool) bool { return pool.Base.Addr().Is4() }) {
		pools = builtInPools
	}
	for _, pool := range pools {
		if !pool.Base.Addr().Is4() {
			continue
		}
		// Several small subnets can lie in one of the pool's, and a large one covers many.
		taken := map[netip.Prefix]bool{}
		for _, n := range networks {
			for _, config := range n.IPAM.Config {
				if n.Driver == "bridge" && config.Subnet.Overlaps(pool.Base) {
					covered, _ := config.Subnet.Addr().Prefix(min(config.Subnet.Bits(), pool.Size)) // the length is that of a valid prefix, or less
					taken[covered] = true
				}
			}
		}
		left := subnetsIn(pool.Base, pool.Size)
		for prefix := range taken {
			left -= subnetsIn(prefix, pool.Size)
		}
		spare += max(left, 0)
	}
	return spare
}

// maxSubnetBits keeps a count within a 32-bit int.
const maxSubnetBits = 24

func subnetsIn(prefix netip.Prefix, size int) int {
	return 1 << min(max(size-prefix.Bits(), 0), maxSubnetBits)
}

// engineStart returns when the engine last started with no container running, since it then makes its default network anew.
func engineStart(networks []network.Summary) time.Time {
	if i := slices.IndexFunc(networks, func(n network.Summary) bool { return n.Name == network.NetworkBridge }); i >= 0 {
		return networks[i].Created
	}
	return time.Time{}
}
