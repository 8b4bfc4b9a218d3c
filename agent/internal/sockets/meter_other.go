//go:build !linux

package sockets

import "errors"

// Meter needs Linux.
type Meter struct{}

// Open fails.
func Open(string) (*Meter, error) { return nil, errors.ErrUnsupported }

// Read fails.
func (*Meter) Read() (Reading, error) { return Reading{}, errors.ErrUnsupported }

// Close does nothing.
func (*Meter) Close() {}
