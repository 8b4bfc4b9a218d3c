//go:build !linux

package lab

import (
	"context"
	"os"
)

func lockDir(context.Context, string, func()) (*os.File, error) {
	return nil, ErrNoEngine
}
