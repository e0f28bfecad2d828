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
	"github.com/pawl/pawl/producer"
)

// ServeHTTP answers paths that end in /status, with every stream's status as JSON; in /healthz,
// with 200 unless a stream has failed for good; and in /readyz, with 200 if every stream is
// running on all of its input, has finished or is a standby that could take over, and no table is
// out of sync. Otherwise those two answer 503. It has no authentication, and shows positions and
// error texts.
func (p *Pipeline) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	route := path.Base(r.URL.Path)
	switch {
	case route != "status" && route != "healthz" && route != "readyz":
		http.NotFound(w, r)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "method not allowed", http.StatusMethodNotAllowed)
	case route == "status":
		p.serveStatus(w)
	case route == "healthz":
		p.serveCheck(w, "failed", func(st *Status) bool { return st.State != StateFailed })
	default:
		p.serveCheck(w, "not ready", func(st *Status) bool {
			working := st.State == StateRunning || st.State == StateFinished || st.State == StateStandby && !st.Failing
			return working && !st.Source.Incomplete && len(st.Source.OutOfSync) == 0
		})
	}
}

// serveCheck names the streams that are not ok, after complaint.
func (p *Pipeline) serveCheck(w http.ResponseWriter, complaint string, ok func(*Status) bool) {
	var others []string
	for _, st := range p.Status() {
		switch {
		case ok(&st):
		case st.Source.Incomplete:
			others = append(others, st.Stream+" ("+st.Source.Waiting+")")
		default:
			others = append(others, st.Stream)
		}
	}
	if len(others) > 0 {
		http.Error(w, complaint+": "+strings.Join(others, " "), http.StatusServiceUnavailable)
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
		Stream             string               `json:"stream"`
		State              State                `json:"state"`
		Position           string               `json:"position"`
		PositionAgeSeconds *float64             `json:"position_age_seconds,omitempty"`
		Acknowledged       uint64               `json:"acknowledged_records"`
		AcknowledgedBytes  uint64               `json:"acknowledged_bytes,omitempty"`
		PendingRecords     int                  `json:"pending_records"`
		PendingBytes       int                  `json:"pending_bytes"`
		DeadLetters        uint64               `json:"dead_letters"`
		Restarts           uint64               `json:"restarts"`
		RestartsLeft       int                  `json:"restarts_left"`
		Failing            bool                 `json:"failing"`
		LastFailure        *failureJSON         `json:"last_failure,omitempty"`
		HeldBackBy         *holdJSON            `json:"held_back_by,omitempty"`
		Holding            *bool                `json:"holding,omitempty"`
		Holder             string               `json:"holder,omitempty"`
		Epoch              uint64               `json:"epoch,omitempty"`
		Source             sourceJSON           `json:"source,omitzero"`
		Throttled          bool                 `json:"throttled_by_quota,omitempty"`
		WeakTopics         []producer.WeakTopic `json:"weak_topics,omitempty"`
	}
	sourceJSON struct {
		Waiting            string      `json:"waiting,omitempty"`
		LagBytes           int64       `json:"lag_bytes,omitempty"`
		LagRecords         int64       `json:"lag_records,omitempty"`
		LagSeconds         float64     `json:"lag_seconds,omitempty"`
		RetainedBytes      int64       `json:"retained_bytes,omitempty"`
		SnapshotRows       int64       `json:"snapshot_rows,omitempty"`
		SnapshotTablesLeft int         `json:"snapshot_tables_left,omitempty"`
		Losses             int64       `json:"losses,omitempty"`
		OutOfSync          []OutOfSync `json:"out_of_sync,omitempty"`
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
	body := statusJSON{Streams: []streamJSON{}}
	for _, st := range p.Status() {
		j := toJSON(st)
		if p.settings.standby {
			j.Holding, j.Holder, j.Epoch = &st.Holding, st.Holder, st.Epoch
		}
		body.Streams = append(body.Streams, j)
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
		AcknowledgedBytes: st.Traffic.Bytes, DeadLetters: st.DeadLetters, Restarts: st.Restarts, RestartsLeft: st.RestartsLeft, Failing: st.Failing,
		Throttled: st.Sender.Throttled, WeakTopics: st.WeakTopics,
		Source: sourceJSON{
			Waiting: st.Source.Waiting, LagBytes: st.Source.LagBytes, LagRecords: st.Source.LagRecords, LagSeconds: st.Source.Lag.Seconds(),
			RetainedBytes: st.Source.RetainedBytes, SnapshotRows: st.Source.SnapshotRows, SnapshotTablesLeft: st.Source.SnapshotTablesLeft,
			Losses: st.Source.Losses,
		},
	}
	if len(st.Source.OutOfSync) > 0 { // an empty list would keep an empty source from being left out
		j.Source.OutOfSync = st.Source.OutOfSync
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
