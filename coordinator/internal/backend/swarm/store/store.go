// Package store keeps small versioned documents in Swarm's own store, where
// every manager has them with or without an agent. A document is a config. Its
// content is in a label, since only labels can be replaced in one atomic write.
package store

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

const (
	versionLabel = "swarmplace.version"
	contentLabel = "swarmplace.content"

	// maxStoredBytes leaves room under the 1.5 MiB that Swarm allows one transaction.
	maxStoredBytes = 1 << 20
	// maxContentBytes bounds what a stored document may expand to.
	maxContentBytes = 64 << 20
)

// Document is a place for one value of type T.
type Document[T any] struct {
	// Name is the config's.
	Name string
	// Version is the newest format that is read, and the one that is written.
	Version int
}

// IsDocument reports whether a config holds one.
func IsDocument(config swarm.Config) bool { return config.Spec.Labels[contentLabel] != "" }

func (d Document[T]) find(configs []swarm.Config) *swarm.Config {
	if i := slices.IndexFunc(configs, func(c swarm.Config) bool { return c.Spec.Name == d.Name }); i >= 0 {
		return &configs[i]
	}
	return nil
}

// Read returns the document among configs, or the zero value if it is not there.
func (d Document[T]) Read(configs []swarm.Config) (T, error) {
	var value T
	config := d.find(configs)
	if config == nil {
		return value, nil
	}
	version, err := strconv.Atoi(config.Spec.Labels[versionLabel])
	if err == nil && version > d.Version {
		return value, fmt.Errorf("the config %s has format %d, and this swarmplace reads up to %d; upgrade swarmplace", d.Name, version, d.Version)
	}
	if err == nil {
		err = Decode(config.Spec.Labels[contentLabel], &value)
	}
	if err != nil {
		return *new(T), fmt.Errorf("the config %s is damaged, or not swarmplace's; `docker config rm %[1]s` starts it afresh: %w", d.Name, err)
	}
	return value, nil
}

// Decode is the inverse of [Encode].
func Decode[T any](content string, value *T) error {
	plain, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(content)))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(plain, maxContentBytes)).Decode(value)
}

// Encode packs a value for a label.
func Encode[T any](value T) (string, error) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if err := json.NewEncoder(packer).Encode(value); err != nil {
		return "", err
	}
	if err := packer.Close(); err != nil {
		return "", err
	}
	content := base64.StdEncoding.EncodeToString(packed.Bytes())
	if len(content) > maxStoredBytes {
		return "", fmt.Errorf("%d bytes is over the limit of %d", len(content), maxStoredBytes)
	}
	return content, nil
}

// IsOutOfSequence reports whether Swarm refused a write because the object had
// changed since it was read. The API gives that no status code of its own.
func IsOutOfSequence(err error) bool {
	return err != nil && strings.Contains(err.Error(), "update out of sequence")
}

// Update edits the document, and starts again if someone else has written it meanwhile. A document
// that cannot be read is left whole, and one that edit does not change is not written.
func (d Document[T]) Update(ctx context.Context, docker client.ConfigAPIClient, edit func(*T)) error {
	for {
		// Each conflict means that another writer has finished, so this ends.
		err := d.updateOnce(ctx, docker, edit)
		if !IsOutOfSequence(err) && !errdefs.IsConflict(err) && !errdefs.IsAlreadyExists(err) {
			return err
		}
	}
}

func (d Document[T]) updateOnce(ctx context.Context, docker client.ConfigAPIClient, edit func(*T)) error {
	var configs []swarm.Config
	if found, err := docker.ConfigInspect(ctx, d.Name, client.ConfigInspectOptions{}); err == nil {
		configs = append(configs, found.Config)
	} else if !errdefs.IsNotFound(err) {
		return fmt.Errorf("read the config %s: %w", d.Name, err)
	}
	value, err := d.Read(configs)
	if err != nil {
		return err
	}
	before, _ := Encode(value) // a failure here recurs below
	edit(&value)
	content, err := Encode(value)
	if err == nil && content != before {
		err = d.write(ctx, docker, d.find(configs), content)
	}
	if err != nil {
		return fmt.Errorf("write the config %s: %w", d.Name, err)
	}
	return nil
}

func (d Document[T]) write(ctx context.Context, docker client.ConfigAPIClient, current *swarm.Config, content string) (err error) {
	spec := swarm.ConfigSpec{Annotations: swarm.Annotations{
		Name:   d.Name,
		Labels: map[string]string{versionLabel: strconv.Itoa(d.Version), contentLabel: content},
	}}
	if current == nil {
		spec.Data = []byte("swarmplace keeps its records in this config's labels.\n")
		_, err = docker.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
	} else {
		_, err = docker.ConfigUpdate(ctx, current.ID, client.ConfigUpdateOptions{Version: current.Version, Spec: spec})
	}
	return err
}
