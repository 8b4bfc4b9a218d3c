package wire

import (
	"errors"
	"time"
)

// CopyAction is what is done with a volume.
type CopyAction string

// The actions. Each needs a manager's authority, so no command can put one in [Orders].
const (
	// CopySend sends the volume to the peer, which has been told to CopyExpect it.
	CopySend   CopyAction = "send"
	CopyExpect CopyAction = "expect"
	CopySum    CopyAction = "sum"
	CopyRemove CopyAction = "remove"
)

// CopyOrder is an order about one volume. It is answered every [CopyBeat], until an answer is done.
type CopyOrder struct {
	Action CopyAction `json:"action"`
	Volume string     `json:"volume"`
	// PeerKey is the fingerprint of the other agent's key. Only the sender is given an address.
	PeerKey     string `json:"peer_key,omitempty"`
	PeerAddress string `json:"peer_address,omitempty"`
	// IsFinal says that nothing may be using the volume, and that the copy is to be verified.
	IsFinal bool `json:"final,omitempty"`
	// MayReplace lets the copy take the place of files that the destination has.
	MayReplace bool  `json:"may_replace,omitempty"`
	BitsPerSec int64 `json:"bits_per_sec,omitempty"`
}

// Every party to a copy says something at each CopyBeat, and gives up on one that has been silent for CopySilence.
const (
	CopyBeat    = time.Second
	CopySilence = 20 * time.Second
)

// CopyStatus is how far a [CopyOrder] has come.
type CopyStatus struct {
	// Begun says that the destination has agreed to be written to.
	Begun bool `json:"begun,omitempty"`
	// Entries and Bytes count what has been compared, and ChangedBytes what had to be sent of it.
	Entries      int64 `json:"entries,omitempty"`
	Bytes        int64 `json:"bytes,omitempty"`
	ChangedBytes int64 `json:"changed_bytes,omitempty"`
	// Sockets counts those that were left out.
	Sockets int64 `json:"sockets,omitempty"`

	Done  bool   `json:"done,omitempty"`
	Sum   string `json:"sum,omitempty"`
	Error string `json:"error,omitempty"`
}

// Ended returns the status as a last one.
func (s CopyStatus) Ended(err error) CopyStatus {
	if s.Done = true; err != nil {
		s.Error = Text(err.Error())
	}
	return s
}

// Err returns why the order failed, if it has.
func (s CopyStatus) Err() error {
	if s.Error == "" {
		return nil
	}
	return errors.New(s.Error)
}

// CopyRequest is what a command asks of its manager's agent about one node's copy of a volume.
// The agent takes all else from the cluster's record of that copy, which must have the digest of Ticket.
type CopyRequest struct {
	Version    int        `json:"version"`
	Ticket     string     `json:"ticket"`
	NodeID     string     `json:"node_id"`
	Volume     string     `json:"volume"`
	Action     CopyAction `json:"action"`
	IsFinal    bool       `json:"final,omitempty"`
	BitsPerSec int64      `json:"bits_per_sec,omitempty"`
}
