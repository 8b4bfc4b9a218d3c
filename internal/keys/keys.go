// Package keys makes and reads swarmplace's key files.
package keys

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	// DefaultDir is where `swarmplace init` writes and the agent reads.
	DefaultDir = "/etc/swarmplace"
	// AgentFile is the name of the file that every host needs.
	AgentFile = "agent.key"
	// OperatorFile is the name of the file that signs orders.
	OperatorFile = "operator.key"
	// NodeFile is the name of an agent's own key in its state directory.
	NodeFile = "node.key"

	// secretBytes selects AES-256 for gossip.
	secretBytes = 32
	// maxSets is what a rotation needs. Every packet may be tried against each of them.
	maxSets = 2
)

// Agent is the content of agent.key.
type Agent struct {
	// Cluster names the cluster through any rotation.
	Cluster string `json:"cluster,omitempty"`
	// Sets has at least one entry. The first is used, and all are accepted.
	Sets []Set `json:"sets,omitempty"`
	// Rotation is the last step of one that is under way.
	Rotation Step `json:"rotation,omitempty"`
}

// Set is the keys that are rotated together.
type Set struct {
	GossipSecret []byte `json:"gossip_secret"`
	// Operator checks what operator.key has signed.
	Operator ed25519.PublicKey `json:"operator_public_key"`
	// APISecret is [APISecret] of operator.key.
	APISecret []byte `json:"api_secret"`
}

// Trusts reports whether the agents accept what key signs.
func (a Agent) Trusts(key ed25519.PrivateKey) bool {
	return slices.ContainsFunc(a.Sets, func(set Set) bool { return set.Operator.Equal(key.Public()) })
}

// Digest tells apart the steps of a rotation. It is made of public keys alone.
func (a Agent) Digest() string {
	hash := sha256.New()
	for _, set := range a.Sets {
		hash.Write(set.Operator)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

// Operator is the content of operator.key. The first key signs and seals; a second, from a rotation, only opens.
type Operator []ed25519.PrivateKey

func newSet() (Set, ed25519.PrivateKey) {
	operator := ed25519.NewKeyFromSeed(random(ed25519.SeedSize))
	return Set{GossipSecret: random(secretBytes), Operator: operator.Public().(ed25519.PublicKey), APISecret: APISecret(operator)}, operator
}

// Init writes a new agent.key and operator.key into dir, which it creates if
// need be. If either file exists it changes nothing, and the error matches
// [fs.ErrExist].
func Init(dir string) error {
	agentPath, operatorPath := filepath.Join(dir, AgentFile), filepath.Join(dir, OperatorFile)
	for _, path := range []string{agentPath, operatorPath} {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s: %w, and new keys would lock out the agents that use it: keep it, or move it away first", path, fs.ErrExist)
		}
	}
	set, operator := newSet()
	if err := create(operatorPath, file{Kind: kindOperator, Seeds: [][]byte{operator.Seed()}}); err != nil {
		return fmt.Errorf("%w: run as a user who can write there, or choose another folder with --dir", err)
	}
	if err := create(agentPath, file{Kind: kindAgent, Agent: Agent{Cluster: rand.Text(), Sets: []Set{set}}}); err != nil {
		return errors.Join(err, os.Remove(operatorPath))
	}
	return nil
}

// LoadAgent reads an agent.key. If there is none, the error matches [fs.ErrNotExist].
func LoadAgent(path string) (Agent, error) {
	const remedy = "copy agent.key from a host that has it, or run `swarmplace init` if this is the first host"
	f, err := read(path, kindAgent, remedy)
	if err != nil {
		return Agent{}, err
	}
	isShort := func(set Set) bool {
		return len(set.GossipSecret) != secretBytes || len(set.Operator) != ed25519.PublicKeySize || len(set.APISecret) != secretBytes
	}
	if n := len(f.Sets); n == 0 || n > maxSets || f.Cluster == "" || slices.ContainsFunc(f.Sets, isShort) {
		return Agent{}, fmt.Errorf("%s is damaged, since it needs a cluster and 1 to %d whole sets of keys: %s", path, maxSets, remedy)
	}
	return f.Agent, nil
}

// APISecret is what an agent proves to a remote command, which has no agent.key, to show that it is of this cluster.
func APISecret(operator ed25519.PrivateKey) []byte {
	mac := hmac.New(sha256.New, operator.Seed())
	mac.Write([]byte("swarmplace api"))
	return mac.Sum(nil)
}

// LoadOperator reads an operator.key. If there is none, the error matches [fs.ErrNotExist].
func LoadOperator(path string) (Operator, error) {
	return readSigningKeys(path, kindOperator, "copy operator.key from the host where `swarmplace init` was run")
}

// Node returns the agent's own signing key from stateDir, making it on first use.
func Node(stateDir string) (ed25519.PrivateKey, error) {
	path := filepath.Join(stateDir, NodeFile)
	if _, err := os.Lstat(path); err != nil {
		if err := create(path, file{Kind: kindNode, Seeds: [][]byte{random(ed25519.SeedSize)}}); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("%w: give the agent a state directory that it can write", err)
		}
	}
	own, err := readSigningKeys(path, kindNode, "remove it, and the agent makes a new one")
	if err != nil {
		return nil, err
	}
	return own[0], nil
}

// readSigningKeys returns at least one.
func readSigningKeys(path string, want kind, remedy string) (signers []ed25519.PrivateKey, err error) {
	f, err := read(path, want, remedy)
	if err != nil {
		return nil, err
	}
	if len(f.Seeds) == 0 || slices.ContainsFunc(f.Seeds, func(seed []byte) bool { return len(seed) != ed25519.SeedSize }) {
		return nil, fmt.Errorf("%s has no valid signing key: %s", path, remedy)
	}
	for _, seed := range f.Seeds {
		signers = append(signers, ed25519.NewKeyFromSeed(seed))
	}
	return signers, nil
}

func random(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.Read(b) // Documented never to fail.
	return b
}

const (
	fileVersion = 1
	// maxFileBytes stops a wrong path, such as a device, from being read whole.
	maxFileBytes = 64 << 10
)

// kind keeps one key file from being mistaken for another.
type kind string

const (
	kindAgent    kind = "agent"
	kindOperator kind = "operator"
	kindNode     kind = "node"
)

// file is the JSON form of every key file.
type file struct {
	Version int  `json:"version"`
	Kind    kind `json:"kind"`
	Agent
	Seeds [][]byte `json:"ed25519_seeds,omitempty"`
}

// create writes a file that must not exist yet. Unlike a rename, a link never replaces.
func create(path string, f file) error { return write(path, f, os.Link) }

// write puts a file in place whole or not at all.
func write(path string, f file, put func(draft, path string) error) error {
	f.Version = fileVersion
	data, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return fmt.Errorf("encode %s: %w", path, err)
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	draft, err := os.CreateTemp(dir, ".key-*") // Mode 0600.
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	_, err = draft.Write(append(data, '\n'))
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = put(draft.Name(), path)
	}
	if err = errors.Join(err, os.RemoveAll(draft.Name())); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// read never quotes the file in an error, because any of it may be secret.
func read(path string, want kind, remedy string) (file, error) {
	in, err := os.Open(filepath.Clean(path))
	if errors.Is(err, fs.ErrPermission) {
		return file{}, fmt.Errorf("%w: run as the file's owner", err)
	} else if err != nil {
		return file{}, fmt.Errorf("%w: %s", err, remedy)
	}
	defer func() { _ = in.Close() }()
	data, err := io.ReadAll(io.LimitReader(in, maxFileBytes))
	if err != nil {
		return file{}, fmt.Errorf("%w: %s", err, remedy)
	}
	var f file
	// A newer file may not fit this struct, yet its version is still decoded.
	err = json.Unmarshal(data, &f)
	switch {
	case f.Version > fileVersion:
		return file{}, fmt.Errorf("%s has format version %d, and this swarmplace reads version %d: upgrade swarmplace", path, f.Version, fileVersion)
	case err != nil || f.Version < 1:
		return file{}, fmt.Errorf("%s is damaged or is not a swarmplace key file: %s", path, remedy)
	case f.Kind != want:
		return file{}, fmt.Errorf("%s is not the %s key: %s", path, want, remedy)
	}
	return f, nil
}

// Step is a part of a rotation. Agents whose keys are one step apart still understand each other.
type Step string

// The steps, in their order.
const (
	// Add makes new keys, which are accepted but not used.
	Add Step = "add"
	// Use starts using them.
	Use Step = "use"
	// Retire stops accepting the old ones.
	Retire Step = "retire"
)

// NextStep is the only one that [Rotate] takes.
func (a Agent) NextStep() Step {
	switch a.Rotation {
	case Add:
		return Use
	case Use:
		return Retire
	}
	return Add
}

// Rotate takes the keys in dir one step on. If it is interrupted, it can be called again.
func Rotate(dir string, step Step) error {
	agentPath, operatorPath := filepath.Join(dir, AgentFile), filepath.Join(dir, OperatorFile)
	agent, agentErr := LoadAgent(agentPath)
	operator, operatorErr := LoadOperator(operatorPath)
	if err := errors.Join(agentErr, operatorErr); err != nil {
		return err
	}
	if next := agent.NextStep(); step != next {
		return fmt.Errorf("the next step for the keys in %s is `swarmplace rotate %s`", dir, next)
	}
	switch agent.Rotation = step; step {
	case Add:
		set, signer := newSet()
		agent.Sets, operator = []Set{agent.Sets[0], set}, append(operator, signer)
	case Use:
		slices.Reverse(agent.Sets)
	}
	// The retired seed stays, for a coordinator that has missed a step and whose state is still sealed with it.
	sets := agent.Sets
	if step == Retire {
		agent.Sets, agent.Rotation = agent.Sets[:1], ""
	}
	var seeds [][]byte
	for _, set := range sets {
		i := slices.IndexFunc(operator, func(key ed25519.PrivateKey) bool { return set.Operator.Equal(key.Public()) })
		if i < 0 {
			return fmt.Errorf("%s does not belong with %s; use the folder in which the last step, or `swarmplace init`, was run", operatorPath, agentPath)
		}
		seeds = append(seeds, operator[i].Seed())
	}
	if err := write(operatorPath, file{Kind: kindOperator, Seeds: seeds}, os.Rename); err != nil {
		return err
	}
	return write(agentPath, file{Kind: kindAgent, Agent: agent}, os.Rename)
}
