package history

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// FileName is the history's name in an agent's state directory.
const FileName = "history.db"

const (
	formatVersion = 1
	// lockWait ends the wait for a second agent that has the same state directory.
	lockWait = 2 * time.Second
)

var metaBucket, versionKey = []byte("meta"), []byte("version")

// A file may lack these, and a release that does not know them passes over them.
var daysBucket, hoursBucket, trafficBucket = []byte("days"), []byte("hours"), []byte("traffic")

// ErrNewer means that the file is of a later format. It must not be written to.
var ErrNewer = errors.New("it was written by a newer swarmplace; upgrade, or move the file away")

// ErrDamaged means that the file cannot be read, and has been set aside.
var ErrDamaged = errors.New("it is damaged")

func (b *Book) tables() map[string]*table {
	return map[string]*table{"services": &b.services, "images": &b.images, "nodes": &b.nodes}
}

// Load reads a book. It returns an empty one if there is no file, and also with any error.
func Load(path string) (*Book, error) {
	var book Book
	_, err := os.Stat(path)
	if err == nil {
		err = withFile(path, &bbolt.Options{ReadOnly: true, Timeout: lockWait}, func(db *bbolt.DB) error { return db.View(book.read) })
	}
	switch {
	case err == nil:
		return &book, nil
	case errors.Is(err, fs.ErrNotExist):
		return &Book{}, nil
	case errors.Is(err, ErrNewer) || errors.Is(err, fs.ErrPermission) || errors.Is(err, bolterrors.ErrTimeout):
		return &Book{}, fmt.Errorf("cannot use %s: %w", path, err)
	}
	aside := path + ".damaged"
	if failure := os.Rename(path, aside); failure != nil {
		return &Book{}, fmt.Errorf("cannot read %s (%w), or set it aside: %w", path, err, failure)
	}
	return &Book{}, fmt.Errorf("%s was moved to %s, because %w: %w", path, aside, ErrDamaged, err)
}

// withFile turns bbolt's panics and faults on a damaged file into errors.
func withFile(path string, options *bbolt.Options, use func(*bbolt.DB) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	db, err := bbolt.Open(path, 0o600, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return use(db)
}

func (b *Book) read(tx *bbolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return errors.New("it has no format version")
	}
	version, err := strconv.Atoi(string(meta.Get(versionKey)))
	if err != nil {
		return err
	}
	if version > formatVersion {
		return fmt.Errorf("its format is %d: %w", version, ErrNewer)
	}
	for name, t := range b.tables() {
		bucket := tx.Bucket([]byte(name))
		if bucket == nil {
			return fmt.Errorf("it has no %s", name)
		}
		err := bucket.ForEach(func(key, value []byte) error {
			e := b.entry(t, string(key))
			if err := json.Unmarshal(value, e); err != nil {
				return err
			}
			if b.round = max(b.round, e.Round); !e.isSane() || !e.Outside.isSane() || !e.Others.isSane() {
				return fmt.Errorf("the figures of %q are impossible", key)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return cmp.Or(readDetails(tx.Bucket(daysBucket), &b.days), readDetails(tx.Bucket(hoursBucket), &b.profiles), readDetails(tx.Bucket(trafficBucket), &b.pairs))
}

func readDetails[V any, P detail[V]](bucket *bbolt.Bucket, table *map[string]*V) error {
	if bucket == nil {
		return nil
	}
	err := bucket.ForEach(func(key, value []byte) error { return json.Unmarshal(value, entryIn(table, string(key))) })
	return cmp.Or(err, checkAll[V, P](*table))
}

// Save replaces the file in one step, so that a crash or a full disk leaves the last one whole.
func (b *Book) Save(path string) error {
	draft := path + ".new"
	err := os.RemoveAll(draft)
	if err == nil {
		err = withFile(draft, &bbolt.Options{Timeout: lockWait}, func(db *bbolt.DB) error { return db.Update(b.write) })
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", path, err), os.RemoveAll(draft))
	}
	return nil
}

func (b *Book) write(tx *bbolt.Tx) error {
	meta, err := tx.CreateBucket(metaBucket)
	if err == nil {
		err = meta.Put(versionKey, []byte(strconv.Itoa(formatVersion)))
	}
	for name, t := range b.tables() {
		err = cmp.Or(err, writeBucket(tx, []byte(name), *t))
	}
	return cmp.Or(err, writeBucket(tx, daysBucket, b.days), writeBucket(tx, hoursBucket, b.profiles), writeBucket(tx, trafficBucket, b.pairs))
}

func writeBucket[V any](tx *bbolt.Tx, name []byte, values map[string]*V) error {
	bucket, err := tx.CreateBucket(name)
	// bbolt inserts in linear time unless the keys come in order.
	for _, key := range slices.Sorted(maps.Keys(values)) {
		var value []byte
		if err == nil {
			value, err = json.Marshal(values[key])
		}
		if err == nil {
			err = bucket.Put([]byte(key), value)
		}
	}
	return err
}
