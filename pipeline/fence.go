package pipeline

import (
	"encoding/json"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/producer"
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
	a := o.attempt
	if !o.runner.noted.Swap(true) && log.Lists(o.sender.ProducerID()) {
		a.doubted.Store(true) // see fence.Senders.Inherit
	}
	// A sender's copies can be late too, so it fences exactly the ids in the note. Those that it has fenced
	// for other positions go into this one, and it gives up those that are forgotten.
	a.fencing.Lock()
	defer a.fencing.Unlock()
	if log, err = log.Merge(a.fenced).Open(a.senders, time.Now()); err != nil {
		return "", fault.Wrap(pawl.CodeCheckpointFailed, err)
	}
	a.fenced = refence(a.sender, a.fenced, log)
	return formatNote(log), nil
}

// ClosingNote returns what to store in place of a note from [Output.FenceSenders] once the source sends
// no more for those positions. If Kafka has answered every request, that spares the next process a fence.
func (o *Output) ClosingNote(note string) string {
	senders := o.attempt.senders
	senders.Ended(o.attempt.inDoubt())
	return formatNote(parseNote(note).Close(senders, false))
}

// refence has sender fence the earlier writers of log in place of those of old, and returns them.
func refence(sender *producer.Sender, old, log fence.Log) fence.Log {
	old.Apply(func(id int64) {
		if !log.Lists(id) {
			sender.StopFencing(id)
		}
	})
	log.Apply(sender.Fence)
	return log.Earlier()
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
