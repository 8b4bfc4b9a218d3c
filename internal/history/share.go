package history

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"

	"github.com/swarmplace/swarmplace/placement"
)

// shared is a book as one manager sends it to another, in gzip.
type shared struct {
	Version int              `json:"version"`
	Tables  map[string]table `json:"tables"`
	Days    map[string]*Day  `json:"days"`
}

// maxSharedBytes is several times what full tables take.
const maxSharedBytes = 256 << 20

// Export returns the book for [Book.Merge], or nothing if it is empty.
func (b *Book) Export() []byte {
	if len(b.nodes) == 0 {
		return nil
	}
	message := shared{Version: formatVersion, Tables: map[string]table{}, Days: b.days}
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
	for service, theirs := range message.Days {
		own := b.day(service)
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
			if e == nil || !e.isSane() || !e.Outside.isSane() {
				return message, fmt.Errorf("the figures of %q are impossible", key)
			}
		}
	}
	for service, day := range message.Days {
		if day == nil || day.Last <= 0 || !day.isSane() {
			return message, fmt.Errorf("the last day of %q is impossible", service)
		}
	}
	return message, nil
}
