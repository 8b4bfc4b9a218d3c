package reconciler

import (
	"bytes"
	"compress/gzip"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/swarmplace/swarmplace/internal/keys"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// stateVersion is the first byte of a sealed state. The rest is its JSON, gzipped, under AES-256-GCM.
const stateVersion = 1

// sealer lets every host keep a copy of the state, secrets and all, that only the operator key opens.
// The first cipher seals, and a second, from a rotation, can open too.
type sealer []cipher.AEAD

func newSealer(operator keys.Operator) (s sealer, err error) {
	for _, signer := range operator {
		key, err := hkdf.Key(sha256.New, signer.Seed(), nil, "swarmplace wanted state", 32)
		if err != nil {
			return nil, err
		}
		block, err := aes.NewCipher(key)
		if err != nil {
			return nil, err
		}
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return nil, err
		}
		s = append(s, aead)
	}
	return s, nil
}

func (s sealer) seal(st *State) ([]byte, error) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(packer).Encode(st), packer.Close()); err != nil {
		return nil, err
	}
	if packed.Len() > wire.MaxStateBytes {
		return nil, fmt.Errorf("the services, secrets and configs come to over %d MiB, which is the limit; remove some", wire.MaxStateBytes>>20)
	}
	return s[0].Seal([]byte{stateVersion}, nil, packed.Bytes(), []byte{stateVersion}), nil
}

var errNewerState = errors.New("it was written by a newer swarmplace; upgrade the coordinator")

func (s sealer) open(sealed []byte) (*State, error) {
	if len(sealed) == 0 {
		return nil, errors.New("it is empty")
	}
	packed, err := s[0].Open(nil, nil, sealed[1:], sealed[:1])
	if err != nil && len(s) > 1 {
		return s[1:].open(sealed)
	}
	if err != nil {
		return nil, errors.New("it is damaged, or was sealed with another operator key")
	}
	if sealed[0] > stateVersion {
		return nil, errNewerState
	}
	plain, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	st := newState()
	return st, json.NewDecoder(plain).Decode(st)
}
