// Package history learns what services and nodes really use, from the agents' reports.
package history

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
	"github.com/swarmplace/swarmplace/metrics"
	"github.com/swarmplace/swarmplace/placement"
)

const (
	// FreshFor allows several missed reports before a node counts as unmeasured.
	FreshFor = 15 * time.Second
	// WarmUp is how long a new container is expected to take to reach its real size.
	WarmUp = time.Minute

	// halfLife keeps a daily cycle in view, and lets a new version show within a week.
	halfLife = 48 * time.Hour
	// recentHalfLife is that of a node's sustained load.
	recentHalfLife = time.Minute
	// provenAfter is how long a node is watched before its past may outweigh its present.
	provenAfter = time.Hour
	// killMargin is how much more memory than it died with a service is taken to need.
	killMargin = 1.25
	// maxEntries bounds each table at some 10 MiB. Those seen longest ago give way.
	maxEntries = 20_000
)

// Book holds the history of one cluster. The zero value is empty.
type Book struct {
	services, images, nodes table
	// days and profiles are keyed by service, and pairs by two.
	days     map[string]*Day
	profiles map[string]*profile
	pairs    map[string]*pair
	// round counts the calls of Record, and orders the entries by when they were seen.
	round uint64
	// kills holds the IDs of the containers whose out-of-memory kill has been counted.
	kills map[string]bool
}

type table map[string]*entry

type entry struct {
	series
	Round uint64 `json:"round"`
	// Image is the repository of a service's image.
	Image string `json:"image,omitempty"`
	// Others is a service's: what all other services use together, and Covariance how its own use goes with that.
	Others     series  `json:"others,omitzero"`
	Covariance amounts `json:"covariance,omitzero"`
	// Outside and recent are a node's.
	Outside series `json:"outside,omitzero"`
	recent  series
}

func (b *Book) entry(t *table, name string) *entry {
	if *t == nil {
		*t = table{}
	}
	if (*t)[name] == nil {
		(*t)[name] = &entry{}
	}
	(*t)[name].Round = b.round
	return (*t)[name]
}

// service starts afresh when a name has passed to another program.
func (b *Book) service(name, image string) *entry {
	e := b.entry(&b.services, name)
	if image = Repository(image); image != "" && e.Image != image {
		if e.Image != "" {
			delete(b.profiles, name)
		}
		*e = entry{Round: b.round, Image: image}
	}
	return e
}

// Repository drops an image's tag and digest, which change with every version.
func Repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		image = image[:colon]
	}
	return placement.ImageKey(image)
}

// Record adds the fresh reports among nodes, as standing for span.
func (b *Book) Record(nodes []wire.NodeLoad, span time.Duration) {
	b.round++
	ofService, ofImage := map[string][]*wire.ContainerLoad{}, map[string][]*wire.ContainerLoad{}
	for i := range nodes {
		node := &nodes[i]
		if node.Age > FreshFor {
			continue
		}
		used := amountsOf(node.Used)
		outside := used
		for j := range node.Containers {
			c := &node.Containers[j]
			if c.Service == "" {
				continue
			}
			for r, amount := range amountsOf(c.Used) {
				outside[r] = max(0, outside[r]-amount)
			}
			if c.Running >= WarmUp {
				ofService[c.Service] = append(ofService[c.Service], c)
				ofImage[Repository(c.Image)] = append(ofImage[Repository(c.Image)], c)
			}
		}
		e := b.entry(&b.nodes, node.NodeID)
		e.add(used, node.UnknownUse, span, halfLife)
		e.recent.add(used, node.UnknownUse, span, recentHalfLife)
		if node.ContainersError == "" {
			e.Outside.add(outside, node.UnknownUse, span, halfLife)
		}
	}
	// Replicas share the span, so the variance has the differences between them too.
	addAll := func(e *entry, replicas []*wire.ContainerLoad) {
		for _, c := range replicas {
			e.add(amountsOf(c.Used), c.Unknown, span/time.Duration(len(replicas)), halfLife)
		}
	}
	var all amounts
	totals := make(map[string]amounts, len(ofService))
	for _, name := range slices.Sorted(maps.Keys(ofService)) {
		var total amounts
		for _, c := range ofService[name] {
			for r, amount := range amountsOf(c.Used) {
				total[r], all[r] = total[r]+amount, all[r]+amount
			}
		}
		totals[name] = total
	}
	for name, replicas := range ofService {
		e := b.service(name, replicas[0].Image)
		e.relate(totals[name], len(replicas), all, span)
		addAll(e, replicas)
	}
	delete(ofImage, "")
	for name, replicas := range ofImage {
		addAll(b.entry(&b.images, name), replicas)
	}
	b.recordKills(nodes)
	for _, t := range []table{b.services, b.images, b.nodes} {
		t.trim()
	}
}

// relate learns whether a service rises when the others do. It comes before its own sample is added.
func (e *entry) relate(total amounts, replicas int, all amounts, span time.Duration) {
	before := e.Others
	for r := range all {
		all[r] = max(0, all[r]-total[r])
	}
	e.Others.add(all, nil, span, halfLife)
	for r := range all {
		share := span.Seconds() / e.Others.Seconds[r]
		e.Covariance[r] = (1 - share) * (e.Covariance[r] + share*(total[r]/float64(replicas)-e.Mean[r])*(all[r]-before.Mean[r]))
	}
}

// together returns how far a replica's use rises when that of the other services is one deviation up.
func (e *entry) together() (rise amounts) {
	for r, covariance := range e.Covariance {
		if variance := e.Others.Variance[r]; variance > 0 && covariance > 0 && e.Others.Seconds[r] >= provenAfter.Seconds() {
			rise[r] = min(covariance/math.Sqrt(variance), math.Sqrt(e.Variance[r]))
		}
	}
	return rise
}

// recordKills raises a service's memory above what it was killed at, since its
// samples can only have shown less than it needs. That fades like any sample.
func (b *Book) recordKills(nodes []wire.NodeLoad) {
	counted := map[string]bool{}
	for i := range nodes {
		for _, kill := range nodes[i].Kills {
			if counted[kill.ContainerID] = true; b.kills[kill.ContainerID] || kill.Service == "" {
				continue
			}
			e := b.service(kill.Service, kill.Image)
			need := killMargin * float64(kill.MemoryBytes)
			e.Mean[placement.Memory], e.Peak[placement.Memory] = max(e.Mean[placement.Memory], need), max(e.Peak[placement.Memory], need)
			e.Seconds[placement.Memory] = max(e.Seconds[placement.Memory], provenAfter.Seconds())
		}
	}
	b.kills = counted
}

func (t table) trim() {
	if len(t) <= maxEntries {
		return
	}
	names := slices.Sorted(maps.Keys(t))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(t[b].Round, t[a].Round) })
	for _, name := range names[maxEntries:] {
		delete(t, name)
	}
}

// Summary returns what has been learned. It shares nothing with the book.
func (b *Book) Summary() wire.History {
	h := wire.History{Services: map[string]wire.ServiceUse{}, Images: map[string]wire.Use{}, Nodes: map[string]wire.NodeUse{}}
	for name, e := range b.services {
		use := wire.ServiceUse{Use: e.summary(), Image: e.Image, Together: e.together().usage()}
		if p := b.profiles[name]; p != nil {
			use.Daily = p.daily()
		}
		h.Services[name] = use
	}
	h.Traffic = b.traffic()
	for name, e := range b.images {
		h.Images[name] = e.summary()
	}
	for id, e := range b.nodes {
		use := wire.NodeUse{Use: e.summary()}
		if e.recent.Seconds[placement.CPU] > 0 {
			use.Sustained = new(e.recent.Mean.usage())
		}
		if e.Outside.Seconds[placement.CPU] >= provenAfter.Seconds() {
			use.Outside = new(e.Outside.summary())
		}
		h.Nodes[id] = use
	}
	return h
}

// ApplyToServices gives each service its own history, or failing that its image's.
func ApplyToServices(h wire.History, services []placement.Service) {
	for i := range services {
		service, image := &services[i], Repository(services[i].Image)
		if own, known := h.Services[service.Name]; known && (own.Image == "" || own.Image == image) {
			service.History = modelOfService(own)
		} else if borrowed, known := h.Images[image]; known {
			service.History = Model(borrowed)
			service.History.Borrowed = true
		}
	}
}

// ApplyToNodes gives each node its sustained load, and the history of what runs outside its services.
func ApplyToNodes(h wire.History, nodes []placement.Node) {
	for i := range nodes {
		node, use := &nodes[i], h.Nodes[nodes[i].ID]
		if use.Sustained != nil {
			node.Sustained = new(*cmp.Or(node.Sustained, &node.Used))
			// Memory and disk space are levels, which one sample shows well.
			for _, r := range []placement.Resource{placement.CPU, placement.Network, placement.DiskIO} {
				node.Sustained.Set(r, min(node.Sustained.Get(r), placement.Resources(*use.Sustained).Get(r)))
			}
		}
		if use.Outside != nil {
			node.Outside = Model(*use.Outside)
		}
	}
}

// Model returns use in the planner's terms.
func Model(use wire.Use) *placement.History {
	return &placement.History{Mean: placement.Resources(use.Mean), Deviation: placement.Resources(use.Deviation), Peak: placement.Resources(use.Peak)}
}

func modelOfService(use wire.ServiceUse) *placement.History {
	model := Model(use.Use)
	if model.Together = placement.Resources(use.Together); use.Daily != nil {
		model.Daily = &placement.Daily{Replicas: use.Daily.Replicas}
		for h, hourly := range use.Daily.Use {
			model.Daily.Use[h] = placement.Resources(hourly)
		}
	}
	return model
}

// series is a running mean, variance and peak of every resource. It ages by the
// time that it has watched, so a service that is removed keeps its size, and no clock matters.
type series struct {
	// Seconds is the weight of all samples so far, each faded by its age.
	Seconds  amounts `json:"seconds"`
	Mean     amounts `json:"mean"`
	Variance amounts `json:"variance"`
	Peak     amounts `json:"peak"`
}

// amounts is indexed by [placement.Resource].
type amounts [5]float64

func amountsOf(use metrics.Usage) (a amounts) {
	for r := range a {
		a[r] = float64(placement.Resources(use).Get(placement.Resource(r)))
	}
	return a
}

func (a amounts) usage() metrics.Usage {
	var use placement.Resources
	for r, amount := range a {
		use.Set(placement.Resource(r), int64(math.Round(amount)))
	}
	return metrics.Usage(use)
}

// add takes a sample that stands for span. A resource in unknown keeps its figures.
func (s *series) add(use amounts, unknown map[metrics.Resource]string, span, halfLife time.Duration) {
	kept := math.Exp2(-span.Seconds() / halfLife.Seconds())
	for r, name := range metricNames {
		if _, isUnknown := unknown[name]; isUnknown {
			continue
		}
		s.Seconds[r] = s.Seconds[r]*kept + span.Seconds()
		share := span.Seconds() / s.Seconds[r]
		change := use[r] - s.Mean[r]
		s.Mean[r] += share * change
		s.Variance[r] = (1 - share) * (s.Variance[r] + share*change*change)
		s.Peak[r] = max(use[r], s.Mean[r]+kept*(s.Peak[r]-s.Mean[r]))
	}
}

var metricNames = [...]metrics.Resource{metrics.CPU, metrics.Memory, metrics.Network, metrics.Disk, metrics.DiskIO}

func (s *series) summary() wire.Use {
	var deviation amounts
	for r, variance := range s.Variance {
		deviation[r] = math.Sqrt(variance)
	}
	return wire.Use{Mean: s.Mean.usage(), Deviation: deviation.usage(), Peak: s.Peak.usage()}
}

func (s *series) isSane() bool {
	for r := range s.Mean {
		if !(s.Seconds[r] >= 0 && s.Variance[r] >= 0 && s.Variance[r] < 1<<106) {
			return false
		}
	}
	return wire.CheckUsage(s.Mean.usage()) == nil && wire.CheckUsage(s.Peak.usage()) == nil
}
