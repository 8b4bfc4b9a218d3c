package agent

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/swarmplace/swarmplace/agent/internal/runner"
	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/testkit/compat"
	"github.com/swarmplace/swarmplace/internal/wire"
)

func TestCompatPins(t *testing.T) {
	for _, release := range compat.Releases {
		pinned, err := loadPins(release.Path(t, "state"), slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		var lines []string
		for node, key := range pinned.keys {
			lines = append(lines, fmt.Sprintf("%s: %x", node, key))
		}
		release.Check(t, "pins", lines)
	}
}

// Package engines checks what is under the seal.
func TestCompatWantedState(t *testing.T) {
	for _, release := range compat.Releases {
		host, err := runner.New(nil, "", release.Path(t, "state"), nil)
		if err != nil {
			t.Fatal(err)
		}
		kept, err := host.Do(t.Context(), &wire.Command{Fetch: true}, nil)
		if err != nil {
			t.Fatal(err)
		}
		release.Check(t, "wanted", append(compat.Values(t, "stamp", kept.Held), fmt.Sprintf("sealed: %x", sha256.Sum256(kept.State))))
	}
}

// A plain engine's ID is in the wanted state, and agents of two releases must agree on the rest.
func TestCompatCredentials(t *testing.T) {
	for _, release := range compat.Releases {
		dir := release.Path(t, "keys/init")
		own, ownErr := keys.Node(release.Path(t, "state"))
		shared, sharedErr := keys.LoadAgent(filepath.Join(dir, keys.AgentFile))
		if err := errors.Join(ownErr, sharedErr); err != nil {
			t.Fatal(err)
		}
		c, err := newCredentials(own, shared)
		if err == nil {
			err = c.loadOperator(filepath.Join(dir, keys.OperatorFile))
		}
		if err != nil {
			t.Fatal(err)
		}
		release.Check(t, "credentials", []string{
			"ID: " + c.plainID,
			fmt.Sprintf("warrant: %x", c.warrant()),
			fmt.Sprintf("sides: %s %s %s %s", senderSide, receiverSide, coordinatorSide, operatorSide),
		})
	}
}
