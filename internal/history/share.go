package history

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"

	"github.com/swarmplace/swarmplace/placement"
)

// shared is a book as one manager sends it to another, in gzip.
type shared struct {
	Version  int                 `json:"version"`
	Tables   map[string]table    `json:"tables"`
	Days     map[string]*Day     `json:"days"`
	Profiles map[string]*profile `json:"profiles"`
	Pairs    map[string]*pair    `json:"pairs"`
}

// maxSharedBytes is several times what full tables take.
const maxSharedBytes = 256 << 20

// Export returns the book for [Book.Merge], or nothing if it is empty.
func (b *Book) Export() []byte {
	if len(b.nodes) == 0 {
		return nil
	}
	message := shared{Version: formatVersion, Tables: map[string]table{}, Days: b.days, Profiles: b.profiles, Pairs: b.pairs}
	for name, t := range b.tables() {
		message.Tables[name] = *t
	}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = json.NewEncoder(packer).Encode(message), packer.Close() // it is plain data, written to memory
	return packed.Bytes()
}

// Merge takes from another manager's book whatever that has watched for longer. After an error, nothing has changed.
func (b *Book) Merge(exported []byte) error {
	message, err := unpack(exported)
	if err != nil {
		return err
	}
	for name, t := range b.tables() {
		for key, theirs := range message.Tables[name] {
			if own := b.entry(t, key); theirs.Seconds[placement.Memory] > own.Seconds[placement.Memory] {
				theirs.Round, theirs.recent = own.Round, own.recent
				*own = *theirs
			}
		}
		t.trim()
	}
	for service, theirs := range message.Profiles {
		if own := entryIn(&b.profiles, service); own != nil && theirs.days() > own.days() {
			*own = *theirs
		}
	}
	for key, theirs := range message.Pairs {
		if own := entryIn(&b.pairs, key); own != nil && theirs.Seconds > own.Seconds {
			*own = *theirs
		}
	}
	for service, theirs := range message.Days {
		own := entryIn(&b.days, service)
		if own == nil {
			continue
		}
		own.advance(theirs.Last)
		theirs.advance(own.Last)
		for i, replicas := range own.Replicas {
			if replicas == 0 {
				own.Replicas[i], own.CPUs[i], own.MemoryMiB[i] = theirs.Replicas[i], theirs.CPUs[i], theirs.MemoryMiB[i]
			}
		}
	}
	return nil
}

func unpack(exported []byte) (message shared, err error) {
	plain, err := gzip.NewReader(bytes.NewReader(exported))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(plain, maxSharedBytes)).Decode(&message)
	}
	if err == nil && message.Version > formatVersion {
		err = fmt.Errorf("it has format %d; upgrade swarmplace here", message.Version)
	}
	if err != nil {
		return message, err
	}
	for _, t := range message.Tables {
		for key, e := range t {
			if e == nil || !e.isSane() || !e.Outside.isSane() || !e.Others.isSane() {
				return message, fmt.Errorf("the figures of %q are impossible", key)
			}
		}
	}
	return message, cmp.Or(checkAll(message.Days), checkAll(message.Profiles), checkAll(message.Pairs))
}

// detail is an entry of the tables that a file may lack.
type detail[V any] interface {
	*V
	isSane() bool
}

func checkAll[V any, P detail[V]](table map[string]*V) error {
	for key, value := range table {
		if value == nil || !P(value).isSane() {
			return fmt.Errorf("the figures of %q are impossible", key)
		}
	}
	return nil
}
