package storetest_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/storetest"
	"github.com/pawl/pawl/mocks"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// brokenStore breaks the one rule that it is named after.
type brokenStore struct {
	*mocks.Store
	rule string
}

func (s brokenStore) Get(ctx context.Context, key string) ([]byte, string, error) {
	value, version, err := s.Store.Get(ctx, key)
	switch {
	case err != nil && s.rule == "AbsentIsNotFound":
		err = nil
	case err != nil && s.rule == "EndedContextIsNoAnswer":
		err = checkpoint.ErrNotFound
	}
	return value, version, err
}

func (s brokenStore) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	switch s.rule {
	case "ValuesAreKeptExactly":
		value = bytes.ToValidUTF8(value, nil)
	case "WrongVersionConflicts", "EveryNewEpochFences":
		_, version, _ = s.Store.Get(ctx, key)
	}
	return s.Store.Put(ctx, key, value, version)
}

// The suite fails a *testing.T, so each broken store gets a process of its own.
func TestSuiteCatchesBrokenStores(t *testing.T) {
	const ruleVariable = "PAWL_TEST_BROKEN_RULE"
	if rule := os.Getenv(ruleVariable); rule != "" {
		storetest.Run(t, func(*testing.T) checkpoint.Store { return brokenStore{mocks.NewStore(), rule} })
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	for _, rule := range []string{"AbsentIsNotFound", "EndedContextIsNoAnswer", "ValuesAreKeptExactly", "WrongVersionConflicts", "EveryNewEpochFences"} {
		name := t.Name() + "/" + rule
		child := exec.CommandContext(t.Context(), self, "-test.run="+name)
		child.Env = append(os.Environ(), ruleVariable+"="+rule)
		out, err := child.CombinedOutput()
		require.Error(t, err, "the suite passed a store that breaks %s", rule)
		require.Contains(t, string(out), "--- FAIL: "+name)
	}
}
