package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"
)

var errBusy = errors.New("the lab is in use")

// lockDir makes dir and holds it until the returned file is closed.
// It calls waiting once if another process holds it first.
func lockDir(ctx context.Context, dir string, waiting func()) (*os.File, error) {
	waiting = sync.OnceFunc(waiting)
	for {
		lock, err := tryLockDir(dir)
		if !errors.Is(err, errBusy) {
			return lock, err
		}
		waiting()
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", errBusy, ctx.Err())
		}
	}
}

func tryLockDir(dir string) (*os.File, error) {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	lock, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, fmt.Errorf("open the lab's folder (does another user run a lab?): %w", err)
	}
	if err := claim(lock); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func claim(dir *os.File) error {
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	// The folder holds engine sockets, and programs that nodes run as root.
	if int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() || info.Mode().Perm() != 0o700 {
		return fmt.Errorf("%s is not private to this user; have its owner run make lab-down, or remove it", dir.Name())
	}
	err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return errBusy
	}
	if err != nil {
		return err
	}
	// The last holder may have removed the folder since it was opened.
	if now, err := os.Stat(dir.Name()); err != nil || !os.SameFile(info, now) {
		return errBusy
	}
	return nil
}
