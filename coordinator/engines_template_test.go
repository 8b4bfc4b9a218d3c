package coordinator_test

import "testing"

func TestPlainTemplateMayJoin(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(`services: {web: {image: "app:1", hostname: '{{join "-" .Service.Name .Task.Slot}}'}}`)
		c.want("what was joined", c.only("s_web").Config.Hostname, "s_web-1")
	})
}

func TestPlainTemplateMaySliceAnID(t *testing.T) {
	plainTest(t, "a b", func(c *plainCluster) {
		c.deploy(`services: {web: {image: "app:1", hostname: "{{slice .Task.ID 0 8}}-{{slice .Node.Hostname 0 1}}"}}`)
		web := c.only("s_web")
		c.want("what was sliced", web.Config.Hostname, web.TaskID[:8]+"-"+web.host)
	})
}
