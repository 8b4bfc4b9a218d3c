package volumesync

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// tree follows the sender's walk through the receiver's folder, and makes all but the files' contents the same.
//
// It takes an entry only inside a folder that it has itself just seen to be no link, and each name only once.
// So no path that it writes to leads through a link, whatever the sender says.
type tree struct {
	root     string
	thorough bool
	// open has the folders that the walk is in, from the top.
	open     []folder
	hasBegun bool
	// links and closed wait for the end of the batch, since its files come first.
	links, closed []entry
	// named has the files that have several names here, once the first of them has been met.
	named map[inode]bool
}

type folder struct {
	entry
	// unseen has, in order, the names here that the walk has yet to reach, and last is the one that it has reached.
	unseen []string
	last   string
}

func newTree(root string, thorough bool) *tree {
	return &tree{root: root, thorough: thorough, named: map[inode]bool{}}
}

var deviceModes = map[byte]uint32{tar.TypeFifo: unix.S_IFIFO, tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK}

// add takes the next entry. It reports whether its content is needed, and how much is there already.
func (t *tree) add(e entry) (isWanted bool, haveBytes int64, err error) {
	exists, err := t.advanceTo(e)
	if err != nil {
		return false, 0, err
	}
	if e.Typeflag == tar.TypeLink {
		t.links = append(t.links, e)
		return false, 0, nil
	}
	file := filepath.Join(t.root, e.Name)
	var have entry
	if exists {
		if have, err = describe(t.root, e.Name); err != nil {
			return false, 0, err
		}
		if exists = t.canKeep(have, e); !exists {
			if err := os.RemoveAll(file); err != nil {
				return false, 0, err
			}
		}
	}
	switch mode, isDevice := deviceModes[e.Typeflag]; {
	case e.Typeflag == tar.TypeDir:
		return false, 0, t.enter(e, exists)
	case e.Typeflag == tar.TypeReg && !exists:
		return true, 0, nil
	case e.Typeflag == tar.TypeReg && (t.thorough || have.size() != e.size() || !have.ModTime.Equal(e.ModTime)):
		return true, have.size(), nil
	case exists:
	case e.Typeflag == tar.TypeSymlink:
		err = os.Symlink(e.Linkname, file)
	case isDevice:
		err = unix.Mknod(file, mode, int(unix.Mkdev(uint32(e.Devmajor), uint32(e.Devminor))))
	default:
		err = errors.New("it is of an unknown kind")
	}
	if err != nil {
		return false, 0, fmt.Errorf("make %s: %w", e.Name, err)
	}
	return false, 0, setAttributes(t.root, e)
}

func (t *tree) canKeep(have, wanted entry) bool {
	if have.Typeflag != wanted.Typeflag || have.Linkname != wanted.Linkname || have.Devmajor != wanted.Devmajor || have.Devminor != wanted.Devminor {
		return false
	}
	if have.inode == (inode{}) {
		return true
	}
	// Two names of one file here may have become two files there.
	wasMet := t.named[have.inode]
	t.named[have.inode] = true
	return !wasMet
}

// advanceTo removes what the walk has passed over on its way to an entry, and reports whether something has that name.
func (t *tree) advanceTo(e entry) (exists bool, err error) {
	if !t.hasBegun && e.Name == "." && e.Typeflag == tar.TypeDir {
		t.hasBegun = true
		return true, nil
	}
	parent, base := path.Dir(e.Name), path.Base(e.Name)
	for len(t.open) > 0 && t.open[len(t.open)-1].Name != parent {
		if err := t.leave(); err != nil {
			return false, err
		}
	}
	isPlain := e.Name != "." && e.Name == path.Clean(e.Name) && filepath.IsLocal(e.Name)
	if !isPlain || len(t.open) == 0 || base <= t.open[len(t.open)-1].last {
		return false, fmt.Errorf("the other side lists %q out of its place", e.Name)
	}
	f := &t.open[len(t.open)-1]
	for f.last = base; len(f.unseen) > 0 && f.unseen[0] <= base; f.unseen = f.unseen[1:] {
		if exists = f.unseen[0] == base; !exists {
			if err := os.RemoveAll(filepath.Join(t.root, parent, f.unseen[0])); err != nil {
				return false, err
			}
		}
	}
	return exists, nil
}

func (t *tree) enter(e entry, exists bool) (err error) {
	f := folder{entry: e}
	if exists {
		f.unseen, err = sortedNames(filepath.Join(t.root, e.Name))
	} else {
		err = os.Mkdir(filepath.Join(t.root, e.Name), 0o700)
	}
	t.open = append(t.open, f)
	return err
}

func (t *tree) leave() error {
	f := t.open[len(t.open)-1]
	t.open, t.closed = t.open[:len(t.open)-1], append(t.closed, f.entry)
	for _, name := range f.unseen {
		if err := os.RemoveAll(filepath.Join(t.root, f.Name, name)); err != nil {
			return err
		}
	}
	return nil
}

// endBatch makes the hard links, and gives the folders that have been left their attributes.
func (t *tree) endBatch(isLast bool) error {
	for isLast && len(t.open) > 0 {
		if err := t.leave(); err != nil {
			return err
		}
	}
	for _, e := range t.links {
		if err := t.link(e); err != nil {
			return err
		}
	}
	for _, e := range t.closed {
		if err := setAttributes(t.root, e); err != nil {
			return err
		}
	}
	t.links, t.closed = nil, nil
	return nil
}

func (t *tree) link(e entry) error {
	root, err := os.OpenRoot(t.root)
	if err != nil {
		return err
	}
	defer root.Close()
	target, err := root.Lstat(e.Linkname)
	if errors.Is(err, fs.ErrNotExist) {
		return root.RemoveAll(e.Name) // its first name went before it was read, so the next pass brings it
	} else if err != nil {
		return err
	}
	if have, err := root.Lstat(e.Name); err == nil && os.SameFile(have, target) {
		return nil
	}
	if err := root.RemoveAll(e.Name); err != nil {
		return err
	}
	return root.Link(e.Linkname, e.Name)
}
