package autopilot

import (
	"errors"
	"strings"
	"time"
)

// Hours is a stretch of every day, which may pass midnight. The zero value is none. It can be a flag.
type Hours struct{ from, until time.Duration }

const clockLayout = "15:04"

// Set reads a stretch such as "22:00-06:00". An empty text is none.
func (h *Hours) Set(text string) error {
	if text == "" {
		*h = Hours{}
		return nil
	}
	first, second, _ := strings.Cut(text, "-")
	from, fromErr := time.Parse(clockLayout, strings.TrimSpace(first))
	until, untilErr := time.Parse(clockLayout, strings.TrimSpace(second))
	if fromErr != nil || untilErr != nil || from.Equal(until) {
		return errors.New("give two different times of day, such as 08:00-18:00")
	}
	*h = Hours{sinceMidnight(from), sinceMidnight(until)}
	return nil
}

func sinceMidnight(t time.Time) time.Duration {
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

func (h *Hours) String() string {
	if *h == (Hours{}) {
		return ""
	}
	return time.Time{}.Add(h.from).Format(clockLayout) + "-" + time.Time{}.Add(h.until).Format(clockLayout)
}

// Type names the flag's value.
func (h *Hours) Type() string { return "from-until" }

// Contains goes by t's own time zone.
func (h *Hours) Contains(t time.Time) bool {
	now := sinceMidnight(t)
	if h.from > h.until {
		return now >= h.from || now < h.until
	}
	return now >= h.from && now < h.until
}
