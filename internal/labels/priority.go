package labels

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/swarmplace/swarmplace/placement"
)

func numberHint(name string, lowest int64, field func(*placement.Service) **int) hint {
	return hint{
		name: name,
		read: func(service *placement.Service, _, value string) error {
			number, err := strconv.ParseInt(strings.TrimSpace(value), 10, 32)
			if err != nil || number < lowest {
				return fmt.Errorf("%q is not a whole number from %d to %d", value, lowest, math.MaxInt32)
			}
			*field(service) = new(int(number))
			return nil
		},
		write: func(service *placement.Service, labels map[string]string) {
			if number := *field(service); number != nil {
				labels[Prefix+name] = strconv.Itoa(*number)
			}
		},
	}
}

// Yielded is the label in which swarmplace records what a service has given up. It is
// written together with the lower count, so that no crash can leave one without the other.
const Yielded = Prefix + "yielded"

const yieldedVersion = 1

type yieldedJSON struct {
	Version  int      `json:"version"`
	Replicas int      `json:"replicas"`
	Of       int      `json:"of"`
	For      []string `json:"for,omitempty"`
}

func readYielded(service *placement.Service, _, value string) error {
	var stored yieldedJSON
	err := json.Unmarshal([]byte(value), &stored)
	switch {
	case stored.Version > yieldedVersion:
		return fmt.Errorf("it has format %d, and this swarmplace reads up to %d; upgrade swarmplace", stored.Version, yieldedVersion)
	case err != nil || stored.Version < 1 || stored.Replicas < 0 || stored.Of < stored.Replicas:
		return errors.New("it is swarmplace's own record, and is damaged; remove it, and check the service's count")
	}
	service.Yielded = &placement.Yielded{Replicas: stored.Replicas, Of: stored.Of, For: stored.For}
	return nil
}

func writeYielded(service *placement.Service, labels map[string]string) {
	if y := service.Yielded; y != nil {
		encoded, _ := json.Marshal(yieldedJSON{yieldedVersion, y.Replicas, y.Of, y.For}) // it is plain data
		labels[Yielded] = string(encoded)
	}
}
