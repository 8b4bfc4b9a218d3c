// Package vm_test tests the .deb on current Debian hosts in virtual machines; see docs/internals/lab.md.
// Guests take all the CPU there is, so no test may call t.Parallel.
package vm_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
	"github.com/swarmplace/swarmplace/internal/testkit/vm"
)

const (
	// patience bounds a wait. Under emulation everything is ten or more times slower than in the lab.
	patience     = 4 * time.Minute
	pollInterval = time.Second
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newSite(t *testing.T) *vm.Site {
	t.Helper()
	image, files := os.Getenv("SWARMPLACE_VM_IMAGE"), os.Getenv("SWARMPLACE_VM_FILES")
	if image == "" || files == "" {
		t.Skip("make test-vm runs this")
	}
	// The guests' writes go here. A socket's path must be short, which rules out t.TempDir.
	dir, err := os.MkdirTemp("/var/tmp", "swarmplace-vm") //nolint:usetesting
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	site, err := vm.NewSite(t.Context(), image, files, dir)
	must(t, err)
	return site
}

// host is a guest as one of its users sees it.
type host struct {
	*vm.Guest
	t    *testing.T
	user vm.User
}

// powerOn returns before the guest has booted. If the test fails, the guest's logs are printed.
func powerOn(t *testing.T, site *vm.Site, machine vm.Machine) host {
	t.Helper()
	guest, err := site.Start(machine)
	must(t, err)
	t.Cleanup(func() {
		defer guest.Stop()
		if t.Failed() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), time.Minute)
			defer cancel()
			logs, err := guest.Run(ctx, vm.Root, "for unit in docker swarmplace; do journalctl -n 25 -u $unit; done", "")
			t.Logf("console of %s:\n%s\n%s%v", guest.Name, guest.Console(), logs.Stdout, err)
		}
	})
	return host{guest, t, vm.Root}
}

func (h host) in(t *testing.T) host { return host{h.Guest, t, h.user} }
func (h host) as(user vm.User) host { return host{h.Guest, h.t, user} }

// exits runs a script, and checks its exit code and that it prints each of the phrases.
func (h host) exits(code int, script string, phrases ...string) lab.Result {
	h.t.Helper()
	result, err := h.Run(h.t.Context(), h.user, script, "")
	must(h.t, err)
	if result.ExitCode != code {
		h.t.Fatalf("%s on %s: want exit code %d, got %v", script, h.Name, code, result)
	}
	for _, phrase := range phrases {
		if !strings.Contains(result.Stdout+result.Stderr, phrase) {
			h.t.Errorf("%s on %s: want %q in %v", script, h.Name, phrase, result)
		}
	}
	return result
}

// run is exits for a script that must succeed. It returns the standard output.
func (h host) run(script string, phrases ...string) string {
	h.t.Helper()
	return strings.TrimSpace(h.exits(0, script, phrases...).Stdout)
}

// decode runs a script that prints JSON.
func decode[T any](h host, script string) (value T) {
	h.t.Helper()
	must(h.t, json.Unmarshal([]byte(h.run(script)), &value))
	return value
}

var withImages = strings.NewReplacer("V1", lab.WorkloadV1, "V2", lab.WorkloadV2).Replace

func (h host) write(path, content string) {
	h.t.Helper()
	result, err := h.Run(h.t.Context(), h.user, fmt.Sprintf("install -D -m 600 /dev/stdin '%s'", path), content)
	if err != nil || result.ExitCode != 0 {
		h.t.Fatal(err, result)
	}
}

func (h host) wait(what string, check func() error) {
	h.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			h.t.Fatalf("gave up waiting on %s for %s: %v", h.Name, what, err)
		}
	}
}

// waitFor waits until a script succeeds.
func (h host) waitFor(script string) {
	h.t.Helper()
	h.wait(script, func() error {
		ctx, cancel := context.WithTimeout(h.t.Context(), patience)
		defer cancel()
		result, err := h.Run(ctx, h.user, script, "")
		if err == nil && result.ExitCode != 0 {
			err = errors.New(result.String())
		}
		return err
	})
}

// install waits for the boot, and installs the package.
func (h host) install() {
	h.t.Helper()
	h.waitFor("systemctl is-active docker")
	h.run("dpkg -i /mnt/swarmplace_*_amd64.deb")
}

// serveImages starts the lab's registry, now and after a reboot.
func (h host) serveImages() {
	h.t.Helper()
	h.write("/etc/systemd/system/registry.service", "[Service]\nExecStart=/mnt/bin/registry /mnt/bin/workload\n[Install]\nWantedBy=multi-user.target\n")
	h.run("systemctl enable --now registry")
	h.waitFor("curl -fs registry:5001/password/secret")
}

func (h host) reboot() {
	h.t.Helper()
	before := h.run("cat /proc/sys/kernel/random/boot_id")
	must(h.t, h.Reboot(h.t.Context()))
	h.waitFor("[ $(cat /proc/sys/kernel/random/boot_id) != " + before + " ]; systemctl is-active docker")
}
