package memswarm

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// serveLogs gives what the running tasks printed as they started, with times and details, whatever the options.
func (s *Swarm) serveLogs(w http.ResponseWriter, r *http.Request) {
	service, err := s.inspectService(r)
	if err != nil {
		refuse(w, err)
		return
	}
	for _, host := range s.Hosts() {
		for _, container := range host.Containers {
			for _, variable := range container.Env {
				text, isPrinted := strings.CutPrefix(variable, "PRINT=")
				if !isPrinted || container.Service != service.Spec.Name {
					continue
				}
				line := fmt.Sprintf("%s com.docker.swarm.node.id=%s,com.docker.swarm.service.id=%s,com.docker.swarm.task.id=%s %s\n",
					container.Started.UTC().Format(time.RFC3339Nano), host.ID, service.ID, container.TaskID, text)
				const stdout = 1
				header := binary.BigEndian.AppendUint32([]byte{stdout, 0, 0, 0}, uint32(len(line)))
				_, _ = w.Write(append(header, line...)) // the caller may be gone
			}
		}
	}
}
