package memswarm

import (
	"fmt"
	"slices"

	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

// finder is one of the store's Find functions.
type finder[T api.StoreObject] func(store.ReadTx, store.By) ([]T, error)

func (f finder[T]) in(s *store.MemoryStore, by store.By) (objects []T, err error) {
	s.View(func(tx store.ReadTx) { objects, err = f(tx, by) })
	return objects, err
}

// fetch finds an object as the engine does: by ID, then by name, then by the start of its ID.
func fetch[T api.StoreObject](s *Swarm, kind, key string, find finder[T]) (object T, err error) {
	byID, err := find.in(s.store, store.ByIDPrefix(key))
	if err != nil {
		return object, err
	}
	if i := slices.IndexFunc(byID, func(o T) bool { return o.GetID() == key }); i >= 0 {
		return byID[i], nil
	}
	matches, err := find.in(s.store, store.ByName(key))
	if err != nil {
		return object, err
	}
	if len(matches) == 0 {
		matches = byID
	}
	switch len(matches) {
	case 0:
		return object, notFound(kind, key)
	case 1:
		return matches[0], nil
	}
	return object, badRequest(fmt.Errorf("%s %s is ambiguous (%d matches found)", kind, key, len(matches)))
}

// lookUp returns the ID of what [fetch] finds.
func lookUp[T api.StoreObject](s *Swarm, kind, key string, find finder[T]) (string, error) {
	object, err := fetch(s, kind, key, find)
	if err != nil {
		return "", err
	}
	return object.GetID(), nil
}

func lookUpAll[T api.StoreObject](s *Swarm, kind string, keys []string, find finder[T]) (ids []string, err error) {
	for _, key := range keys {
		id, err := lookUp(s, kind, key, find)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}
