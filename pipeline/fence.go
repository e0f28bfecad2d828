package pipeline

import (
	"encoding/json"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/fence"
)

// FenceSenders is for a source whose server keeps the position; a stream with a store needs no such call.
// It keeps a request of an earlier process, which may still be in the network, from landing behind this
// one's records. Pass it the notes that are stored beside the positions that Read resumes from. Store
// the note that it returns, of less than 1 KiB, in their place before you send a record.
//
// It fails with cluster_changed if those positions belong to another cluster. The note is empty if
// there is nothing to remember, as with a mock.
func (o *Output) FenceSenders(notes ...string) (note string, err error) {
	var log fence.Log
	for _, note := range notes {
		log = log.Merge(parseNote(note))
	}
	if !o.runner.noted.Swap(true) && log.Lists(o.sender.ProducerID()) {
		o.attempt.doubted.Store(true) // see fence.Senders.Inherit
	}
	if log, err = log.Open(o.attempt.senders, time.Now()); err != nil {
		return "", fault.Wrap(pawl.CodeCheckpointFailed, err)
	}
	o.attempt.fence(log)
	return formatNote(log), nil
}

// ClosingNote returns what to store in place of a note from [Output.FenceSenders] once the source sends
// no more for those positions. If Kafka has answered every request, that spares the next process a fence.
func (o *Output) ClosingNote(note string) string {
	senders := o.attempt.senders
	senders.Ended(o.attempt.inDoubt())
	return formatNote(parseNote(note).Close(senders, false))
}

// fence has the attempt's senders fence the writers in more too.
func (a *attempt) fence(more fence.Log) {
	for known := a.fenced.Load(); !a.fenced.CompareAndSwap(known, new(known.Merge(more))); {
		known = a.fenced.Load()
	}
	more.Apply(a.sender.Fence)
}

// inDoubt reports whether a request of the attempt's may yet land.
func (a *attempt) inDoubt() bool {
	if search := a.out.search; search != nil {
		select {
		case <-search.newest().Done():
		default:
			return true
		}
	}
	return a.doubted.Load() || a.sender.InDoubt()
}

// parseNote takes what it cannot read for no note, since that only loses a fence.
func parseNote(note string) (log fence.Log) {
	if json.Unmarshal([]byte(note), &log) != nil {
		return fence.Log{}
	}
	return log
}

func formatNote(log fence.Log) string {
	if log.Equal(fence.Log{}) {
		return ""
	}
	text, _ := json.Marshal(log) //nolint:errchkjson // it has only numbers and strings
	return string(text)
}
