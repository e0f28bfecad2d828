package pipeline

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

// The runner hears of a sender's failure by another way too, but that may come after the attempt's end.
func TestClosingASenderFailsOnlyIfARecordIsUnconfirmed(t *testing.T) {
	for _, pending := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			aborted, abort := context.WithCancel(t.Context())
			abort()
			sender, _ := mocks.NewProducer(t, producer.WithLogger(slog.New(slog.DiscardHandler)))
			if pending {
				require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "t"}))
			}
			require.Error(t, sender.Send(aborted, producer.Record{Topic: "t"}))
			closed, _ := (&attempt{sender: sender, drainCtx: aborted}).closeSender().(lifecycle.SenderClosed)
			assert.Equal(t, pending, closed.Err != nil)
		})
	}
}

func TestDrainFailsIfASearchHasDroppedRecordsBehindTheLastMark(t *testing.T) {
	last := &heldRecord{done: make(chan struct{}), err: fault.SendCancelled("t", context.Canceled)}
	close(last.done)
	a := &attempt{drainCtx: t.Context(), out: &Output{search: &search{last: last}, committer: commit.Start(commit.Config{})}}
	assert.Equal(t, last.err, a.drain(false).Err)
}

func TestNoteKeepsWhatOthersLeftAndDoubtOutlastsItsCause(t *testing.T) {
	const note = `{"cluster":"main","writers":[{"producer_id":7,"since":1}]}`
	sender, _ := mocks.NewProducer(t)
	a := &attempt{sender: sender}
	a.out = &Output{attempt: a, runner: &runner{}, sender: sender}
	got, err := a.out.FenceSenders(note, "no note of ours")
	require.NoError(t, err)
	assert.JSONEq(t, note, got)
	assert.False(t, a.inDoubt())
	a.doubted.Store(true)
	assert.True(t, a.inDoubt())
}

func TestSenderThatNamesNoClusterIsNotTakenForAnothers(t *testing.T) {
	sender, _ := mocks.NewProducer(t)
	a := &attempt{runner: &runner{destination: destination{clusterID: "main"}}}
	assert.NoError(t, a.identify(t.Context(), sender))
}
