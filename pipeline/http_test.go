package pipeline_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline"
)

func (r *rig) request(method, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.pipeline.ServeHTTP(w, httptest.NewRequest(method, path, nil))
	return w
}

func TestStatusShowsWhatHoldsTheCheckpointBackAndHealthFailsOnceTerminal(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.run(count(2, 1)))
		r.Dial = silent(t)
		done := r.start(t.Context(), count(3, 1), pipeline.WithMaxRestarts(0))
		time.Sleep(30 * time.Second)

		assert.Equal(t, http.StatusOK, r.request(http.MethodGet, "/healthz").Code)
		assert.JSONEq(t, `{"streams": [{
			"stream": "orders", "state": "running", "position": "2", "position_age_seconds": 30,
			"acknowledged_records": 0, "pending_records": 1, "pending_bytes": 583,
			"dead_letters": 0, "restarts": 0, "restarts_left": 0, "failing": true,
			"last_failure": {
				"code": "PRODUCE_DATA_FAILED", "error": "PRODUCE_DATA_FAILED: topic \"orders\": a record has waited for 30s",
				"verdict": {"category": "SOURCE_READ", "disposition": "RETRIABLE", "code": "delivery_stalled", "target": "orders"}
			},
			"held_back_by": {"topic": "orders", "oldest_pending_seconds": 30}
		}]}`, r.request(http.MethodGet, "/status").Body.String())

		require.Error(t, <-done)
		assert.Equal(t, http.StatusServiceUnavailable, r.request(http.MethodGet, "/pawl/healthz").Code)
		assert.Regexp(t, `(?s)"state": "failed".*"code": "PRODUCE_DATA_FAILED".*"category": "SOURCE_READ"`,
			r.request(http.MethodGet, "/status").Body.String())
		assert.Equal(t, http.StatusNotFound, r.request(http.MethodGet, "/").Code)
		assert.Equal(t, http.StatusMethodNotAllowed, r.request(http.MethodPost, "/status").Code)
	})
}

func TestATableOutOfSyncFailsReadinessUntilItIsMended(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, stop := context.WithCancel(t.Context())
		done := r.start(ctx, func(ctx context.Context, _ string, out *pipeline.Output) error {
			out.Report(pipeline.SourceStatus{OutOfSync: []pipeline.OutOfSync{{Table: "public.log", Code: "no_key", Reason: "add a key"}}})
			time.Sleep(time.Minute)
			out.Report(pipeline.SourceStatus{OutOfSync: []pipeline.OutOfSync{}})
			<-ctx.Done()
			return ctx.Err()
		})
		time.Sleep(30 * time.Second)
		assert.Equal(t, http.StatusServiceUnavailable, r.request(http.MethodGet, "/readyz").Code)
		assert.Equal(t, http.StatusOK, r.request(http.MethodGet, "/healthz").Code)
		assert.Regexp(t, `(?s)"out_of_sync": .*"table": "public.log",\s*"code": "no_key",\s*"reason": "add a key"`,
			r.request(http.MethodGet, "/status").Body.String())

		time.Sleep(time.Minute)
		assert.Equal(t, http.StatusOK, r.request(http.MethodGet, "/readyz").Code)
		assert.NotContains(t, r.request(http.MethodGet, "/status").Body.String(), `"source"`)
		stop()
		assert.ErrorIs(t, <-done, context.Canceled)
	})
}
