package keys

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/swarmplace/swarmplace/internal/testkit/compat"
)

func TestCompatKeyFiles(t *testing.T) {
	for _, release := range compat.Releases {
		node, err := Node(release.Path(t, "state"))
		if err != nil {
			t.Fatal(err)
		}
		lines := []string{fmt.Sprintf("node: public key %x", node.Public())}
		for _, stage := range []string{"init", "add", "use", "retire"} {
			dir := release.Path(t, "keys/"+stage)
			agent, agentErr := LoadAgent(filepath.Join(dir, AgentFile))
			operator, operatorErr := LoadOperator(filepath.Join(dir, OperatorFile))
			if err := errors.Join(agentErr, operatorErr); err != nil {
				t.Fatal(err)
			}
			lines = append(lines, fmt.Sprintf("%s: cluster %s, digest %s, next step %s", stage, agent.Cluster, agent.Digest(), agent.NextStep()))
			for i, set := range agent.Sets {
				lines = append(lines, fmt.Sprintf("%s: set %d: gossip %x, operator %x, API %x", stage, i, set.GossipSecret, set.Operator, set.APISecret))
			}
			for i, key := range operator {
				lines = append(lines, fmt.Sprintf("%s: signer %d: public key %x, API %x", stage, i, key.Public(), APISecret(key)))
			}
		}
		release.Check(t, "keys", lines)
	}
}
