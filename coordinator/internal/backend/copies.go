package backend

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// Copy records a volume that a move of data has made or left. The homes alone say which copy is the real one: see [Inventory.IsReal].
type Copy struct {
	Volume string `json:"volume"`
	NodeID string `json:"node_id"`
	// Service is one of those whose volume it is.
	Service string    `json:"service"`
	State   CopyState `json:"state"`
	Since   time.Time `json:"since"`
	// SourceID is the node that it is copied from, and Sum its checksum once it has been verified.
	SourceID string `json:"source_id,omitempty"`
	Sum      string `json:"sum,omitempty"`
	// Ticket is the digest of a secret. Whoever could write this record can thereby have the agents work on the copy.
	Ticket string `json:"ticket,omitempty"`
}

// CopyState is how far a move has come with a copy.
type CopyState string

// The states. The first three are a destination's, and the others a source's.
const (
	// CopyAsked has not been written to, so whatever its volume holds is someone else's.
	CopyAsked    CopyState = "asked"
	CopyPartial  CopyState = "partial"
	CopyVerified CopyState = "verified"
	// CopyKept may be needed again, since its service has not been seen to run on the new copy.
	CopyKept  CopyState = "kept"
	CopyStale CopyState = "stale"
)

// TicketDigest returns what a record holds of a ticket.
func TicketDigest(ticket string) string {
	sum := sha256.Sum256([]byte(ticket))
	return hex.EncodeToString(sum[:])
}

// WithCopies returns a record with some copies put in. One without a state is taken out.
func WithCopies(recorded []Copy, changes ...Copy) []Copy {
	recorded = slices.Clone(recorded)
	for _, change := range changes {
		recorded = slices.DeleteFunc(recorded, func(c Copy) bool { return c.Volume == change.Volume && c.NodeID == change.NodeID })
		if change.State != "" {
			recorded = append(recorded, change)
		}
	}
	return recorded
}

// Copy returns the record of a volume on a node. It has no state if there is none.
func (i *Inventory) Copy(volume, nodeID string) Copy {
	if k := slices.IndexFunc(i.Copies, func(c Copy) bool { return c.Volume == volume && c.NodeID == nodeID }); k >= 0 {
		return i.Copies[k]
	}
	return Copy{Volume: volume, NodeID: nodeID}
}

// NodeName is empty for a node that has left the cluster.
func (i *Inventory) NodeName(id string) string {
	if k := slices.IndexFunc(i.Nodes, func(node placement.Node) bool { return node.ID == id }); k >= 0 {
		return i.Nodes[k].Name
	}
	return ""
}

// IsReal reports whether a copy is at the home of a service that has its volume.
func (i *Inventory) IsReal(c Copy) bool {
	node := i.NodeName(c.NodeID)
	return slices.ContainsFunc(i.Homes, func(home placement.Home) bool {
		return home.Node == node && (home.Service == c.Service || slices.Contains(home.Volumes, c.Volume))
	})
}
