package render

import (
	"fmt"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/internal/advice"
	"github.com/swarmplace/swarmplace/internal/labels"
	"github.com/swarmplace/swarmplace/placement"
)

// Advice writes the findings. Reservations come as a snippet for each stack's file.
func (o Output) Advice(found advice.Advice, stackOf func(service string) string) {
	if len(found.Reservations) > 0 {
		o.reservations(found.Reservations, stackOf)
	}
	section := func(title string, findings []advice.Finding) {
		if len(findings) == 0 {
			return
		}
		o.Line("%s", title)
		for _, finding := range findings {
			o.Line("  %s on %s", finding.Service, strings.Join(finding.Nodes, ", "))
		}
		o.Line("")
	}
	section("Local data that is not pinned, so that a failover starts empty elsewhere (add a node.hostname constraint, or label it swarmplace.data):", found.Unpinned)
	section("A volume that may be on one node alone, so it is neither moved nor pinned (label the service swarmplace.data: shared or local):", found.Unlabelled)
	section("Every replica on one node (`swarmplace rebalance` parts them where it can):", found.Crowded)
	if len(found.Peaks) > 0 {
		o.Line("Over the ceiling within a day, going by the services' usual days (the automatic mode moves ahead of that):")
		for _, peak := range found.Peaks {
			o.Line("  %s from %s, reaching %.0f%% %s", peak.Node, peak.From.Format("15:04"), peak.Percent, peak.Resource)
		}
		o.Line("")
	}
	rows := [][]cell{plain("IF LOST", "ABSORBED", "WHAT HAPPENS")}
	for _, loss := range found.Losses {
		verdict, parts := cell{"yes", green}, []string(nil)
		if loss.OverCeiling {
			verdict = cell{"barely", yellow}
		}
		if !absorbs(loss) {
			verdict = cell{"no", red}
		}
		if loss.Fullest != "" {
			parts = append(parts, fmt.Sprintf("%s reaches %.0f%% %s", loss.Fullest, loss.Percent, loss.Resource))
		}
		for _, stuck := range loss.Stuck {
			if stuck.Obstacle == placement.ObstacleData {
				parts = append(parts, stuck.Service+" is without its data")
			} else {
				parts = append(parts, stuck.Service+" finds no room")
			}
		}
		rows = append(rows, []cell{{text: loss.Node}, verdict, {text: strings.Join(parts, "; ")}})
	}
	o.table(rows)
}

func absorbs(loss placement.Loss) bool { return len(loss.Stuck) == 0 && loss.Percent <= 100 }

func (o Output) reservations(list []advice.Reservation, stackOf func(string) string) {
	o.Line("Reservations worth setting, so that Swarm's own failover knows these sizes:")
	heading := ""
	for _, r := range list {
		cpus, memory := labels.FormatAmount(placement.CPU, r.Advised.NanoCPUs), labels.FormatAmount(placement.Memory, r.Advised.MemoryBytes)
		stack := stackOf(r.Service)
		if stack == "" {
			o.Line("")
			o.Line("docker service update --reserve-cpu %s --reserve-memory %s %s", cpus, memory, r.Service)
			heading = ""
			continue
		}
		if stack != heading {
			o.Line("")
			o.Line("# stack %s", stack)
			o.Line("services:")
			heading = stack
		}
		o.Line("  %s:", strings.TrimPrefix(r.Service, stack+"_"))
		o.Line("    deploy:")
		o.Line("      resources:")
		o.Line("        reservations:")
		if r.Advised.NanoCPUs > 0 {
			o.Line("          cpus: %q", cpus)
		}
		if r.Advised.MemoryBytes > 0 {
			o.Line("          memory: %s", memory)
		}
	}
	o.Line("")
}

type reservationJSON struct {
	Service string      `json:"service"`
	Now     amountsJSON `json:"now"`
	Advised amountsJSON `json:"advised"`
}

type findingJSON struct {
	Service string   `json:"service"`
	Nodes   []string `json:"nodes"`
}

type lossJSON struct {
	Node        string      `json:"node"`
	Absorbed    bool        `json:"absorbed"`
	OverCeiling bool        `json:"over_ceiling"`
	Fullest     string      `json:"fullest,omitempty"`
	LoadPercent float64     `json:"load_percent"`
	Stuck       []stuckJSON `json:"stuck"`
}

type peakJSON struct {
	Node        string    `json:"node"`
	From        time.Time `json:"from"`
	Resource    string    `json:"resource"`
	LoadPercent float64   `json:"load_percent"`
}

// AdviceJSON is [Output.Advice] as JSON.
func (o Output) AdviceJSON(found advice.Advice) error {
	findings := func(list []advice.Finding) []findingJSON {
		entries := []findingJSON{}
		for _, finding := range list {
			entries = append(entries, findingJSON{finding.Service, append([]string{}, finding.Nodes...)})
		}
		return entries
	}
	amounts := func(r placement.Reservation) amountsJSON {
		return amountsOf(placement.Resources{NanoCPUs: r.NanoCPUs, MemoryBytes: r.MemoryBytes})
	}
	reservations, losses := []reservationJSON{}, []lossJSON{}
	for _, r := range found.Reservations {
		reservations = append(reservations, reservationJSON{r.Service, amounts(r.Now), amounts(r.Advised)})
	}
	for _, loss := range found.Losses {
		losses = append(losses, lossJSON{loss.Node, absorbs(loss), loss.OverCeiling, loss.Fullest, rounded(loss.Percent), stuckOf(loss.Stuck)})
	}
	peaks := []peakJSON{}
	for _, peak := range found.Peaks {
		peaks = append(peaks, peakJSON{peak.Node, peak.From, peak.Resource.String(), rounded(peak.Percent)})
	}
	return o.json(struct {
		Version      int               `json:"version"`
		Reservations []reservationJSON `json:"reservations"`
		Unpinned     []findingJSON     `json:"unpinned"`
		Unlabelled   []findingJSON     `json:"unlabelled"`
		Crowded      []findingJSON     `json:"crowded"`
		Losses       []lossJSON        `json:"losses"`
		Peaks        []peakJSON        `json:"peaks"`
	}{jsonVersion, reservations, findings(found.Unpinned), findings(found.Unlabelled), findings(found.Crowded), losses, peaks})
}
