package coordinator_test

import (
	"strings"
	"testing"
)

func TestARunningServiceKeepsAMisreadPasswordUntilToldOtherwise(t *testing.T) {
	// Docker's loader leaves the inner variable as it is.
	stack := app("db", `"PASSWORD=${B:-${C:-hunter2}}", "URL=${B:-${C:-hunter2}}"`, 1)
	onSwarm(t, evenNodes[:2], func(c *cluster) {
		env := func() []string { return c.service("s_db").Spec.TaskTemplate.ContainerSpec.Env }
		c.dockerDeploy("s", app("db", `"PASSWORD=$${C:-hunter2}", URL=old`, 1))
		c.awaitRunning("s_db", 1)
		told := describe(c.run(deploy("s", stack)))
		wantEqual(c, "the environment", env(), []string{"PASSWORD=${C:-hunter2}", "URL=hunter2"})
		if c.wantPhrases(told, "s_db keeps the environment PASSWORD that", "--reread"); strings.Contains(told, "hunter2") {
			c.t.Errorf("the value is shown: %s", told)
		}
		c.wantUnchanged(deploy("s", stack))

		rereading := options
		rereading.Reread = true
		c.run(deployWith(rereading, "s", stack))
		wantEqual(c, "the environment", env(), []string{"PASSWORD=hunter2", "URL=hunter2"})
	})
}
