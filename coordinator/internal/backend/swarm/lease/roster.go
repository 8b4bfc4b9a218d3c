package lease

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

const (
	formatVersion = 2

	versionLabel   = "swarmplace.version"
	operationLabel = "swarmplace.operation"
	rosterLabel    = "swarmplace.holders"

	// In format 1 the lock had one holder, who kept a journal in it.
	holderLabel  = "swarmplace.holder"
	journalLabel = "swarmplace.journal"
	// jointHolder fills holderLabel, since format 1 takes an empty one for a holder known to be dead.
	jointHolder = "joint"
)

// roster is the content of the lock.
type roster struct {
	// Turn names the holder that may plan, if any.
	Turn    string           `json:"turn,omitempty"`
	Holders map[string]entry `json:"holders"`

	version int
}

// entry is one holder.
type entry struct {
	Operation string `json:"operation"`
	// Renewals rises while the holder lives.
	Renewals uint64 `json:"renewals"`
	// RenewedBy is a time, on the Swarm's clock, that is no earlier than the last renewal. Other holders fill it in.
	RenewedBy time.Time `json:"renewed_by,omitzero"`
	Claim     string    `json:"claim,omitempty"`
	// Journal is that of a holder of format 1, whose lock this one has taken over.
	Journal string `json:"journal,omitempty"`
}

// readRoster reads a lock of any format. One that is not format 2 has a single holder, who has the turn.
func readRoster(config swarm.Config) (roster, error) {
	labels := config.Spec.Labels
	version, err := strconv.Atoi(labels[versionLabel])
	r := roster{version: version}
	if version == formatVersion {
		err = json.Unmarshal([]byte(labels[rosterLabel]), &r)
	} else {
		r.Turn = labels[holderLabel]
		r.Holders = map[string]entry{r.Turn: {Operation: labels[operationLabel], Renewals: config.Version.Index, Journal: labels[journalLabel]}}
	}
	if err != nil || labels[operationLabel] == "" || len(r.Holders) == 0 {
		return r, fmt.Errorf("the config %s is not swarmplace's lock; remove or rename it", config.Spec.Name)
	}
	for name, other := range r.Holders {
		if other.RenewedBy.IsZero() {
			other.RenewedBy = config.UpdatedAt
			r.Holders[name] = other
		}
	}
	return r, nil
}

func (r roster) spec() swarm.ConfigSpec {
	encoded, _ := json.Marshal(r) // it is plain data
	return swarm.ConfigSpec{Annotations: swarm.Annotations{Name: ConfigName, Labels: map[string]string{
		versionLabel: strconv.Itoa(formatVersion), holderLabel: jointHolder,
		operationLabel: describe(r.others("")), rosterLabel: string(encoded),
	}}}
}

// Holder is an operation that shares the lock.
type Holder struct {
	Operation string
	// Claim is what it passed to [Lease.Claim]. It is empty until then.
	Claim string
}

func (r roster) others(self string) (holders []Holder) {
	for _, name := range slices.Sorted(maps.Keys(r.Holders)) {
		if name != self {
			holders = append(holders, Holder{r.Holders[name].Operation, r.Holders[name].Claim})
		}
	}
	return holders
}

func describe(holders []Holder) string {
	var operations []string
	for _, holder := range holders {
		operations = append(operations, holder.Operation)
	}
	return strings.Join(operations, " and ")
}

// Holders returns the operations in a lock's config, dead or alive.
func Holders(config swarm.Config) ([]Holder, error) {
	r, err := readRoster(config)
	return r.others(""), err
}
