package wire

import (
	"bytes"
	"crypto/ed25519"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/swarmplace/swarmplace/metrics"
)

const (
	// maxSmallBytes bounds every message that is read before its sender is trusted.
	maxSmallBytes = 4 << 10
	// maxReportBytes holds a full roster and a full inventory.
	maxReportBytes = 4 << 20
	// headerBytes is one byte of version and four of length.
	headerBytes = 5
)

// Message is a [Hello], a [Reply], a [Report], an [Order] or an [Answer].
type Message interface {
	// Validate refuses a message that no healthy agent would send.
	Validate() error
	maxBytes() int
}

// Hello opens a stream of reports.
type Hello struct {
	NodeID string `json:"node_id"`
	// Proofs show that the sender holds a gossip secret: one for each it has.
	Proofs [][]byte `json:"proofs"`
	// Order says that a manager is calling, and that one [Order] follows in place of reports.
	Order bool `json:"order,omitempty"`
	// Copy names a volume that the caller is to send, by a manager's order.
	Copy string `json:"copy,omitempty"`
	// API says that a remote command is calling, and that HTTP follows.
	API bool `json:"api,omitempty"`
	// Authority is the operator key's signature over this connection, which makes it useless on any other.
	Authority []byte `json:"authority,omitempty"`
}

// Reply answers a [Hello] or a [Report].
type Reply struct {
	// Refused gives the reason for a refusal, after which the stream ends.
	Refused string `json:"refused,omitempty"`
	// Proofs, in the answer to a Hello, show that the manager holds a gossip secret.
	Proofs [][]byte `json:"proofs,omitempty"`
	// Authority is a coordinator's signature over the connection of a remote command.
	Authority []byte `json:"authority,omitempty"`
}

// Report is one sample. Roster, Inventory and any Traffic are in the first report of a
// stream, and afterwards only when they have changed.
type Report struct {
	// Sequence grows with each report of a stream.
	Sequence uint64 `json:"sequence"`
	// Age is how old the sample was when it was sent.
	Age  time.Duration `json:"age_ns"`
	Host metrics.Host  `json:"host"`
	// Use has one row per container of the latest roster, in the same order.
	Use       []UseRow   `json:"use,omitempty"`
	Roster    *Roster    `json:"roster,omitempty"`
	Inventory *Inventory `json:"inventory,omitempty"`
	Traffic   *Traffic   `json:"traffic,omitempty"`
}

// Roster lists a node's running containers.
type Roster struct {
	Containers []Container `json:"containers,omitempty"`
	Kills      []Kill      `json:"kills,omitempty"`
	// Keys is the digest of the agent.key that the agent runs with.
	Keys string `json:"keys,omitempty"`
	// Error says why the list may be incomplete or out of date.
	Error string `json:"error,omitempty"`
}

// UseRow is a container's milliseconds of running, followed by the fields of
// its [metrics.Usage]. Rows are most of the traffic, so they carry no names.
type UseRow [6]int64

// NewUseRow packs a container's running time and use.
func NewUseRow(running time.Duration, u metrics.Usage) UseRow {
	return UseRow{running.Milliseconds(), u.NanoCPUs, u.MemoryBytes, u.NetworkBitsPerSec, u.DiskBytes, u.DiskIOBytesPerSec}
}

// Running is how long the container had been running.
func (r UseRow) Running() time.Duration { return time.Duration(r[0]) * time.Millisecond }

// Used is what the container used.
func (r UseRow) Used() metrics.Usage {
	return metrics.Usage{NanoCPUs: r[1], MemoryBytes: r[2], NetworkBitsPerSec: r[3], DiskBytes: r[4], DiskIOBytesPerSec: r[5]}
}

func (*Hello) maxBytes() int  { return maxSmallBytes }
func (*Reply) maxBytes() int  { return maxSmallBytes }
func (*Report) maxBytes() int { return maxReportBytes }

// Write sends m as one frame.
func Write(w io.Writer, m Message) error {
	body, err := json.Marshal(m)
	if err != nil {
		return fmt.Errorf("encode message: %w", err)
	}
	if len(body) > m.maxBytes() {
		return errTooLarge(int64(len(body)), m)
	}
	frame := append(make([]byte, 0, headerBytes+len(body)), Version)
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(body)))
	_, err = w.Write(append(frame, body...))
	return err
}

// Read fills m, which must be zero, from the next frame and validates it.
// An error in what was sent, as opposed to an error of r, is an [*InvalidError].
func Read(r io.Reader, m Message) error {
	var header [headerBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return err
	}
	if err := CheckVersion(int(header[0])); err != nil {
		return &InvalidError{err}
	}
	size := int64(binary.BigEndian.Uint32(header[1:]))
	if size > int64(m.maxBytes()) {
		return &InvalidError{errTooLarge(size, m)}
	}
	// The buffer grows as bytes arrive, so a bare header reserves no memory.
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, size); err != nil {
		return err
	}
	if err := json.Unmarshal(body.Bytes(), m); err != nil {
		return &InvalidError{err}
	}
	if err := m.Validate(); err != nil {
		return &InvalidError{err}
	}
	return nil
}

// InvalidError is a message that arrived but cannot be accepted.
type InvalidError struct{ Cause error }

func (e *InvalidError) Error() string { return "invalid message: " + e.Cause.Error() }
func (e *InvalidError) Unwrap() error { return e.Cause }

func errTooLarge(size int64, m Message) error {
	return fmt.Errorf("%d bytes is over the limit of %d for one message", size, m.maxBytes())
}

// Meta is all that an agent gossips besides its node ID and address.
type Meta struct {
	// Manager is a hint that makes other agents ask their own engine sooner.
	Manager bool
	// Plain says that the agent's engine is in no Swarm.
	Plain bool
	// Warrant is the operator key's signature over the node ID of a coordinator of plain engines.
	Warrant string
}

const (
	managerFlag = 1 << iota
	plainFlag
	warrantFlag
)

// Encode returns a version byte, a byte of flags, and any warrant.
func (m Meta) Encode() []byte {
	var flags byte
	for flag, isSet := range map[byte]bool{managerFlag: m.Manager, plainFlag: m.Plain, warrantFlag: m.Warrant != ""} {
		if isSet {
			flags |= flag
		}
	}
	return append([]byte{Version, flags}, m.Warrant...)
}

// DecodeMeta reads what [Meta.Encode] wrote, and ignores any further bytes.
func DecodeMeta(data []byte) (Meta, error) {
	if len(data) < 2 {
		return Meta{}, fmt.Errorf("gossip metadata has %d bytes, and needs 2", len(data))
	}
	if err := CheckVersion(int(data[0])); err != nil {
		return Meta{}, err
	}
	meta, rest := Meta{Manager: data[1]&managerFlag != 0, Plain: data[1]&plainFlag != 0}, data[2:]
	if data[1]&warrantFlag != 0 && len(rest) >= ed25519.SignatureSize {
		meta.Warrant = string(rest[:ed25519.SignatureSize])
	}
	return meta, nil
}
