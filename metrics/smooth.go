package metrics

import (
	"cmp"
	"errors"
	"math"
	"time"
)

// smoothing is the time constant of every average: a step is 63% visible after
// this long and 95% after three times as long, however often samples are taken.
const smoothing = 3 * time.Second

var errFirstReading = errors.New("a rate needs two readings, and this is the first")

// approach moves an exponential average towards a value that held for elapsed.
func approach(average, value float64, elapsed time.Duration) float64 {
	return value + (average-value)*math.Exp(-elapsed.Seconds()/smoothing.Seconds())
}

// rate turns readings of a growing counter into a smoothed rate per second.
type rate struct {
	count   int64
	read    time.Time
	average float64
	known   bool
}

// rateFromZero is the rate of a counter that came into being at start.
func rateFromZero(start time.Time) rate { return rate{read: start, known: true} }

func (r *rate) observe(count int64, now time.Time) (int64, error) {
	// A counter that fell was reset; the average stands until the next reading.
	if elapsed := now.Sub(r.read); !r.read.IsZero() && elapsed > 0 && count >= r.count {
		current := float64(count-r.count) / elapsed.Seconds()
		if r.known {
			current = approach(r.average, current, elapsed)
		}
		r.average, r.known = current, true
	}
	r.count, r.read = count, now
	if !r.known {
		return 0, errFirstReading
	}
	return int64(math.Round(r.average)), nil
}

// duplex measures a link in bits per second of its busier direction, because
// each direction has the link's full speed to itself.
type duplex struct{ received, sent rate }

func (d *duplex) observe(t traffic, now time.Time) (int64, error) {
	received, receivedErr := d.received.observe(t.receivedBytes, now)
	sent, sentErr := d.sent.observe(t.sentBytes, now)
	return 8 * max(received, sent), cmp.Or(receivedErr, sentErr)
}

// level is an amount that rises at once and falls smoothly, because
// understating memory costs more than overstating it.
type level struct {
	value float64
	read  time.Time
}

func (l *level) observe(amount int64, now time.Time) int64 {
	l.value = max(float64(amount), approach(l.value, float64(amount), max(now.Sub(l.read), 0)))
	l.read = now
	return int64(math.Round(l.value))
}
