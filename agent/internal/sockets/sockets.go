// Package sockets counts the bytes of the TCP connections that a container opens.
// It asks the kernel for each socket's counters, as ss does, and sees no payload.
package sockets

import "net/netip"

// Route is a connection's two addresses. To may be a service's virtual IP.
type Route struct{ From, To netip.Addr }

// Reading is what a container's connections have carried, both ways, since the last one.
type Reading struct {
	Bytes map[Route]uint64
	// IsShort says that connections ended faster than they could be counted.
	IsShort bool
}
