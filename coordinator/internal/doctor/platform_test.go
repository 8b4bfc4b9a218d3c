package doctor

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/system"

	"github.com/swarmplace/swarmplace/placement"
)

func TestWhatIsNotSupportedIsNamed(t *testing.T) {
	for difference, want := range map[string]string{
		`"ServerVersion": "29.1.3"`:                                   "ok Linux 6.12 on x86_64, cgroup v2 with the systemd driver",
		`"ServerVersion": "30.0.0-rc.1"`:                              "warning Engine 30.0.0-rc.1 is newer",
		`"SecurityOptions": ["name=seccomp", "name=rootless"]`:        "warning the engine is rootless",
		`"OSType": "windows", "MemoryLimit": false`:                   "warning the engine runs windows containers",
		`"OperatingSystem": "Docker Desktop"`:                         "warning the engine is Docker Desktop's",
		`"CgroupDriver": "none", "MemoryLimit": false`:                "warning the engine uses no cgroups",
		`"MemoryLimit": false`:                                        "warning the kernel's memory controller is off",
		`"ServerVersion": "5.4.2", "InitBinary": "said to be Podman"`: "warning the engine is Podman",
	} {
		info := system.Info{OSType: "linux", Architecture: "x86_64", KernelVersion: "6.12", CgroupVersion: "2", CgroupDriver: "systemd", MemoryLimit: true}
		if err := json.Unmarshal([]byte("{"+difference+"}"), &info); err != nil {
			t.Fatal(err)
		}
		if got := examinePlatform(&info, info.InitBinary != ""); len(got) != 1 || !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("with %s: got %v, want only %q", difference, got, want)
		}
	}

	var f findings
	f.examineNodes([]placement.Node{
		{Name: "pi", Platform: placement.Platform{OS: "linux", Architecture: "armv7l"}},
		{Name: "win", Platform: placement.Platform{OS: "windows", Architecture: "x86_64"}},
		{Name: "v", Platform: placement.Platform{OS: "linux", Architecture: "riscv64"}},
	})
	if len(f) != 1 || !strings.HasSuffix(f[0].Message, "for win (windows/x86_64), v (linux/riscv64)") {
		t.Errorf("got %v", f)
	}
}
