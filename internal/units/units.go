// Package units reads and writes quantities the way Docker does: CPUs as a
// decimal number, sizes in binary multiples and link rates in decimal bits.
package units

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// FormatCPUs renders billionths of a CPU as CPUs, to at most three decimals.
func FormatCPUs(nanoCPUs int64) string { return decimal(float64(nanoCPUs)/1e9, 3) }

// FormatBytes renders a size for people, such as "300 MiB". It stays in MiB up
// to 10 GiB, since memory shortfalls are best compared in one unit.
func FormatBytes(bytes int64) string {
	size := float64(bytes)
	switch magnitude := math.Abs(size); {
	case magnitude < 1<<10:
		return decimal(size, 0) + " B"
	case magnitude < 1<<20:
		return decimal(size/(1<<10), 0) + " KiB"
	case magnitude < 10<<30:
		return decimal(size/(1<<20), 0) + " MiB"
	case magnitude < 10<<40:
		return decimal(size/(1<<30), 1) + " GiB"
	default:
		return decimal(size/(1<<40), 1) + " TiB"
	}
}

// FormatBitRate renders a link rate for people, such as "100 Mbit/s".
func FormatBitRate(bitsPerSec int64) string {
	rate := float64(bitsPerSec)
	switch magnitude := math.Abs(rate); {
	case magnitude < 1e6:
		return decimal(rate/1e3, 0) + " kbit/s"
	case magnitude < 1e9:
		return decimal(rate/1e6, 1) + " Mbit/s"
	default:
		return decimal(rate/1e9, 1) + " Gbit/s"
	}
}

func decimal(value float64, places int) string {
	scale := math.Pow10(places)
	return strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64)
}

const (
	nanosPerCPU = 1_000_000_000
	// prefixes are the multiples, in rising order, of both sizes and rates.
	prefixes = "kmgtp"
)

var (
	// The lengths are bounded so that exact arithmetic stays cheap.
	quantityPattern = regexp.MustCompile(`^([+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,2})?)\s*([A-Za-z/]*)$`)
	sizeUnit        = regexp.MustCompile(`^(?i:([kmgtp])i?)?[bB]?$`)
	// "Mb/s" is bits and "MB/s" is bytes, so only there does case matter.
	bitRateUnit = regexp.MustCompile(`^(?i:([kmgtp])?)(?:(?i:bits?(?:/s)?)|bps|b/s)$`)
)

// ParseCPUs reads a number of CPUs, such as "0.5", as billionths of a CPU.
func ParseCPUs(text string) (int64, error) {
	return parse(text, "a number of CPUs, such as 0.5 or 2", func(unit string) (int64, error) {
		switch unit {
		case "":
			return nanosPerCPU, nil
		case "m":
			return 0, errors.New("is in thousandths (500m is 0.5)")
		}
		return 0, errors.New("has a unit")
	})
}

// ParseBytes reads a size, such as "512M", "512MiB" or "2GB". Every multiple
// is binary, and a bare number counts bytes.
func ParseBytes(text string) (int64, error) {
	return parse(text, "a size, such as 512M or 2G", sizeMultiple)
}

// ParseByteRate reads a size per second, such as "200M" or "200MB/s".
func ParseByteRate(text string) (int64, error) {
	return parse(text, "a size per second, such as 50M or 200MB/s", func(unit string) (int64, error) {
		if bitRateUnit.MatchString(unit) {
			return 0, errors.New("is in bits")
		}
		return sizeMultiple(strings.TrimSuffix(unit, "/s"))
	})
}

// ParseBitRate reads a link rate, such as "100Mbit" or "1Gbit/s", as bits per
// second. Multiples are decimal. Only zero may go without a unit.
func ParseBitRate(text string) (int64, error) {
	if number, unit, ok := split(text); ok && unit == "" && number.Sign() == 0 {
		return 0, nil
	}
	return parse(text, "a rate in bits, such as 100Mbit or 1Gbit", func(unit string) (int64, error) {
		match := bitRateUnit.FindStringSubmatch(unit)
		switch {
		case match != nil:
			return multiple(1000, match[1]), nil
		case unit == "":
			return 0, errors.New("has no unit")
		case strings.Contains(unit, "B"):
			return 0, errors.New("is in bytes")
		case sizeUnit.MatchString(unit):
			return 0, errors.New("could be bits or bytes")
		}
		return 0, errUnknownUnit
	})
}

var errUnknownUnit = errors.New("has an unknown unit")

func sizeMultiple(unit string) (int64, error) {
	match := sizeUnit.FindStringSubmatch(unit)
	if match == nil {
		return 0, errUnknownUnit
	}
	return multiple(1024, match[1]), nil
}

func multiple(base int64, prefix string) int64 {
	product := int64(1)
	if prefix != "" {
		for range strings.Index(prefixes, strings.ToLower(prefix)) + 1 {
			product *= base
		}
	}
	return product
}

func split(text string) (number *big.Rat, unit string, ok bool) {
	match := quantityPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return nil, "", false
	}
	number, ok = new(big.Rat).SetString(match[1])
	return number, match[2], ok
}

// parse scales a number by its unit and rounds down, as Docker does. Its
// arithmetic is exact, because a reservation that just fits must not be off by one.
func parse(text, expected string, multipleOf func(unit string) (int64, error)) (int64, error) {
	refuse := func(cause string) (int64, error) {
		return 0, fmt.Errorf("%q %s; write %s", text, cause, expected)
	}
	number, unit, ok := split(text)
	switch {
	case strings.Contains(text, ","):
		return refuse("has a comma, which is ambiguous (use a point for decimals, and nothing between thousands)")
	case !ok:
		return refuse("is not an amount")
	case number.Sign() < 0:
		return refuse("is negative")
	}
	scale, err := multipleOf(unit)
	if err != nil {
		return refuse(err.Error())
	}
	amount := new(big.Int).Mul(number.Num(), big.NewInt(scale))
	amount.Quo(amount, number.Denom())
	switch {
	case !amount.IsInt64():
		return refuse("is too large")
	case amount.Sign() == 0 && number.Sign() != 0:
		return refuse("is too small to tell from 0")
	}
	return amount.Int64(), nil
}

// ExactCPUs writes billionths of a CPU so that [ParseCPUs] reads the same amount back.
func ExactCPUs(nanoCPUs int64) string {
	digits := big.NewRat(nanoCPUs, nanosPerCPU).FloatString(9)
	return strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
}

// ExactBytes writes a size so that [ParseBytes] and [ParseByteRate] read the same amount back.
func ExactBytes(bytes int64) string { return exact(bytes, 1024) }

// ExactBitRate writes a link rate so that [ParseBitRate] reads the same amount back.
func ExactBitRate(bitsPerSec int64) string {
	if bitsPerSec == 0 {
		return "0"
	}
	return exact(bitsPerSec, 1000) + "bit"
}

func exact(amount, base int64) string {
	prefix := ""
	for _, next := range strings.ToUpper(prefixes) {
		if amount == 0 || amount%base != 0 {
			break
		}
		amount, prefix = amount/base, string(next)
	}
	return strconv.FormatInt(amount, 10) + prefix
}
