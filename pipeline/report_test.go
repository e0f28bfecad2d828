package pipeline

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestReadinessOfEachState(t *testing.T) {
	for _, test := range []struct {
		status Status
		want   string
	}{
		{Status{State: StateRunning, Failing: true}, "ok\n"},
		{Status{State: StateFinished}, "ok\n"},
		{Status{State: StateStandby}, "ok\n"},
		{Status{State: StateStandby, Failing: true}, "not ready: a\n"},
		{Status{State: StateRestarting}, "not ready: a\n"},
		{Status{State: StateRunning, Source: SourceStatus{Waiting: "too many files", Incomplete: true}}, "not ready: a (too many files)\n"},
	} {
		r := &runner{}
		r.status.status, r.status.status.Stream = test.status, "a"
		w := httptest.NewRecorder()
		(&Pipeline{entries: []*entry{{runner: r}}}).ServeHTTP(w, httptest.NewRequest(http.MethodHead, "/readyz", nil))
		assert.Equal(t, test.want, w.Body.String(), "%+v", test.status)
	}
}

func TestOnlyAPendingRecordHoldsTheCheckpointBack(t *testing.T) {
	assert.Nil(t, toJSON(Status{}).HeldBackBy)
}

func TestWhatARunningStreamIsRidingOut(t *testing.T) {
	down := errors.New("it is down")
	stalled := trouble(&Status{Sender: producer.Stats{OldestPendingAge: 10 * time.Second, LastCause: down}}, nil)
	require.ErrorIs(t, stalled, down)
	assert.EqualValues(t, -1, stalled.Partition)
	assert.ErrorIs(t, trouble(&Status{Source: SourceStatus{Retrying: down}}, nil), pawl.ErrSourceFailed)

	assert.Nil(t, trouble(&Status{Sender: producer.Stats{OldestPendingAge: time.Hour, Throttled: true}}, nil), "a quota is no failure")
	assert.Nil(t, trouble(&Status{}, producer.ErrAborted))
	assert.Nil(t, trouble(&Status{}, producer.ErrSendCancelled))
}

func TestSourcesReportIsKeptOnlyWhileItCanBeTrue(t *testing.T) {
	var h statusHolder
	shown := func(state lifecycle.State) SourceStatus {
		h.status.Source = SourceStatus{Waiting: "for a file", LagBytes: 1, Losses: 2}
		h.follow(lifecycle.Status{State: state})
		return h.read().Source
	}
	assert.Equal(t, SourceStatus{Waiting: "for a file", LagBytes: 1, Losses: 2}, shown(lifecycle.Running))
	assert.Equal(t, SourceStatus{LagBytes: 1, Losses: 2}, shown(lifecycle.Restarting))
	assert.Equal(t, SourceStatus{Losses: 2}, shown(lifecycle.Standby))
	assert.Equal(t, SourceStatus{LagBytes: 1, Losses: 2}, shown(lifecycle.Standby), "as Watch has reported since")
}

func TestWeakTopicsAreShownUntilANewSenderHasDelivered(t *testing.T) {
	sender, err := mocks.NewCluster().Dial(t.Context())
	require.NoError(t, err)
	defer cutSender(sender)
	h := statusHolder{status: Status{WeakTopics: make([]producer.WeakTopic, 1)}}
	h.showSender(sender)
	assert.Len(t, h.read().WeakTopics, 1)
	require.NoError(t, errors.Join(sender.Send(t.Context(), producer.Record{Topic: "t"}), sender.SnapshotState(t.Context())))
	assert.Empty(t, h.read().WeakTopics)
}

func TestFailuresAreCountedByCodeCategoryAndDisposition(t *testing.T) {
	var h statusHolder
	kinds := []FailureCount{
		{pawl.CodeSourceFailed, classify.Auth, classify.Fatal, 2},
		{pawl.CodeCheckpointFailed, classify.Auth, classify.Fatal, 2},
		{pawl.CodeSourceFailed, classify.Unclassified, classify.Fatal, 2},
		{pawl.CodeSourceFailed, classify.Auth, classify.Retriable, 2},
	}
	for range 2 {
		for _, kind := range kinds {
			verdict := classify.Verdict{Category: kind.Category, Disposition: kind.Disposition, Code: "some"}
			h.countFailure(&pawl.Error{Code: kind.Code, Err: fault.Pin(errors.New("it has failed"), verdict)})
		}
	}
	assert.Equal(t, kinds, h.read().Failures)
}

func TestOnlyTheFailureOfAnAttemptsOwnSenderMakesItsStreamFailing(t *testing.T) {
	cluster := mocks.NewCluster()
	cluster.FailRecords(func(producer.Record) error { return errors.New("refused") })
	dial := func(fails bool) *producer.Sender {
		sender, err := cluster.Dial(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { cutSender(sender) })
		if fails {
			require.Error(t, errors.Join(sender.Send(t.Context(), producer.Record{Topic: "t"}), sender.SnapshotState(t.Context())))
		}
		return sender
	}
	var h statusHolder
	failing := func(state lifecycle.State, sender *producer.Sender) bool {
		h.showSender(sender)
		h.follow(lifecycle.Status{State: state})
		return h.read().Failing
	}
	assert.True(t, failing(lifecycle.Running, dial(true)))
	assert.True(t, failing(lifecycle.Running, nil), "while its attempt winds down")
	assert.False(t, failing(lifecycle.Restarting, nil))
	assert.Nil(t, h.own, "a closed sender is let go")

	own := dial(false)
	assert.False(t, failing(lifecycle.Running, own))
	assert.False(t, failing(lifecycle.Running, dial(true)), "a probe")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, own.Send(ended, producer.Record{Topic: "t"}), producer.ErrSendCancelled)
	assert.False(t, failing(lifecycle.Running, own), "a stop has cancelled a send")
}
