package autopilot

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/swarmplace/swarmplace/placement"
)

// waiting counts the replicas of a service that have no node.
func waiting(s *placement.Service) int {
	if s.Mode != placement.Replicated || s.OneShot {
		return 0
	}
	return max(0, s.Replicas-s.Finished-len(s.Running))
}

// roomForPending returns what lets in the most important service that has long had a task without a node, or nil.
func (l *look) roomForPending(ctx context.Context) (*placement.MovePlan, error) {
	var due []*placement.Service
	for i := range l.snapshot.Services {
		service := &l.snapshot.Services[i]
		// The planner knows where named volumes are. Other data may be on the node that died.
		mayLoseData := service.KeepsData() && (service.LocalData || len(service.Volumes) == 0)
		if waiting(service) > 0 && !mayLoseData && isImportant(service, l.snapshot.Services) && l.isDue(concern{service.Name, pending}) {
			due = append(due, service)
		}
	}
	slices.SortStableFunc(due, func(a, b *placement.Service) int { return cmp.Compare(b.Importance(), a.Importance()) })
	for _, service := range due {
		for _, count := range slices.Compact([]int{waiting(service), 1}) {
			if room, err := l.roomFor(ctx, service, count); room != nil || err != nil {
				return room, err
			}
		}
	}
	return nil, nil //nolint:nilnil // There is often nothing to do.
}

// isImportant reports whether labels put a service above the default, or above one that can yield.
func isImportant(service *placement.Service, all []placement.Service) bool {
	return service.Importance() > 0 || slices.ContainsFunc(all, func(other placement.Service) bool { return givesWay(&other, service) })
}

func givesWay(service, to *placement.Service) bool {
	return service.Spare() > 0 && service.Importance() < to.Importance()
}

// roomFor plans for so many of a service's waiting replicas, as for a scale-up.
func (l *look) roomFor(ctx context.Context, service *placement.Service, count int) (*placement.MovePlan, error) {
	snapshot, request := asScaleUp(l.snapshot, service, count)
	// A pending task that cannot yield may take the room first. That is no reason to leave this one out, so the next look makes more.
	for i := range snapshot.Services {
		if other := &snapshot.Services[i]; waiting(other) > 0 && (!givesWay(other, service) || other.Spare() < waiting(other)) {
			other.Replicas, other.Updating, other.Pending = other.Replicas-waiting(other), true, false
		}
	}
	bounds := placement.MoveRequest{Seamless: true, Allow: func(move placement.Move, cause placement.Cause) bool { return l.limits.whyNever(move, cause) == "" }}
	room, err := placement.MakeRoom(ctx, snapshot, request, bounds, l.Policy.Options)
	if len(room.Steps)+len(room.Yields) == 0 {
		return nil, err
	}
	return &room.MovePlan, nil
}

// asScaleUp returns a cluster in which a service lacks nothing, and a request for so many more replicas of it.
func asScaleUp(snapshot placement.Snapshot, service *placement.Service, count int) (placement.Snapshot, placement.Request) {
	running := *service
	running.Replicas -= waiting(service)
	wanted := running
	wanted.Replicas, wanted.Running = running.Replicas+count, nil
	snapshot.Services = slices.Clone(snapshot.Services)
	snapshot.Services[slices.IndexFunc(snapshot.Services, func(s placement.Service) bool { return s.Name == service.Name })] = running
	return snapshot, placement.Request{Services: []placement.Service{wanted}}
}

// Regains returns how many of the replicas that a service has yielded there is room for. That
// is none while a more important service has a task that is about to take the room.
func Regains(ctx context.Context, snapshot placement.Snapshot, service *placement.Service, options placement.Options) (int, error) {
	fitting := func(service *placement.Service, count int) (int, error) {
		before, request := asScaleUp(snapshot, service, count)
		plan, err := placement.Place(ctx, before, request, options)
		if err != nil {
			return 0, err
		}
		return count - plan.Services[0].Unplaced, nil
	}
	if service.Owed() == 0 || waiting(service) > 0 {
		return 0, nil
	}
	for i := range snapshot.Services {
		if other := &snapshot.Services[i]; waiting(other) > 0 && other.Importance() > service.Importance() {
			if count, err := fitting(other, 1); count > 0 || err != nil {
				return 0, err
			}
		}
	}
	return fitting(service, service.Owed())
}

// RoomFor says whether the automatic mode may now make room for services that grow, and within what bounds.
func (p Policy) RoomFor(now time.Time, growing []*placement.Service, snapshot placement.Snapshot, past []Decision) (_ placement.MoveRequest, isAllowed bool) {
	limits := readLimits(now, p, past, nil)
	bounds := placement.MoveRequest{Seamless: true, Allow: func(move placement.Move, cause placement.Cause) bool {
		return limits.whyNever(move, cause) == "" && (cause == placement.CauseYield || limits.spent < p.MovesPerHour)
	}}
	return bounds, !p.Quiet.Contains(now) && slices.ContainsFunc(growing, func(s *placement.Service) bool { return isImportant(s, snapshot.Services) })
}
