package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/moby/client"
)

// imageName is the repository of every image that the lab makes.
const imageName = project + "-node"

// nodeImage returns the image for a base, and makes it if it is missing.
func (m *machine) nodeImage(ctx context.Context, base string) (string, error) {
	image := imageName + ":" + strings.ReplaceAll(base, ":", "-")
	var build func() error
	switch kind, version, _ := strings.Cut(base, ":"); kind {
	case "debian":
		build = func() error { return m.importDebian(ctx, image, version) }
	case "docker":
		build = func() error { return m.pullAs(ctx, image, base) }
	default:
		root, err := hostRoot(ctx)
		if err != nil {
			return "", err
		}
		digest, err := root.digest()
		if err != nil {
			return "", err
		}
		image += "-" + digest
		build = func() error { return m.importRoot(ctx, image, root.writeTar) }
	}
	if _, err := m.engine.ImageInspect(ctx, image); err == nil {
		return image, nil
	}
	m.say("building " + image)
	return image, build()
}

func (m *machine) importRoot(ctx context.Context, image string, writeTar func(io.Writer) error) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writeTar(w)
		w.CloseWithError(err)
		written <- err
	}()
	// Importing from the client library would leave its error inside a progress stream.
	cmd := m.command(ctx, "docker", "import", "-", image)
	cmd.Stdin = r
	_, err := output(cmd)
	return errors.Join(err, r.Close(), <-written)
}

func (m *machine) importDebian(ctx context.Context, image, suite string, extra ...string) (err error) {
	debootstrap, ok := findTool("debootstrap")
	if !ok || os.Getuid() != 0 {
		return errors.New("a Debian node needs debootstrap and root; install it, and run as root")
	}
	mirrors, err := output(m.command(ctx, "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"))
	if err != nil {
		return err
	}
	mirror, _, _ := strings.Cut(mirrors, "\n")
	if mirror == "" {
		return errors.New("apt knows no Debian mirror; run apt-get update on a Debian machine")
	}
	packages := strings.Join(append(extra, "docker.io,iptables,iproute2,procps"), ",")
	if suite != "bookworm" {
		packages += ",docker-cli"
	}
	root := filepath.Join(m.dir, "debootstrap")
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	// In a mount namespace of its own, an interrupted debootstrap leaves nothing mounted in root.
	_, err = output(m.command(ctx, "unshare", "--mount", debootstrap, "--variant=minbase", "--include="+packages, suite, root, mirror))
	if err != nil {
		return err
	}
	return m.importRoot(ctx, image, func(w io.Writer) error {
		tar := m.command(ctx, "tar", "-C", root, "--exclude=./var/cache/apt", "-c", ".")
		tar.Stdout, tar.Stderr = w, m.log
		return tar.Run()
	})
}

// pullAs keeps only the lab's tag on an image that the machine did not have, so Down removes it.
func (m *machine) pullAs(ctx context.Context, image, source string) error {
	_, missing := m.engine.ImageInspect(ctx, source)
	if missing != nil {
		if err := pull(ctx, m.engine, source); err != nil {
			return err
		}
	}
	_, err := m.engine.ImageTag(ctx, client.ImageTagOptions{Source: source, Target: image})
	if err == nil && missing != nil {
		_, err = m.engine.ImageRemove(ctx, source, client.ImageRemoveOptions{})
	}
	return err
}

func pull(ctx context.Context, engine *client.Client, image string) error {
	progress, err := engine.ImagePull(ctx, image, client.ImagePullOptions{})
	if err == nil {
		err = progress.Wait(ctx)
	}
	if err != nil {
		return fmt.Errorf("pull %s: %w", image, err)
	}
	return nil
}
