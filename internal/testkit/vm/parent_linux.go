package vm

import (
	"os/exec"
	"syscall"
)

// endWithParent keeps a test that times out from leaving its guests running.
func endWithParent(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
