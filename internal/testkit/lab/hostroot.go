package lab

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	engineTools = []string{"dockerd", "containerd", "containerd-shim-runc-v2", "runc", "docker", "docker-proxy", "sh"}
	// optionalTools are copied if the machine has them. One iptables back end is enough.
	optionalTools = []string{
		"docker-init", "iptables-legacy", "iptables-nft", "nft", "ip", "tc", "ps",
		"cat", "chmod", "df", "env", "grep", "head", "ls", "mkdir", "mount", "mv", "rm", "sleep", "tail", "umount",
	}
	// toolDirs are searched after PATH, which for an ordinary user lacks them.
	toolDirs = []string{"/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/libexec/docker"}
	// iptablesPlugins are loaded at run time, so ldd does not list them.
	iptablesPlugins = []string{"/usr/lib/*/xtables/*.so", "/usr/lib*/xtables/*.so"}

	libraryPath = regexp.MustCompile(`(/\S+) \(0x`)
)

// rootFiles maps each path in a node's image to the file on this machine that it copies.
type rootFiles map[string]string

func findTool(name string) (string, bool) {
	candidates := []string{name}
	for _, dir := range toolDirs {
		candidates = append(candidates, filepath.Join(dir, name))
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, true
		}
	}
	return "", false
}

// hostRoot collects this machine's Docker Engine, a few tools and their libraries.
func hostRoot(ctx context.Context) (rootFiles, error) {
	root := rootFiles{}
	for _, name := range slices.Concat(engineTools, optionalTools) {
		if path, ok := findTool(name); ok {
			root["/usr/bin/"+name] = path
		} else if slices.Contains(engineTools, name) {
			return nil, fmt.Errorf("nodes are made of this machine's programs, and %s is missing; install it, or set SWARMPLACE_LAB_BASE=docker:dind", name)
		}
	}
	root["/bin/sh"] = root["/usr/bin/sh"]
	for _, pattern := range iptablesPlugins {
		plugins, err := filepath.Glob(pattern)
		if err != nil {
			return nil, err
		}
		for _, path := range plugins {
			root[path] = path
		}
	}
	// ldd fails if any program is static, and still lists the others' libraries.
	listing, err := exec.CommandContext(ctx, "ldd", slices.Collect(maps.Values(root))...).Output()
	if len(listing) == 0 {
		return nil, fmt.Errorf("list the engine's libraries with ldd: %w", err)
	}
	for _, match := range libraryPath.FindAllStringSubmatch(string(listing), -1) {
		root[match[1]] = match[1]
	}
	// The cache lets the loader find libraries outside its built-in folders.
	for _, path := range []string{"/etc/ld.so.cache", "/etc/protocols"} {
		if _, err := os.Stat(path); err == nil {
			root[path] = path
		}
	}
	return root, nil
}

// digest names the content. A checksum reads the few hundred megabytes much faster than SHA-256.
func (r rootFiles) digest() (string, error) {
	sum := crc32.NewIEEE()
	err := r.writeTar(sum)
	return fmt.Sprintf("%08x", sum.Sum32()), err
}

func (r rootFiles) writeTar(w io.Writer) error {
	archive := tar.NewWriter(w)
	for _, header := range []*tar.Header{
		{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777},
		{Typeflag: tar.TypeDir, Name: "root/", Mode: 0o700},
		{Typeflag: tar.TypeDir, Name: "run/", Mode: 0o755},
		{Typeflag: tar.TypeSymlink, Name: "var/run", Linkname: "../run"},
	} {
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
	}
	if err := errors.Join(
		addFile(archive, "/etc/passwd", []byte("root:x:0:0:root:/root:/bin/sh\n")),
		addFile(archive, "/etc/group", []byte("root:x:0:\n")),
		addFile(archive, "/etc/os-release", []byte("PRETTY_NAME=\"swarmplace lab\"\n")),
	); err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(r)) {
		data, err := os.ReadFile(r[path])
		if err != nil {
			return err
		}
		if err := addFile(archive, path, data); err != nil {
			return err
		}
	}
	return archive.Close()
}

func addFile(archive *tar.Writer, path string, data []byte) error {
	if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}
