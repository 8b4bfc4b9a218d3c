package swarm

import (
	"context"
	"fmt"
	"strings"

	"github.com/moby/moby/client"

	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/logstream"
)

// Logs implements [backend.Backend].
func (b *Backend) Logs(ctx context.Context, name string, options backend.LogOptions, emit func(backend.LogLine)) error {
	state, err := b.observe(ctx)
	if err != nil {
		return err
	}
	service := state.service(name)
	if service == nil {
		return backend.NoSuchService(name)
	}
	request := client.ServiceLogsOptions(logstream.Options(options.Since, options.Tail))
	request.Follow, request.Details = options.Follow, true
	stream, err := b.docker.ServiceLogs(ctx, service.ID, request)
	if err != nil {
		return fmt.Errorf("read the logs of %s: %w", name, err)
	}
	defer stream.Close()
	container := service.Spec.TaskTemplate.ContainerSpec
	return logstream.Read(stream, container != nil && container.TTY, func(line logstream.Line) {
		details, text, _ := strings.Cut(line.Text, " ")
		entry := backend.LogLine{Task: name, At: line.At, Text: text}
		for detail := range strings.SplitSeq(details, ",") {
			switch key, id, _ := strings.Cut(detail, "="); key {
			case "com.docker.swarm.node.id":
				entry.Node = state.nodeNames[id]
			case "com.docker.swarm.task.id":
				for _, task := range state.tasks[service.ID] {
					if task.ID == id && task.Slot > 0 {
						entry.Task = fmt.Sprintf("%s.%d", name, task.Slot)
					}
				}
			}
		}
		emit(entry)
	})
}
