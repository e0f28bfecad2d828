package trial

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

const keyCount = 4096

// keys are the same for every contestant, and never change.
var keys = func() (keys [keyCount][]byte) {
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "key-%04d", i)
	}
	return keys
}()

// source yields records the way bufio.Scanner yields lines: each overwrites the
// one before. An immutable source yields bytes that never change instead.
type source struct {
	key, value []byte
	immutable  bool
	n          uint64
}

// newSource starts at the key numbered first. Values have at least 8 bytes.
func newSource(s Spec, first int) *source {
	value := make([]byte, s.ValueBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // cannot fail
	return &source{key: make([]byte, len(keys[0])), value: value, immutable: s.Immutable, n: uint64(first)}
}

func (s *source) next() (key, value []byte) {
	key = keys[s.n%keyCount]
	s.n++
	if s.immutable {
		return key, s.value
	}
	copy(s.key, key)
	binary.BigEndian.PutUint64(s.value, s.n)
	return s.key, s.value
}
