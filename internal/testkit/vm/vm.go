// Package vm runs Debian guests under QEMU, from the disk that e2e/vm/prepare builds. See docs/internals/lab.md.
package vm

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
)

// A Site is what guests share: their image, a read-only disk that they see at /mnt, and a link.
type Site struct {
	image, dir string
	key        ssh.Signer
}

// NewSite copies the folder files onto the shared disk, and keeps its own files in dir.
func NewSite(ctx context.Context, image, files, dir string) (*Site, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	key, keyErr := ssh.NewSignerFromKey(private)
	block, blockErr := ssh.MarshalPrivateKey(private, "")
	if err := errors.Join(keyErr, blockErr); err != nil {
		return nil, err
	}
	// The one key is the guests' and their users'. It lasts for one run.
	err = errors.Join(
		os.WriteFile(filepath.Join(files, "ssh_key"), pem.EncodeToMemory(block), 0o600),
		os.WriteFile(filepath.Join(files, "ssh_key.pub"), ssh.MarshalAuthorizedKey(key.PublicKey()), 0o644))
	if err != nil {
		return nil, err
	}
	s := &Site{image: image, dir: dir, key: key}
	if printed, err := exec.CommandContext(ctx, "/sbin/mkfs.ext4", "-q", "-d", files, s.sharedDisk(), "1G").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("make the shared disk: %w: %s", err, printed)
	}
	return s, nil
}

func (s *Site) sharedDisk() string { return filepath.Join(s.dir, "shared") }

// Name is a guest's host name. The image gives each an address on the link.
type Name string

// The two ends of the link.
const (
	Manager Name = "manager"
	Worker  Name = "worker"
)

// Machine describes a guest.
type Machine struct {
	Name            Name
	CPUs, MemoryMiB int
	// Kernel holds further words for the kernel's command line.
	Kernel string
}

// Start powers a guest on, with a disk that forgets every write when the guest is stopped. It does not wait for the boot.
func (s *Site) Start(machine Machine) (*Guest, error) {
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	g := &Guest{Machine: machine, address: address, key: s.key, console: filepath.Join(s.dir, string(machine.Name)+".console")}
	g.qemu = exec.Command("qemu-system-x86_64", s.arguments(g)...)
	g.qemu.Stderr = &g.complaints
	// Unlike the temporary folder, dir is never in memory.
	g.qemu.Env = append(os.Environ(), "TMPDIR="+s.dir)
	endWithParent(g.qemu)
	if err := g.qemu.Start(); err != nil {
		return nil, err
	}
	g.off = make(chan struct{})
	go func() {
		defer close(g.off)
		_ = g.qemu.Wait() // it ends by being killed, or with a complaint
	}()
	return g, nil
}

func (s *Site) arguments(g *Guest) []string {
	peer, mac := Worker, "52:54:00:00:01:01"
	if g.Name == Worker {
		peer, mac = Manager, "52:54:00:00:01:02"
	}
	plug := func(name Name) string { return filepath.Join(s.dir, string(name)+".link") }
	// The mitigations guard nothing here, and are slow to emulate.
	kernel := "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off systemd.hostname=" + string(g.Name) + " " + g.Kernel
	// QEMU takes the first accelerator that it can open.
	var accelerators []string
	if hasHardwareVirtualisation() {
		accelerators = []string{"-accel", "kvm"}
	}
	return append(accelerators,
		"-accel", "tcg,thread=multi",
		"-smp", strconv.Itoa(g.CPUs), "-m", strconv.Itoa(g.MemoryMiB),
		"-nodefaults", "-display", "none", "-serial", "file:"+g.console, "-device", "virtio-rng-pci",
		"-kernel", filepath.Join(s.image, "kernel"), "-initrd", filepath.Join(s.image, "initrd"), "-append", kernel,
		"-drive", "if=virtio,format=raw,snapshot=on,file="+filepath.Join(s.image, "disk"),
		"-drive", "if=virtio,format=raw,readonly=on,file="+s.sharedDisk(),
		// With restrict, nothing leaves the guest but the answers on the forwarded port.
		"-netdev", "user,id=ssh,restrict=on,hostfwd=tcp:"+g.address+"-:22", "-device", "virtio-net-pci,netdev=ssh,romfile=",
		"-netdev", fmt.Sprintf("dgram,id=link,local.type=unix,local.path=%s,remote.type=unix,remote.path=%s", plug(g.Name), plug(peer)),
		"-device", "virtio-net-pci,netdev=link,romfile=,mac="+mac,
	)
}

// hasHardwareVirtualisation tells real KVM from PVM, which opens as KVM does, and hangs on an ordinary guest.
func hasHardwareVirtualisation() bool {
	cpus, _ := os.ReadFile("/proc/cpuinfo") // without it, emulation still works
	return bytes.Contains(cpus, []byte(" vmx")) || bytes.Contains(cpus, []byte(" svm"))
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// Stop cuts the guest's power.
func (g *Guest) Stop() {
	g.hangUp()
	_ = g.qemu.Process.Kill() // it may have ended
	<-g.off
}

// Console returns the end of what the guest has printed on its console.
func (g *Guest) Console() string {
	printed, _ := os.ReadFile(g.console) // QEMU may not have got that far
	lines := bytes.Split(printed, []byte("\n"))
	return strings.TrimSpace(string(bytes.Join(lines[max(0, len(lines)-30):], []byte("\n"))))
}
