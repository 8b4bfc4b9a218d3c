package keys

import (
	"crypto/ed25519"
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
