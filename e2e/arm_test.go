package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// The strategies' arithmetic must give the same plans with other word sizes and instructions.
func TestTheARMPackages(t *testing.T) {
	long(t)
	dist := t.TempDir()
	here(t, "..", "make package VERSION=1.0.0 PLATFORMS='linux/arm64 linux/arm' DIST="+dist)
	const plan = "%s plan examples/stack.yml shop --cluster examples/cluster.yml --strategy %s"
	for _, target := range []struct{ deb, rpm, emulator string }{
		{"arm64", "aarch64", need(t, "qemu-aarch64")},
		// The first Raspberry Pi's processor.
		{"armhf", "armv6hl", need(t, "qemu-arm") + " -cpu arm1176"},
	} {
		here(t, dist, fmt.Sprintf("dpkg-deb -x swarmplace_1.0.0_%s.deb %[1]s; ls swarmplace-1.0.0-1.%s.rpm", target.deb, target.rpm))
		for _, strategy := range []string{"auto", "hybrid", "cmr", "sa-pso", "gmm", "ku-pso"} {
			want := here(t, "..", fmt.Sprintf(plan, "bin/swarmplace", strategy))
			got := here(t, "..", fmt.Sprintf(plan, fmt.Sprintf("%s %s/%s/usr/bin/swarmplace", target.emulator, dist, target.deb), strategy))
			if got != want || !strings.Contains(got, "shop_web") {
				t.Errorf("%s on %s gives\n%s\nand on this machine\n%s", strategy, target.deb, got, want)
			}
		}
	}
}
