package lease

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

var errOutage = errors.New("the Swarm has no leader")

// oneConfig holds at most one config, under Swarm's rules for names and versions.
type oneConfig struct {
	mu     sync.Mutex
	config *swarm.Config
	index  uint64
}

func (s *oneConfig) write(id string, spec swarm.ConfigSpec) {
	s.index++
	s.config = &swarm.Config{ID: id, Meta: swarm.Meta{Version: swarm.Version{Index: s.index}, UpdatedAt: time.Now()}, Spec: spec}
}

func (s *oneConfig) has(id string) bool {
	return s.config != nil && (id == s.config.ID || id == s.config.Spec.Name)
}

// labels returns the lock's labels, or nil if it is free.
func (s *oneConfig) labels() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.config == nil {
		return nil
	}
	return maps.Clone(s.config.Spec.Labels)
}

// plant stores a config as some other program would.
func (s *oneConfig) plant(labels map[string]string) {
	s.write("planted", swarm.ConfigSpec{Annotations: swarm.Annotations{Name: ConfigName, Labels: labels}})
}

// link is one process's way to the store, on which faults can be injected.
type link struct {
	*oneConfig
	// down makes every call fail, and hung makes every call wait for its context.
	down, hung atomic.Bool
	// beforeUpdate and beforeRemove run between a read and the write that follows it.
	beforeUpdate, beforeRemove func()
}

func (l *link) call(ctx context.Context, act func() error) error {
	switch {
	case l.hung.Load():
		<-ctx.Done()
		return ctx.Err()
	case l.down.Load():
		return errOutage
	case ctx.Err() != nil:
		return ctx.Err()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return act()
}

func (l *link) ConfigCreate(ctx context.Context, options client.ConfigCreateOptions) (result client.ConfigCreateResult, err error) {
	err = l.call(ctx, func() error {
		if l.config != nil {
			return errdefs.ErrConflict
		}
		result.ID = "config-" + strconv.FormatUint(l.index, 10)
		l.write(result.ID, options.Spec)
		return nil
	})
	return result, err
}

func (l *link) ConfigInspect(ctx context.Context, id string, _ client.ConfigInspectOptions) (result client.ConfigInspectResult, err error) {
	err = l.call(ctx, func() error {
		if !l.has(id) {
			return errdefs.ErrNotFound
		}
		result.Config = *l.config
		return nil
	})
	return result, err
}

func (l *link) ConfigUpdate(ctx context.Context, id string, options client.ConfigUpdateOptions) (client.ConfigUpdateResult, error) {
	if l.beforeUpdate != nil {
		l.beforeUpdate()
	}
	return client.ConfigUpdateResult{}, l.call(ctx, func() error {
		switch {
		case !l.has(id):
			return errdefs.ErrNotFound
		case options.Version != l.config.Version:
			return errors.New("rpc error: code = Unknown desc = update out of sequence")
		}
		l.write(l.config.ID, options.Spec)
		return nil
	})
}

func (l *link) ConfigRemove(ctx context.Context, id string, _ client.ConfigRemoveOptions) (client.ConfigRemoveResult, error) {
	if l.beforeRemove != nil {
		l.beforeRemove()
	}
	return client.ConfigRemoveResult{}, l.call(ctx, func() error {
		if !l.has(id) {
			return errdefs.ErrNotFound
		}
		l.config = nil
		return nil
	})
}

// inBubble runs test on virtual time, with an empty store.
func inBubble(t *testing.T, test func(*testing.T, *oneConfig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &oneConfig{}) })
}

func acquire(t *testing.T, via *link, operation string) *Lease {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*Expiry)
	defer cancel()
	held, err := (&Contender{Store: via, Operation: operation}).Acquire(ctx, func(string) {})
	must(t, err)
	t.Cleanup(held.Abandon)
	return held
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestHoldersTakeTurns(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		const contenders = 5
		var inside, served atomic.Int32
		var group sync.WaitGroup
		for range contenders {
			group.Go(func() {
				held, err := (&Contender{Store: &link{oneConfig: s}, Operation: "deploy"}).Acquire(t.Context(), func(string) {})
				if err != nil {
					t.Error(err)
					return
				}
				if n := inside.Add(1); n != 1 || held.Interrupted != "" {
					t.Errorf("%d holders at once, after interrupting %q", n, held.Interrupted)
				}
				time.Sleep(2 * Expiry)
				inside.Add(-1)
				if held.Release(t.Context()) == nil {
					served.Add(1)
				}
			})
		}
		group.Wait()
		if served.Load() != contenders || s.labels() != nil {
			t.Errorf("%d of %d released the lock, leaving %v", served.Load(), contenders, s.labels())
		}
	})
}

func TestRenewalKeepsOthersWaiting(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		held := acquire(t, &link{oneConfig: s}, "deploy shop") // whose context has ended by now
		ctx, cancel := context.WithTimeout(t.Context(), 10*Expiry+retryEvery/2)
		defer cancel()
		var told []string
		_, err := (&Contender{Store: &link{oneConfig: s}, Operation: "rm"}).Acquire(ctx, func(other string) { told = append(told, other) })
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "deploy shop") {
			t.Errorf("got %v, want a time-out that names the holder", err)
		}
		if !slices.Equal(told, []string{"deploy shop"}) {
			t.Errorf("was told of %q, want the holder once", told)
		}
		must(t, held.Check(t.Context()))
	})
}

func TestClaimsLetOthersGoAheadUnlessTheyConflict(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		first := acquire(t, &link{oneConfig: s}, "deploy shop")
		must(t, first.Claim(t.Context(), "shop_web"))
		started := time.Now()
		second := acquire(t, &link{oneConfig: s}, "deploy blog")
		if time.Since(started) > 0 || !slices.Equal(second.Others, []Holder{{"deploy shop", "shop_web"}}) {
			t.Errorf("after %s it found %v", time.Since(started), second.Others)
		}
		must(t, second.Claim(t.Context(), "blog_web"))

		time.AfterFunc(time.Minute, func() { _ = first.Release(t.Context()) })
		var told []string
		rival := &Contender{Store: &link{oneConfig: s}, Operation: "scale", Conflict: func(claim string) string {
			return map[string]string{"shop_web": claim}[claim]
		}}
		third, err := rival.Acquire(t.Context(), func(other string) { told = append(told, other) })
		must(t, err)
		if time.Since(started) < time.Minute || !slices.Equal(told, []string{"deploy shop, which holds shop_web"}) {
			t.Errorf("after %s it was told %q", time.Since(started), told)
		}
		if must(t, second.Release(t.Context())); s.labels() == nil {
			t.Error("the lock was removed under a holder")
		}
		if must(t, third.Release(t.Context())); s.labels() != nil {
			t.Errorf("the last holder left %v", s.labels())
		}
	})
}

func TestNobodyJoinsALockThatIsBeingRemoved(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		via := &link{oneConfig: s}
		last := acquire(t, via, "deploy")
		must(t, last.Claim(t.Context(), "shop_web"))
		via.beforeRemove = func() {
			if joined, _, _ := (&Contender{Store: &link{oneConfig: s}, Operation: "rm"}).TryAcquire(t.Context()); joined != nil {
				joined.Abandon()
				t.Error("one joined")
			}
		}
		must(t, last.Release(t.Context()))
	})
}

func TestCompatALockOfFormat1IsWaitedForAndHandsOverItsJournal(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		s.plant(map[string]string{versionLabel: "1", holderLabel: "OLD", operationLabel: "deploy shop", journalLabel: "half done"})
		// The time before a contender first looks does not count, since clocks are never compared.
		time.Sleep(time.Hour)

		started := time.Now()
		second := acquire(t, &link{oneConfig: s}, "sweep")
		if waited := time.Since(started); waited < Expiry || waited > Expiry+retryEvery {
			t.Errorf("took over after %s, want %s", waited, Expiry)
		}
		if second.Interrupted != "deploy shop" || second.Journal != "half done" {
			t.Errorf("inherited %q with the journal %q", second.Interrupted, second.Journal)
		}
		// Format 1 waits for a lock that has these labels, and refuses to take it over.
		if labels := s.labels(); labels[versionLabel] != "2" || labels[holderLabel] == "" || labels[operationLabel] != "sweep" {
			t.Errorf("the lock is now %v", labels)
		}

		second.Abandon()
		third := acquire(t, &link{oneConfig: s}, "sweep")
		if third.Journal != "half done" {
			t.Errorf("after a second death the journal is %q", third.Journal)
		}
		must(t, third.Release(t.Context()))
		if fresh := acquire(t, &link{oneConfig: s}, "deploy"); fresh.Journal != "" || fresh.Interrupted != "" {
			t.Errorf("after a release, inherited %q with the journal %q", fresh.Interrupted, fresh.Journal)
		}
	})
}

func TestOnlyTheNamedHolderIsTakenOverAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		first := acquire(t, &link{oneConfig: s}, "deploy")
		taken, isUnsure, err := (&Contender{Store: &link{oneConfig: s}, Operation: "sweep", Dead: "another"}).TryTakeOver(t.Context())
		if taken != nil || !isUnsure || err != nil {
			t.Fatalf("for another holder, got %v, %t, %v", taken, isUnsure, err)
		}
		taken, _, err = (&Contender{Store: &link{oneConfig: s}, Operation: "sweep", Dead: first.Holder}).TryTakeOver(t.Context())
		if taken == nil {
			t.Fatalf("no take-over: %v", err)
		}
		defer taken.Abandon()

		// If the first is alive after all, it can neither write nor free the lock.
		for _, err := range []error{first.Claim(t.Context(), "late"), first.Check(t.Context()), first.Release(t.Context())} {
			if !errors.Is(err, ErrLost) {
				t.Errorf("got %v, want ErrLost", err)
			}
		}
		if holders := s.labels()[rosterLabel]; !strings.Contains(holders, taken.Holder) || strings.Contains(holders, "late") {
			t.Errorf("the holders are now %s", holders)
		}
	})
}

func TestADeadHolderIsTakenOverBesideALiveOne(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		for _, operation := range []string{"lives", "dies"} {
			held := acquire(t, &link{oneConfig: s}, operation)
			if must(t, held.Claim(t.Context(), operation)); operation == "dies" {
				held.Abandon()
			}
		}
		sweeper := &Contender{Store: &link{oneConfig: s}, Operation: "sweep"}
		time.Sleep(time.Second / 2) // or its write could lose to a renewal in the same instant
		for started := time.Now(); time.Since(started) <= Expiry; time.Sleep(time.Second) {
			if taken, _, _ := sweeper.TryTakeOver(t.Context()); taken != nil {
				defer taken.Abandon()
				if taken.Interrupted != "dies" || !slices.Equal(taken.Others, []Holder{{"lives", "lives"}}) {
					t.Errorf("it took over from %q, beside %v", taken.Interrupted, taken.Others)
				}
				return
			}
		}
		t.Error("it was not taken over")
	})
}

func TestOneOfTwoTakeOversWins(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		dead := acquire(t, &link{oneConfig: s}, "deploy")
		dead.Abandon()
		var winner *Lease
		slow := &link{oneConfig: s, beforeUpdate: func() {
			winner, _, _ = (&Contender{Store: &link{oneConfig: s}, Operation: "quick", Dead: dead.Holder}).TryTakeOver(t.Context())
		}}
		loser, isUnsure, err := (&Contender{Store: slow, Operation: "slow", Dead: dead.Holder}).TryTakeOver(t.Context())
		if winner == nil || loser != nil || !isUnsure || err != nil {
			t.Fatalf("winner %v; the other got %v, %t, %v", winner, loser, isUnsure, err)
		}
		must(t, winner.Release(t.Context()))
	})
}

func TestALongOutageKeepsALeaseThatNobodyTook(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		via := &link{oneConfig: s}
		held := acquire(t, via, "deploy")
		via.down.Store(true)
		if time.Sleep(2 * Expiry); !errors.Is(held.Check(t.Context()), ErrLost) {
			t.Error("it may write without a renewal")
		}
		via.down.Store(false)
		must(t, errors.Join(held.Check(t.Context()), held.Release(t.Context())))
	})
}

func TestShortOutageKeepsTheLease(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		via := &link{oneConfig: s}
		held := acquire(t, via, "deploy")
		via.down.Store(true)
		time.Sleep(2*renewEvery + time.Second)
		via.down.Store(false)
		time.Sleep(2 * Expiry)
		must(t, held.Release(t.Context()))
	})
}

func TestCutOffHolderStopsBeforeAnotherStarts(t *testing.T) {
	for _, fault := range []string{"down", "hung"} {
		t.Run(fault, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *oneConfig) {
				via := &link{oneConfig: s}
				first := acquire(t, via, "deploy")
				via.down.Store(fault == "down")
				via.hung.Store(fault == "hung")
				second := acquire(t, &link{oneConfig: s}, "sweep")
				if err := first.Check(t.Context()); !errors.Is(err, ErrLost) {
					t.Errorf("at the take-over, the first holder's check gave %v", err)
				}

				via.down.Store(false)
				via.hung.Store(false)
				if err := first.Release(t.Context()); !errors.Is(err, ErrLost) || !strings.Contains(s.labels()[rosterLabel], second.Holder) {
					t.Errorf("back in touch, its release gave %v and left %v", err, s.labels())
				}
			})
		})
	}
}

func TestRemovedLockIsLostAtTheNextRenewal(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		via := &link{oneConfig: s}
		held := acquire(t, via, "deploy")
		_, err := via.ConfigRemove(t.Context(), ConfigName, client.ConfigRemoveOptions{})
		must(t, err)
		time.Sleep(renewEvery)
		synctest.Wait()
		if err := held.Check(t.Context()); !errors.Is(err, ErrLost) {
			t.Errorf("got %v, want ErrLost", err)
		}
	})
}

func TestOutageIsAnErrorAndNotAWait(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		via := &link{oneConfig: s}
		via.down.Store(true)
		if _, err := (&Contender{Store: via, Operation: "deploy"}).Acquire(t.Context(), func(string) {}); !errors.Is(err, errOutage) {
			t.Errorf("got %v, want the outage", err)
		}
	})
}

func TestUnreadableLockIsLeftAlone(t *testing.T) {
	for name, test := range map[string]struct {
		labels map[string]string
		want   string
	}{
		"newer format": {
			map[string]string{versionLabel: strconv.Itoa(formatVersion + 1), holderLabel: "x", operationLabel: "deploy"},
			"a newer swarmplace left deploy unfinished",
		},
		"someone else's config": {map[string]string{"team": "ops"}, "is not swarmplace's lock"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *oneConfig) {
				s.plant(maps.Clone(test.labels))
				held, err := (&Contender{Store: &link{oneConfig: s}, Operation: "rm"}).Acquire(t.Context(), func(string) {})
				if held != nil {
					held.Abandon()
				}
				if err == nil || !strings.Contains(err.Error(), test.want) {
					t.Errorf("got %v, want %q", err, test.want)
				}
				if !maps.Equal(s.labels(), test.labels) {
					t.Errorf("the config is now %v", s.labels())
				}
			})
		})
	}
}

func TestAReadThatHangsDoesNotDelayATakeOver(t *testing.T) {
	inBubble(t, func(t *testing.T, s *oneConfig) {
		acquire(t, &link{oneConfig: s}, "drain").Abandon()
		via := &link{oneConfig: s}
		time.AfterFunc(retryEvery/2, func() { via.hung.Store(true) })
		time.AfterFunc(Expiry-time.Second, func() { via.hung.Store(false) })
		ctx, cancel := context.WithTimeout(t.Context(), Expiry+2*renewEvery)
		defer cancel()
		for contender := (Contender{Store: via, Operation: "sweep"}); ctx.Err() == nil; time.Sleep(retryEvery) {
			if taken, _, _ := contender.TryTakeOver(ctx); taken != nil {
				must(t, taken.Release(ctx))
				return
			}
		}
		t.Error("the lock was not taken over")
	})
}
