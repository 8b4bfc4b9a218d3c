package backend

import (
	"maps"
	"slices"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/coordinator/internal/images"
	"github.com/swarmplace/swarmplace/internal/badinput"
)

// Request is what a deploy, a rollback or a scaling asks for. One of Stack, Rollback and Scale is set.
type Request struct {
	Stack *compose.Stack
	// Rollback names a stack, and Scale is keyed by service.
	Rollback string
	Scale    map[string]uint64
	DeployOptions
	Images *images.Resolver
	// DryRun says that the deployment will not be applied.
	DryRun bool
}

// StackName is empty for a scaling.
func (r Request) StackName() string {
	if r.Stack != nil {
		return r.Stack.Name
	}
	return r.Rollback
}

// Scaled returns the services of [Request.Scale] with their new counts. running returns a copy of a running spec, or nil.
func Scaled(replicas map[string]uint64, running func(name string) *swarm.ServiceSpec) (*compose.Stack, error) {
	stack := &compose.Stack{}
	for _, name := range slices.Sorted(maps.Keys(replicas)) {
		spec := running(name)
		switch {
		case spec == nil:
			return nil, NoSuchService(name)
		case spec.Mode.Replicated == nil:
			return nil, badinput.Errorf("%s is a global service or a job, and has no replica count to set", name)
		}
		spec.Mode.Replicated.Replicas = new(replicas[name])
		stack.Services = append(stack.Services, *spec)
	}
	return stack, nil
}

// NoSuchService is the error for a name that nothing has.
func NoSuchService(name string) error {
	return badinput.Errorf("there is no service named %s; `swarmplace ps` lists what runs", name)
}

// NoEarlierVersion is the error for a [Request.Rollback] with nothing to return to.
func NoEarlierVersion(stack string) error {
	return badinput.Errorf("there is no earlier version of a stack named %s to return to", stack)
}

// NoSuchStack is the error for a name that no service's stack has.
func NoSuchStack(name string) error {
	return badinput.Errorf("there is no stack named %s; `swarmplace ps` lists what runs", name)
}
