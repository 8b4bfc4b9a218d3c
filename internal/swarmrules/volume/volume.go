// Package volume names a volume as a task does. It is apart so that the planner can use it without Docker's types.
package volume

import (
	"cmp"
	"strconv"
	"strings"
)

// The placeholders that a volume's name can have once its service is known.
const (
	Slot     = "{{.Task.Slot}}"
	NodeID   = "{{.Node.ID}}"
	Hostname = "{{.Node.Hostname}}"
)

// InSlot returns the name that a replica gives the volume.
func InSlot(name string, slot int) string { return strings.ReplaceAll(name, Slot, strconv.Itoa(slot)) }

// OnNode returns the name that the volume has on a node, whose ID and host name default to its name.
func OnNode(name, node, id, hostname string) string {
	return strings.ReplaceAll(strings.ReplaceAll(name, NodeID, cmp.Or(id, node)), Hostname, cmp.Or(hostname, node))
}
