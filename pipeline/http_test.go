package pipeline_test

import (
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
			"acknowledged_records": 0, "pending_records": 1, "pending_bytes": 576,
			"dead_letters": 0, "restarts": 0, "restarts_left": 0, "failing": false,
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
