package vm_test

import (
	"encoding/json"
	"fmt"
	"math"
)

func (c cluster) measureTraffic() {
	const dropIns, restart = "/etc/systemd/system/swarmplace.service.d", "systemctl daemon-reload; systemctl restart swarmplace"
	c.deploy("talk",
		"front: {image: V1, user: '1000', command: [--network, 2Mbit, --peer, 'back:8080'], deploy: {placement: {constraints: [node.role == worker]}}}",
		"back: {image: V1, deploy: {placement: {constraints: [node.role == manager]}}}")
	c.run("swarmplace traffic 2>&1", "traffic is not measured")
	defer c.worker.run("rm -r " + dropIns + "; " + restart)
	c.worker.run("mkdir -p " + dropIns + `; printf '[Service]\nEnvironment=SWARMPLACE_TRAFFIC=true\n' >` + dropIns + "/traffic.conf; " + restart)
	c.waitFor("swarmplace doctor 2>&1 | grep -q CAP_SYS_ADMIN")

	c.worker.run("cp /usr/share/swarmplace/traffic.conf " + dropIns + "; " + restart)
	c.wait("2 Mbit/s to be measured", func() error {
		var printed struct {
			Pairs []struct {
				A, B string
				Now  float64 `json:"now_bits_per_sec"`
			}
		}
		must(c.t, json.Unmarshal([]byte(c.run("swarmplace traffic --format json")), &printed))
		if pairs := printed.Pairs; len(pairs) != 1 || pairs[0].A != "talk_back" || pairs[0].B != "talk_front" || math.Abs(pairs[0].Now/2e6-1) > 0.15 {
			return fmt.Errorf("measured %+v", pairs)
		}
		c.t.Logf("measured %+v", printed.Pairs)
		return nil
	})
}
