package memswarm

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/moby/swarmkit/v2/log"
	"github.com/moby/swarmkit/v2/manager/orchestrator/constraintenforcer"
	"github.com/moby/swarmkit/v2/manager/orchestrator/global"
	"github.com/moby/swarmkit/v2/manager/orchestrator/jobs"
	"github.com/moby/swarmkit/v2/manager/orchestrator/replicated"
	"github.com/moby/swarmkit/v2/manager/orchestrator/taskreaper"
	"github.com/moby/swarmkit/v2/manager/scheduler"
	"github.com/sirupsen/logrus"
)

// leader is the loops of one term.
type leader struct {
	stops         []func()
	stopScheduler func()
	running       sync.WaitGroup
}

func (l *leader) start(run, stop func()) {
	l.running.Go(run)
	l.stops = append(l.stops, stop)
}

// ChangeLeader stops every loop, fails API calls for the outage, and starts new loops before it returns.
// Nodes stay ready throughout, and agents report what happened meanwhile at the end.
func (s *Swarm) ChangeLeader(outage time.Duration) {
	old, isOpen := <-s.leader
	if !isOpen {
		return
	}
	s.depose(old)
	time.Sleep(outage)
	s.elect()
}

// HangScheduler stops the scheduler alone, until the next change of leader.
func (s *Swarm) HangScheduler() {
	l := <-s.leader
	l.stopScheduler()
	s.leader <- l
}

func (s *Swarm) elect() {
	silent := logrus.New()
	silent.SetOutput(io.Discard)
	silent.SetLevel(logrus.PanicLevel)
	ctx, cancel := context.WithCancel(log.WithLogger(context.Background(), logrus.NewEntry(silent)))

	var (
		l         leader
		schedule  = scheduler.New(s.store)
		replicas  = replicated.NewReplicatedOrchestrator(s.store)
		globals   = global.NewGlobalOrchestrator(s.store)
		jobRunner = jobs.NewOrchestrator(s.store)
		enforcer  = constraintenforcer.New(s.store)
		reaper    = taskreaper.New(s.store)
	)
	// The context ends first, so that no waiting restart acts for a deposed leader.
	l.start(func() { s.agent.run(ctx) }, cancel)
	l.stopScheduler = sync.OnceFunc(schedule.Stop)
	l.start(func() { s.check(schedule.Run(ctx)) }, l.stopScheduler)
	l.start(func() { s.check(replicas.Run(ctx)) }, replicas.Stop)
	l.start(func() { s.check(globals.Run(ctx)) }, globals.Stop)
	l.start(func() { jobRunner.Run(ctx) }, jobRunner.Stop)
	l.start(enforcer.Run, enforcer.Stop)
	l.start(func() { reaper.Run(ctx) }, reaper.Stop)
	s.hasLeader.Store(true)
	s.leader <- &l
}

func (s *Swarm) depose(l *leader) {
	s.hasLeader.Store(false)
	for _, stop := range l.stops {
		stop()
	}
	l.running.Wait()
}
