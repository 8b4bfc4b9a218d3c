package servicespec

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"

	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/api/types/swarm"
)

// NeverRestarts reports whether a task that ends stays ended.
func NeverRestarts(spec *swarm.ServiceSpec) bool {
	policy := spec.TaskTemplate.RestartPolicy
	return policy != nil && policy.Condition == swarm.RestartPolicyConditionNone
}

// RestartsAlways reports whether Swarm replaces a task of spec even when it exits with 0.
func RestartsAlways(spec *swarm.ServiceSpec) bool {
	policy := spec.TaskTemplate.RestartPolicy
	return !IsJob(spec) && (policy == nil || policy.Condition == "" || policy.Condition == swarm.RestartPolicyConditionAny)
}

// IsJob reports whether the tasks run to an end.
func IsJob(spec *swarm.ServiceSpec) bool {
	return spec.Mode.ReplicatedJob != nil || spec.Mode.GlobalJob != nil
}

// IsGlobal reports whether every eligible node gets a task.
func IsGlobal(spec *swarm.ServiceSpec) bool {
	return spec.Mode.Global != nil || spec.Mode.GlobalJob != nil
}

// Replicas is 1 for a service that gives no count.
func Replicas(spec *swarm.ServiceSpec) uint64 {
	if spec.Mode.Replicated == nil || spec.Mode.Replicated.Replicas == nil {
		return 1
	}
	return *spec.Mode.Replicated.Replicas
}

// Image is empty for a task that is no container.
func Image(spec *swarm.TaskSpec) string {
	if spec.ContainerSpec == nil {
		return ""
	}
	return spec.ContainerSpec.Image
}

// StartsFirst reports whether an update starts each new task before it stops the old.
func StartsFirst(config *swarm.UpdateConfig) bool {
	return config != nil && config.Order == swarm.UpdateOrderStartFirst
}

var slotTemplate = regexp.MustCompile(`\{\{[^}]*\.Task\.Slot`)

// UsesSlot reports whether a task's host name, environment or mounts depend on its slot number.
func UsesSlot(spec *swarm.ServiceSpec) bool {
	container := spec.TaskTemplate.ContainerSpec
	if container == nil {
		return false
	}
	mounts, _ := json.Marshal(container.Mounts) // they are plain data
	return slotTemplate.MatchString(container.Hostname) || slotTemplate.Match(mounts) ||
		slices.ContainsFunc(container.Env, slotTemplate.MatchString)
}

// Clone shares nothing with spec.
func Clone(spec *swarm.ServiceSpec) swarm.ServiceSpec {
	var clone swarm.ServiceSpec
	encoded, _ := json.Marshal(spec) // a spec is plain data
	_ = json.Unmarshal(encoded, &clone)
	return clone
}

// Stack is empty for what belongs to no stack.
func Stack(labels map[string]string) string { return labels[convert.LabelNamespace] }

// Digest names plain data by its content.
func Digest[T any](value T) string {
	encoded, _ := json.Marshal(value) // it is plain data
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}
