package agent

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math/big"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/swarmplace/swarmplace/internal/keys"
)

// side keeps a proof from being reflected back at the agent that made it.
type side string

const (
	senderSide      side = "EXPORTER-swarmplace-sender"
	receiverSide    side = "EXPORTER-swarmplace-receiver"
	coordinatorSide side = "EXPORTER-swarmplace-coordinator"
	operatorSide    side = "EXPORTER-swarmplace-operator"
)

// credentials secure a stream of reports. The node's key signs the TLS
// handshake, which makes every report on the stream that node's and useless on
// any other stream. No step reads a clock.
type credentials struct {
	tls *tls.Config
	// secrets are for gossip, and apiSecrets for remote commands.
	secrets, apiSecrets [][]byte
	// plainID is the node's ID off a Swarm. It is a digest of its key, so no other host can claim it.
	plainID string
	shared  keys.Agent
	// authority is the operator's signing key, which only a coordinator has.
	authority ed25519.PrivateKey
}

func newCredentials(key ed25519.PrivateKey, shared keys.Agent) (*credentials, error) {
	// The certificate only carries the key: nothing else in it is read.
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("make the agent's certificate: %w", err)
	}
	var secrets, apiSecrets [][]byte
	for _, set := range shared.Sets {
		secrets, apiSecrets = append(secrets, set.GossipSecret), append(apiSecrets, set.APISecret)
	}
	return &credentials{secrets: secrets, apiSecrets: apiSecrets, shared: shared, plainID: fingerprint(key.Public().(ed25519.PublicKey)), tls: &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth:   tls.RequireAnyClientCert,
		// There is no authority to verify against. Both sides instead prove a
		// gossip secret over this very session, and the receiver checks the pin.
		InsecureSkipVerify:     true,
		SessionTicketsDisabled: true,
	}}, nil
}

// prove returns one proof per secret, so that two agents in the middle of a
// rotation need only have one secret in common.
func (c *credentials) prove(conn *tls.Conn, by side) ([][]byte, error) {
	session, err := sessionKey(conn, by)
	if err != nil {
		return nil, err
	}
	proofs := make([][]byte, len(c.secrets))
	for i, secret := range c.secrets {
		mac := hmac.New(sha256.New, secret)
		mac.Write(session)
		proofs[i] = mac.Sum(nil)
	}
	return proofs, nil
}

// verify reports whether the other side holds one of our secrets.
func (c *credentials) verify(conn *tls.Conn, by side, proofs [][]byte) bool {
	expected, err := c.prove(conn, by)
	return err == nil && slices.ContainsFunc(expected, func(want []byte) bool {
		return slices.ContainsFunc(proofs, func(got []byte) bool { return hmac.Equal(want, got) })
	})
}

func sessionKey(conn *tls.Conn, by side) ([]byte, error) {
	state := conn.ConnectionState()
	return state.ExportKeyingMaterial(string(by), nil, sha256.Size)
}

// fingerprint is as long as one of Swarm's IDs.
func fingerprint(key ed25519.PublicKey) string {
	sum := sha256.Sum256(key)
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:25])
}

func (c *credentials) loadOperator(path string) error {
	if path == "" {
		return nil
	}
	operator, err := keys.LoadOperator(path)
	if err != nil {
		return err
	}
	if c.authority = operator[0]; !c.shared.Trusts(c.authority) {
		return fmt.Errorf("%s is not the one that was made with this agent.key; copy both from the host where `swarmplace init` or `swarmplace rotate` was run", path)
	}
	return nil
}

func (c *credentials) isOperators(message, signature []byte) bool {
	return slices.ContainsFunc(c.shared.Sets, func(set keys.Set) bool { return ed25519.Verify(set.Operator, message, signature) })
}

// authorise signs for this connection alone, so an order cannot be replayed. It is nil without the operator key.
func (c *credentials) authorise(conn *tls.Conn, by side) []byte {
	session, err := sessionKey(conn, by)
	if err != nil || c.authority == nil {
		return nil
	}
	return ed25519.Sign(c.authority, append([]byte(by), session...))
}

func (c *credentials) isAuthorised(conn *tls.Conn, by side, signature []byte) bool {
	session, err := sessionKey(conn, by)
	return err == nil && c.isOperators(append([]byte(by), session...), signature)
}

const warrantPrefix = "swarmplace coordinator "

// warrant shows, in gossip, that this node is the coordinator. It is empty on any other.
func (c *credentials) warrant() string {
	if c.authority == nil {
		return ""
	}
	return string(ed25519.Sign(c.authority, []byte(warrantPrefix+c.plainID)))
}

func (c *credentials) isWarranted(nodeID, warrant string) bool {
	return c.isOperators([]byte(warrantPrefix+nodeID), []byte(warrant))
}

const (
	pinsFile    = "pins.json"
	pinsVersion = 1
	// pinsSaveGap makes a whole cluster's first contact a few writes.
	pinsSaveGap = time.Second
)

// storedPins is the content of pins.json.
type storedPins struct {
	Version int                          `json:"version"`
	Keys    map[string]ed25519.PublicKey `json:"keys"`
}

// pins records which key speaks for which node.
type pins struct {
	path  string
	log   *slog.Logger
	dirty signal

	mu      sync.Mutex
	keys    map[string]ed25519.PublicKey
	unsaved bool
}

func loadPins(stateDir string, log *slog.Logger) (*pins, error) {
	p := &pins{path: filepath.Join(stateDir, pinsFile), log: log, dirty: newSignal(), keys: map[string]ed25519.PublicKey{}}
	data, err := os.ReadFile(p.path)
	if errors.Is(err, fs.ErrNotExist) {
		return p, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the pinned keys: %w", err)
	}
	var stored storedPins
	err = json.Unmarshal(data, &stored)
	switch {
	case stored.Version > pinsVersion:
		return nil, fmt.Errorf("%s has format version %d, and this swarmplace reads version %d: upgrade swarmplace, or remove the file", p.path, stored.Version, pinsVersion)
	case err != nil || stored.Version < 1:
		// Nothing is lost that first contact cannot restore.
		aside := p.path + ".damaged"
		if err := os.Rename(p.path, aside); err != nil {
			return nil, fmt.Errorf("set the damaged pinned keys aside: %w", err)
		}
		log.Warn("the pinned keys are damaged; nodes will be pinned again", "moved_to", aside)
	default:
		maps.Copy(p.keys, stored.Keys)
	}
	return p, nil
}

// admit decides whether key, connecting from an address, speaks for node. The
// pinned key does from anywhere. Any other must come from the node's Swarm
// address while the node has no stream open, and is then pinned in its place.
func (p *pins) admit(node swarmNode, key ed25519.PublicKey, from netip.Addr, reporting bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	pinned, known := p.keys[node.id]
	switch {
	case known && pinned.Equal(key):
		return nil
	case !slices.Contains(node.addresses, from):
		return fmt.Errorf("node %s has the Swarm address %v, and a key that is not pinned to it came from %s: an agent must first report from its node's address", node.id, node.addresses, from)
	case known && reporting:
		return fmt.Errorf("an agent with another key is reporting for node %s: run one agent per node", node.id)
	case known:
		p.log.Warn("a node's agent has a new key", "node", node.id, "name", node.name, "address", from)
	}
	p.keys[node.id] = key
	p.unsaved = true
	p.dirty.raise()
	return nil
}

// keepOnly forgets the nodes that have left the Swarm. Nil means not known.
func (p *pins) keepOnly(nodes map[string]swarmNode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id := range p.keys {
		if _, ok := nodes[id]; !ok && nodes != nil {
			delete(p.keys, id)
			p.unsaved = true
			p.dirty.raise()
		}
	}
}

// keepSaved writes changes in the background, so a full disk stops no report.
func (p *pins) keepSaved(ctx context.Context) {
	health := trouble{log: p.log, failing: "cannot save the pinned keys", healed: "saved the pinned keys"}
	for running := true; running; {
		running = pause(ctx, pinsSaveGap, reminder, p.dirty)
		health.note(context.WithoutCancel(ctx), p.save())
	}
}

func (p *pins) save() error {
	p.mu.Lock()
	if !p.unsaved {
		p.mu.Unlock()
		return nil
	}
	data, err := json.Marshal(storedPins{Version: pinsVersion, Keys: p.keys})
	p.unsaved = false
	p.mu.Unlock()

	draft := p.path + ".new"
	if err == nil {
		err = os.WriteFile(draft, data, 0o600)
	}
	if err == nil {
		err = os.Rename(draft, p.path)
	}
	if err != nil {
		p.mu.Lock()
		p.unsaved = true
		p.mu.Unlock()
	}
	return err
}
