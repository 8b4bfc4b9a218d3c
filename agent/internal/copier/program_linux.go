package copier

import (
	"encoding/json"
	"io"
	"os"
	"time"

	"github.com/swarmplace/swarmplace/agent/internal/volumesync"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// This is here, and not in a command, so that it holds for any program with an agent in it.
func init() {
	if len(os.Args) == 2 && os.Args[0] == programPath {
		runProgram(job(os.Args[1]))
		os.Exit(0)
	}
}

// runProgram talks to the other side on standard input and output, and writes its status to standard error.
func runProgram(j job) {
	var progress volumesync.Progress
	var sum string
	conn, ended := struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stdout}, make(chan error)
	go func() {
		var err error
		switch j {
		case jobSend, jobSendFinal:
			sum, err = volumesync.Send(volumePath, conn, j == jobSendFinal, &progress)
		case jobReceive, jobReplace:
			err = volumesync.Receive(volumePath, conn, j == jobReceive)
		case jobSum:
			sum, err = volumesync.Sum(volumePath)
		}
		ended <- err
	}()
	status := func() wire.CopyStatus {
		return wire.CopyStatus{
			Begun: progress.Begun.Load(), Entries: progress.Entries.Load(), Bytes: progress.Bytes.Load(),
			ChangedBytes: progress.ChangedBytes.Load(), Sockets: progress.Sockets.Load(),
		}
	}
	out := json.NewEncoder(os.Stderr)
	for beats := time.Tick(wire.CopyBeat / 2); ; {
		select {
		case <-beats:
			_ = out.Encode(status()) // the agent notices the silence
		case err := <-ended:
			last := status().Ended(err)
			last.Sum = sum
			_ = out.Encode(last)
			return
		}
	}
}
