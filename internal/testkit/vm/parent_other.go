//go:build !linux

package vm

import "os/exec"

func endWithParent(*exec.Cmd) {}
