package pipeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
)

// ServeHTTP answers paths that end in /status, with every stream's status as
// JSON, and in /healthz, with 200 until a stream has failed for good and 503 from
// then on. It has no authentication, and shows positions and error texts.
func (p *Pipeline) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	route := path.Base(r.URL.Path)
	switch {
	case route != "status" && route != "healthz":
		http.NotFound(w, r)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "method not allowed", http.StatusMethodNotAllowed)
	case route == "status":
		p.serveStatus(w)
	default:
		p.serveHealth(w)
	}
}

func (p *Pipeline) serveHealth(w http.ResponseWriter) {
	var failed []string
	for _, st := range p.Status() {
		if st.State == StateFailed {
			failed = append(failed, st.Stream)
		}
	}
	if len(failed) > 0 {
		http.Error(w, "failed: "+strings.Join(failed, " "), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok") // the client has gone
}

// The JSON form is kept for good: fields may be added, and no more.
type (
	statusJSON struct {
		Streams []streamJSON `json:"streams"`
	}
	streamJSON struct {
		Stream             string       `json:"stream"`
		State              State        `json:"state"`
		Position           string       `json:"position"`
		PositionAgeSeconds *float64     `json:"position_age_seconds,omitempty"`
		Acknowledged       uint64       `json:"acknowledged_records"`
		PendingRecords     int          `json:"pending_records"`
		PendingBytes       int          `json:"pending_bytes"`
		DeadLetters        uint64       `json:"dead_letters"`
		Restarts           uint64       `json:"restarts"`
		RestartsLeft       int          `json:"restarts_left"`
		Failing            bool         `json:"failing"`
		LastFailure        *failureJSON `json:"last_failure,omitempty"`
		HeldBackBy         *holdJSON    `json:"held_back_by,omitempty"`
	}
	failureJSON struct {
		Code    pawl.Code        `json:"code"`
		Error   string           `json:"error"`
		Verdict classify.Verdict `json:"verdict"`
	}
	holdJSON struct {
		Topic         string  `json:"topic"`
		OldestSeconds float64 `json:"oldest_pending_seconds"`
		LastCause     string  `json:"last_cause,omitempty"`
	}
)

func (p *Pipeline) serveStatus(w http.ResponseWriter) {
	var body statusJSON
	for _, st := range p.Status() {
		body.Streams = append(body.Streams, toJSON(st))
	}
	w.Header().Set("Content-Type", "application/json")
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	_ = enc.Encode(body) // the client has gone
}

func toJSON(st Status) streamJSON {
	j := streamJSON{
		Stream: st.Stream, State: st.State, Position: st.Position,
		Acknowledged: st.Sender.Acknowledged, PendingRecords: st.Sender.PendingRecords, PendingBytes: st.Sender.PendingBytes,
		DeadLetters: st.DeadLetters, Restarts: st.Restarts, RestartsLeft: st.RestartsLeft, Failing: st.Failing,
	}
	if !st.UpdatedAt.IsZero() {
		j.PositionAgeSeconds = new(time.Since(st.UpdatedAt).Seconds())
	}
	if f, ok := errors.AsType[*pawl.Error](st.LastFailure); ok {
		j.LastFailure = &failureJSON{f.Code, f.Error(), f.Verdict()}
	}
	if st.Sender.PendingRecords > 0 {
		j.HeldBackBy = &holdJSON{Topic: st.Sender.OldestPendingTopic, OldestSeconds: st.Sender.OldestPendingAge.Seconds()}
		if cause := st.Sender.LastCause; cause != nil {
			j.HeldBackBy.LastCause = cause.Error()
		}
	}
	return j
}
