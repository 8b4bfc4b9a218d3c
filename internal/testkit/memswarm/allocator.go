package memswarm

import (
	"reflect"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

// firstDynamicPort is where Swarm starts when it chooses a published port.
const firstDynamicPort = 30000

// allocateService gives a service the endpoint that its spec asks for, without addresses.
// As in a real Swarm, that is a write of its own and raises the service's version.
func (a *agent) allocateService(tx store.Tx, id string) error {
	service := store.GetService(tx, id)
	if service == nil {
		return nil
	}
	spec, old := service.Spec.Endpoint, service.Endpoint
	needsNone := old == nil && spec == nil && len(service.Spec.Task.Networks) == 0
	if needsNone || old != nil && reflect.DeepEqual(old.Spec, spec) {
		return nil
	}
	service.Endpoint = &api.Endpoint{Spec: spec.Copy()}
	if spec != nil {
		service.Endpoint.Ports = spec.Copy().Ports
	}
	for _, port := range service.Endpoint.Ports {
		if port.PublishedPort == 0 && port.PublishMode == api.PublishModeIngress {
			port.PublishedPort = a.choosePort(port, old)
		}
	}
	return store.UpdateService(tx, service)
}

// choosePort keeps the port that the old endpoint published for the same target, or takes a new one.
func (a *agent) choosePort(wanted *api.PortConfig, old *api.Endpoint) uint32 {
	if old != nil {
		for _, port := range old.Ports {
			isSame := port.TargetPort == wanted.TargetPort && port.Protocol == wanted.Protocol
			if isSame && port.PublishMode == api.PublishModeIngress {
				return port.PublishedPort
			}
		}
	}
	a.lastPort = max(a.lastPort+1, firstDynamicPort)
	return a.lastPort
}

// allocateTask hands a new task to the scheduler, which reads host ports from the task's endpoint.
func (a *agent) allocateTask(tx store.Tx, task *api.Task) error {
	if task.DesiredState > api.TaskStateCompleted {
		return nil
	}
	if err := a.allocateService(tx, task.ServiceID); err != nil {
		return err
	}
	if service := store.GetService(tx, task.ServiceID); service != nil {
		task.Endpoint = service.Endpoint
	}
	setState(task, api.TaskStatePending)
	return store.UpdateTask(tx, task)
}

func hostPorts(task *api.Task) []*api.PortConfig {
	if task.Endpoint == nil {
		return nil
	}
	var ports []*api.PortConfig
	for _, port := range task.Endpoint.Ports {
		if port.PublishMode == api.PublishModeHost {
			ports = append(ports, port)
		}
	}
	return ports
}
