package volumesync

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pkg/xattr"
	"golang.org/x/sys/unix"
)

const (
	xattrPrefix = "SCHILY.xattr."
	// sizeRecord stands in for the size, since a listing has no contents.
	sizeRecord = "SWARMPLACE.size"
	// selinuxLabel belongs to the host, whose engine sets it.
	selinuxLabel = "security.selinux"
	// typeSocket is no type of tar's.
	typeSocket = 's'
)

var typeFlags = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFSOCK: typeSocket,
}

// entry is a file of any kind. Its name is relative to the folder, which is ".".
type entry struct {
	*tar.Header
	// inode is set if the file has other names too.
	inode inode
}

type inode struct{ device, number uint64 }

func (e entry) size() int64 {
	size, _ := strconv.ParseInt(e.PAXRecords[sizeRecord], 10, 64) // only a regular file has one
	return size
}

func (e entry) xattrs() map[string]string {
	found := map[string]string{}
	for key, value := range e.PAXRecords {
		if name, isXattr := strings.CutPrefix(key, xattrPrefix); isXattr {
			found[name] = value
		}
	}
	return found
}

// describe follows no link.
func describe(root, name string) (e entry, err error) {
	file := filepath.Join(root, name)
	var stat unix.Stat_t
	if err := unix.Lstat(file, &stat); err != nil {
		return e, &fs.PathError{Op: "lstat", Path: name, Err: err}
	}
	e.Header = &tar.Header{
		Format: tar.FormatPAX, Name: name, Typeflag: typeFlags[stat.Mode&unix.S_IFMT], Mode: int64(stat.Mode &^ unix.S_IFMT),
		Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtim.Unix()), AccessTime: time.Unix(stat.Atim.Unix()),
		PAXRecords: map[string]string{},
	}
	if e.Typeflag != tar.TypeDir && stat.Nlink > 1 {
		e.inode = inode{stat.Dev, stat.Ino}
	}
	switch e.Typeflag {
	case tar.TypeReg:
		e.PAXRecords[sizeRecord] = strconv.FormatInt(stat.Size, 10)
	case tar.TypeChar, tar.TypeBlock:
		e.Devmajor, e.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	case tar.TypeSymlink:
		if e.Linkname, err = os.Readlink(file); err != nil {
			return e, err
		}
	}
	names, err := xattr.LList(file)
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return e, err
	}
	for _, name := range names {
		value, err := xattr.LGet(file, name)
		if err != nil && !errors.Is(err, xattr.ENOATTR) {
			return e, err
		}
		if err == nil && name != selinuxLabel {
			e.PAXRecords[xattrPrefix+name] = string(value)
		}
	}
	return e, nil
}

// isGone reports whether an error comes of a file that its service has removed or replaced meanwhile.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func sortedNames(folder string) ([]string, error) {
	dir, err := open(folder, os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// open follows no link, waits for no FIFO, and leaves the time of access alone.
func open(file string, flags int) (*os.File, error) {
	return os.OpenFile(file, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOATIME, 0o600)
}

// walk visits each folder before what is in it, in the order of their names. A file's further names come as hard links.
func walk(root string, visit func(entry) error) error {
	firstNames := map[inode]string{}
	var descend func(name string) error
	descend = func(name string) error {
		e, err := describe(root, name)
		if isGone(err) && name != "." {
			return nil
		} else if err != nil {
			return err
		}
		if first, isSeen := firstNames[e.inode]; isSeen {
			e.Header = &tar.Header{Format: tar.FormatPAX, Name: name, Typeflag: tar.TypeLink, Linkname: first}
		} else if e.inode != (inode{}) && e.Typeflag != typeSocket {
			firstNames[e.inode] = name
		}
		if err := visit(e); err != nil || e.Typeflag != tar.TypeDir {
			return err
		}
		names, err := sortedNames(filepath.Join(root, name))
		if err != nil && !isGone(err) {
			return err
		}
		for _, child := range names {
			if err := descend(path.Join(name, child)); err != nil {
				return err
			}
		}
		return nil
	}
	return descend(".")
}

// setAttributes gives a file the owner, extended attributes, mode and times of wanted, unless it has them.
func setAttributes(root string, wanted entry) error {
	have, err := describe(root, wanted.Name)
	if err != nil {
		return err
	}
	old, xattrs := have.xattrs(), wanted.xattrs()
	isSame := have.Uid == wanted.Uid && have.Gid == wanted.Gid && have.Mode == wanted.Mode && maps.Equal(old, xattrs)
	if isSame && have.ModTime.Equal(wanted.ModTime) {
		return nil
	}
	// A change of owner drops the setuid bit and the capabilities, so it comes first.
	file := filepath.Join(root, wanted.Name)
	errs := []error{os.Lchown(file, wanted.Uid, wanted.Gid)}
	for name := range old {
		if _, isKept := xattrs[name]; !isKept {
			if err := xattr.LRemove(file, name); !errors.Is(err, xattr.ENOATTR) {
				errs = append(errs, err)
			}
		}
	}
	for name, value := range xattrs {
		errs = append(errs, xattr.LSet(file, name, []byte(value)))
	}
	if have.Typeflag != tar.TypeSymlink {
		errs = append(errs, unix.Chmod(file, uint32(wanted.Mode)))
	}
	accessed, accessErr := unix.TimeToTimespec(wanted.AccessTime)
	modified, modifyErr := unix.TimeToTimespec(wanted.ModTime)
	errs = append(errs, accessErr, modifyErr, unix.UtimesNanoAt(unix.AT_FDCWD, file, []unix.Timespec{accessed, modified}, unix.AT_SYMLINK_NOFOLLOW))
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("set the attributes of %s: %w", wanted.Name, err)
	}
	return nil
}
