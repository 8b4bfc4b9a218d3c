// Package metrics measures the load of a Docker host and of its containers.
//
// A [Sampler] reads the kernel's counters, prefers the limits of the cgroup
// around Docker's containers where they are tighter than the host, and smooths
// what it reads. What it cannot measure it reports as unknown, never as idle.
package metrics

import "time"

// Resource names one of the amounts in a [Usage].
type Resource string

// The resources that are measured.
const (
	CPU     Resource = "cpu"
	Memory  Resource = "memory"
	Network Resource = "network"
	Disk    Resource = "disk"
	DiskIO  Resource = "disk_io"
)

// Usage is an amount of each resource: a use or a capacity.
type Usage struct {
	NanoCPUs          int64 `json:"nano_cpus"`
	MemoryBytes       int64 `json:"memory_bytes"`
	NetworkBitsPerSec int64 `json:"network_bits_per_sec"`
	DiskBytes         int64 `json:"disk_bytes"`
	DiskIOBytesPerSec int64 `json:"disk_io_bytes_per_sec"`
}

// Host is the load of a whole node. Use can exceed capacity, for instance
// when the capacity is overridden.
type Host struct {
	// Capacity is zero for exactly the resources in UnknownCapacity.
	Capacity Usage `json:"capacity"`
	// Used includes the containers. It is zero for the resources in UnknownUse.
	Used Usage `json:"used"`
	// UnknownCapacity says why a resource's capacity is not known.
	UnknownCapacity map[Resource]string `json:"unknown_capacity,omitempty"`
	// UnknownUse says why a resource's use is not known.
	UnknownUse map[Resource]string `json:"unknown_use,omitempty"`
	// StalledPercent is the share of the last minute for which tasks waited for a resource, where the kernel says that they did.
	StalledPercent map[Resource]int `json:"stalled_percent,omitempty"`
}

// Container tells a [Sampler] which container to measure.
type Container struct {
	// ID is the full container ID, which names its cgroup.
	ID string
	// PID is the container's first process, as the engine sees it.
	PID int
	// Started is when the container last started.
	Started time.Time
	// SharedNetwork is set if the container uses the network namespace of the
	// host or of another container, whose traffic is not its own.
	SharedNetwork bool
	// OwnCgroupParent is set if the container was put outside the cgroup in
	// which the engine puts containers by default.
	OwnCgroupParent bool
}

// ContainerUse is the part of a host's use that one container causes.
type ContainerUse struct {
	// Used is zero for the resources in Unknown.
	Used Usage
	// Unknown says why a resource's use is not known. It always holds Disk.
	Unknown map[Resource]string
}

// Sample is one reading of a host and its containers.
type Sample struct {
	// Taken carries a monotonic reading, so time.Since gives the sample's age.
	Taken time.Time
	Host  Host
	// Containers has one entry per container asked for, in the same order.
	Containers []ContainerUse
}
