package eventlog

import (
	"fmt"
	"testing"
	"time"
)

func scaling(service string) Event {
	return Event{Kind: Scale, Changes: []Change{{Service: service}}}
}

func TestTheLogIsBoundedAndOneServiceCannotFillIt(t *testing.T) {
	var log Log
	log.Add(scaling("quiet"))
	for range 2 * maxEvents {
		log.Add(scaling("noisy"))
	}
	if len(log.Events) != maxAlike+1 || log.Events[0].Changes[0].Service != "quiet" {
		t.Errorf("it has %d events, from %+v", len(log.Events), log.Events[0])
	}
	for i := range maxEvents + 1 {
		log.Add(scaling(fmt.Sprint(i)))
	}
	if len(log.Events) != maxEvents || log.Events[0].Changes[0].Service != "1" {
		t.Errorf("it has %d events, from %+v", len(log.Events), log.Events[0])
	}
}

func TestAFailoverThatHasLeftTheLogDoesNotComeBack(t *testing.T) {
	view := View{Now: time.Unix(1, 0), Subjects: map[Subject]Sighting{}}
	view.Failovers = []Event{{At: time.Unix(2, 0), Kind: Failover, Changes: []Change{{Service: "web", Task: "t"}}}}
	var log Log
	log.CatchUp(view)
	if log.CatchUp(view); len(log.Events) != 1 {
		t.Fatalf("it has %+v", log.Events)
	}
	for i := range maxEvents {
		log.Add(scaling(fmt.Sprint(i)))
	}
	before := log.Generation
	if log.CatchUp(view); log.Generation != before {
		t.Errorf("it has added %+v", log.Events[len(log.Events)-1])
	}
}
