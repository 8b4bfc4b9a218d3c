package copier

import (
	"archive/tar"
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/moby/moby/client"
)

const (
	imageName   = "swarmplace-copy:latest"
	programPath = "/swarmplace-copy"
	// imageLinger keeps the image through a service's stop, so that making it again does not lengthen that.
	imageLinger = time.Minute
)

// image is this very program, and nothing else. It is made on the spot, so no registry is needed.
type image struct {
	engine client.APIClient

	mu     sync.Mutex
	users  int
	exists bool
	linger *time.Timer
}

func (i *image) acquire(ctx context.Context) (release func(), err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.linger != nil {
		i.linger.Stop()
	}
	if _, err := i.engine.ImageInspect(ctx, imageName); err != nil || !i.exists {
		i.remove() // an agent that was killed may have left one
		if err := i.make(ctx); err != nil {
			return nil, fmt.Errorf("give the engine the program that copies: %w", err)
		}
	}
	i.users, i.exists = i.users+1, true
	return func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		if i.users--; i.users == 0 {
			i.linger = time.AfterFunc(imageLinger, i.removeIfIdle)
		}
	}, nil
}

func (i *image) removeIfIdle() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.exists && i.users == 0 {
		i.linger.Stop()
		i.remove()
	}
}

func (i *image) remove() {
	ctx, cancel := context.WithTimeout(context.Background(), clearTimeout)
	defer cancel()
	_, _ = i.engine.ImageRemove(ctx, imageName, client.ImageRemoveOptions{}) // the next copy tries again
	i.exists = false
}

func (i *image) make(ctx context.Context) error {
	// This is the running program, even if an upgrade has replaced its file.
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer program.Close()
	info, statErr := program.Stat()
	parsed, err := elf.NewFile(program)
	if err = cmp.Or(statErr, err); err != nil {
		return err
	}
	if slices.ContainsFunc(parsed.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New("this agent needs the host's libraries; install a release, or build it with CGO_ENABLED=0")
	}
	source, sink := io.Pipe()
	defer source.Close()
	go func() {
		archive := tar.NewWriter(sink)
		err := archive.WriteHeader(&tar.Header{Name: programPath[1:], Mode: 0o755, Size: info.Size()})
		if err == nil {
			_, err = io.Copy(archive, program)
		}
		sink.CloseWithError(cmp.Or(err, archive.Close()))
	}()
	messages, err := i.engine.ImageImport(ctx, client.ImageImportSource{Source: source, SourceName: "-"}, imageName, client.ImageImportOptions{})
	if err != nil {
		return err
	}
	defer messages.Close()
	said, err := io.ReadAll(messages)
	if _, missing := i.engine.ImageInspect(ctx, imageName); err == nil && missing != nil {
		return fmt.Errorf("the engine says %s", said)
	}
	return err
}
