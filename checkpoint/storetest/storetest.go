// Package storetest checks that a checkpoint.Store keeps its contract, on
// which fencing rests. It cannot check that a write survives a power cut.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/positions/registry"
)

// Run checks each rule of the contract in a subtest. newStore is called once
// for each, and returns an empty store.
func Run(t *testing.T, newStore func(t *testing.T) checkpoint.Store) {
	t.Helper()
	for _, rule := range []struct {
		name  string
		check func(*testing.T, checkpoint.Store)
	}{
		{"AbsentIsNotFound", absentIsNotFound},
		{"ValuesAreKeptExactly", valuesAreKeptExactly},
		{"ValuesAreCopied", valuesAreCopied},
		{"KeysAreSeparateAndListed", keysAreSeparateAndListed},
		{"WrongVersionConflicts", wrongVersionConflicts},
		{"VersionsNeverRepeat", versionsNeverRepeat},
		{"EndedContextIsNoAnswer", endedContextIsNoAnswer},
		{"OneRivalWins", oneRivalWins},
		{"ReadersSeeWholeValues", readersSeeWholeValues},
		{"StreamsKeepTheirOwnPositions", streamsKeepTheirOwnPositions},
		{"LargestStreamFits", largestStreamFits},
		{"EveryNewEpochFences", everyNewEpochFences},
		{"BusyWriterIsFenced", busyWriterIsFenced},
	} {
		t.Run(rule.name, func(t *testing.T) { rule.check(t, newStore(t)) })
	}
}

func put(t *testing.T, s checkpoint.Store, key string, value []byte, version string) string {
	t.Helper()
	next, err := s.Put(t.Context(), key, value, version)
	require.NoError(t, err, "Put with the current version must succeed")
	require.NotEmpty(t, next, `a version is never "", which means absent`)
	return next
}

func requireStored(t *testing.T, s checkpoint.Store, key string, value []byte, version string) {
	t.Helper()
	got, gotVersion, err := s.Get(t.Context(), key)
	require.NoError(t, err, "Get must find what Put stored")
	require.True(t, bytes.Equal(value, got), "Get(%q) must return the bytes last stored: want %.40q, got %.40q", key, value, got)
	require.Equal(t, version, gotVersion, "Get must return the version that the last successful Put returned")
}

func absentIsNotFound(t *testing.T, s checkpoint.Store) {
	_, _, err := s.Get(t.Context(), "absent")
	require.ErrorIs(t, err, checkpoint.ErrNotFound, "Get of an absent key must say so")
	require.NotErrorIs(t, err, checkpoint.ErrCorrupt, "absent and corrupt are different answers")
	keys, err := s.Keys(t.Context())
	require.NoError(t, err, "Keys must work on an empty store")
	require.Empty(t, keys, "a new store has no keys, and Get adds none")
}

func everyByte() []byte {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return all
}

func valuesAreKeptExactly(t *testing.T, s checkpoint.Store) {
	largest := bytes.Repeat(everyByte(), registry.MaxValueBytes/256)
	version := ""
	for _, value := range [][]byte{nil, []byte(" text\r\n"), everyByte(), largest, {}, []byte(`\x00`)} {
		version = put(t, s, "key", value, version)
		requireStored(t, s, "key", value, version)
	}
}

func valuesAreCopied(t *testing.T, s checkpoint.Store) {
	value := []byte("value")
	version := put(t, s, "key", value, "")
	clear(value)
	got, _, err := s.Get(t.Context(), "key")
	require.NoError(t, err)
	require.Equal(t, "value", string(got), "Put must not keep the caller's slice")
	clear(got)
	requireStored(t, s, "key", []byte("value"), version)
}

func keysAreSeparateAndListed(t *testing.T, s checkpoint.Store) {
	long := strings.Repeat("k", registry.MaxIDBytes-1)
	keys := []string{"a", "a_b", "axb", "a_", "con", "nul", "com1", long + "1", long + "2"}
	versions := make(map[string]string)
	for _, key := range keys {
		versions[key] = put(t, s, key, []byte(key), "")
	}
	versions["a"] = put(t, s, "a", []byte("a"), versions["a"])
	for _, key := range keys {
		requireStored(t, s, key, []byte(key), versions[key])
	}
	listed, err := s.Keys(t.Context())
	require.NoError(t, err)
	require.ElementsMatch(t, keys, listed, "Keys must return each key once")
}

func wrongVersionConflicts(t *testing.T, s checkpoint.Store) {
	stale := put(t, s, "key", []byte("first"), "")
	current := put(t, s, "key", []byte("second"), stale)
	for _, version := range []string{"", stale} {
		_, err := s.Put(t.Context(), "key", []byte("third"), version)
		require.ErrorIs(t, err, checkpoint.ErrConflict, "Put must refuse version %q when the key is at %q", version, current)
		requireStored(t, s, "key", []byte("second"), current)
	}

	_, err := s.Put(t.Context(), "absent", []byte("value"), current)
	require.ErrorIs(t, err, checkpoint.ErrConflict, "Put with a version must refuse an absent key")
	_, _, err = s.Get(t.Context(), "absent")
	require.ErrorIs(t, err, checkpoint.ErrNotFound, "a refused Put must create nothing")
}

func versionsNeverRepeat(t *testing.T, s checkpoint.Store) {
	var seen []string
	version := ""
	for _, value := range []string{"a", "a", "b", "a", "b", "b"} {
		version = put(t, s, "key", []byte(value), version)
		require.NotContains(t, seen, version, "a version must be new even when the value is not")
		seen = append(seen, version)
	}
}

func endedContextIsNoAnswer(t *testing.T, s checkpoint.Store) {
	version := put(t, s, "key", []byte("value"), "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, getErr := s.Get(ctx, "key")
	_, putErr := s.Put(ctx, "key", []byte("other"), version)
	_, keysErr := s.Keys(ctx)
	for method, err := range map[string]error{"Get": getErr, "Put": putErr, "Keys": keysErr} {
		require.ErrorIs(t, err, context.Canceled, "%s must honour a context that has ended", method)
		for _, answer := range []error{checkpoint.ErrNotFound, checkpoint.ErrCorrupt, checkpoint.ErrConflict} {
			require.NotErrorIs(t, err, answer, "%s must not pass off a failure as an answer", method)
		}
	}
	requireStored(t, s, "key", []byte("value"), version)
}

// oneRivalWins races to create a key, and then again and again to replace it.
func oneRivalWins(t *testing.T, s checkpoint.Store) {
	const rivals, rounds = 8, 10
	version := ""
	for range rounds {
		var versions [rivals]string
		var errs [rivals]error
		var wg sync.WaitGroup
		start := make(chan struct{})
		for i := range rivals {
			wg.Go(func() {
				<-start
				versions[i], errs[i] = s.Put(t.Context(), "key", []byte(strconv.Itoa(i)), version)
			})
		}
		close(start)
		wg.Wait()

		var winners []int
		for i, err := range errs {
			if err == nil {
				winners = append(winners, i)
			} else {
				require.ErrorIs(t, err, checkpoint.ErrConflict, "a Put that loses a race must say so")
			}
		}
		require.Len(t, winners, 1, "of concurrent Puts with one version, exactly one must succeed")
		version = versions[winners[0]]
		requireStored(t, s, "key", []byte(strconv.Itoa(winners[0])), version)
	}
}

func readersSeeWholeValues(t *testing.T, s checkpoint.Store) {
	const last, size = 20, 64 << 10
	value := func(n byte) []byte { return bytes.Repeat([]byte{n}, size) }
	version := put(t, s, "key", value(0), "")

	done := make(chan struct{})
	var reader sync.WaitGroup
	defer reader.Wait()
	defer close(done)
	reader.Go(func() {
		for newest := byte(0); ; {
			got, _, err := s.Get(t.Context(), "key")
			if err == nil && (len(got) != size || !bytes.Equal(got, value(got[0]))) {
				err = errors.New("the value is torn")
			} else if err == nil && got[0] < newest {
				err = fmt.Errorf("value %d came after value %d", got[0], newest)
			}
			if !assert.NoError(t, err, "beside a Put, Get must return the old value or the new one") {
				return
			}
			newest = got[0]
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for n := range byte(last) {
		version = put(t, s, "key", value(n+1), version)
	}
}
