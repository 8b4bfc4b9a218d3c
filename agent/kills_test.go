package agent

import (
	"testing"

	"github.com/moby/moby/api/types/events"
)

func TestAKillIsFoundWithoutTheEnginesWord(t *testing.T) {
	event := func(action events.Action, key, value string) events.Message {
		return events.Message{Action: action, Actor: events.Actor{ID: "a", Attributes: map[string]string{key: value}}}
	}
	killed := event(events.ActionDie, "exitCode", "137")
	for name, test := range map[string]struct {
		kernelKills uint64
		areOld      bool
		events      []events.Message
		want        int
	}{
		"the kernel killed it":        {1, false, []events.Message{killed}, 1},
		"after a signal to reload":    {1, false, []events.Message{event(events.ActionKill, "signal", "1"), killed}, 1},
		"the engine killed it":        {1, false, []events.Message{event(events.ActionKill, "signal", "9"), killed}, 0},
		"the engine, then the kernel": {1, false, []events.Message{event(events.ActionKill, "signal", "9"), killed, killed}, 1},
		"the engine has said so":      {1, false, []events.Message{{Action: events.ActionOOM, Actor: killed.Actor}, killed}, 0},
		"someone else killed it":      {0, false, []events.Message{killed}, 0},
		"it failed":                   {1, false, []events.Message{event(events.ActionDie, "exitCode", "1")}, 0},
		"one kill and two deaths":     {1, false, []events.Message{killed, killed}, 1},
		"an old kill":                 {1, true, []events.Message{killed}, 0},
	} {
		count, found := uint64(7), 0
		watch := newKillWatch(func() uint64 { return count })
		if count += test.kernelKills; test.areOld {
			watch.forget()
		}
		for _, event := range test.events {
			if watch.isOutOfMemory(event) {
				found++
			}
		}
		if found != test.want {
			t.Errorf("%s: found %d kills, want %d", name, found, test.want)
		}
	}
}
