package pgsource

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// Signals travel through the log as logical messages, under messagePrefix and the slot's name.
const (
	messagePrefix = "pawl:"

	// A stream sends these to itself, with a name that tells them from those of earlier attempts.
	signalChunk  = "chunk"
	signalSurvey = "survey"
	signalSweep  = "sweep"

	signalDeadLetter = "dead-letter" // with a table's name

	signalSnapshot = "snapshot" // with a table's OID
	signalRepair   = "repair"   // with a table's OID
	signalAccept   = "accept"   // with a table's name
	signalLook     = "look"     // has a survey made, and stored
)

// signal returns where its message ends.
func signal(ctx context.Context, db *sharedConn, slot, verb, argument string) (lsn wal.LSN, _ error) {
	err := db.scan(ctx, "write a signal to the log", `SELECT pg_logical_emit_message(true, $1::text, $2::text)::text`,
		[]any{messagePrefix + slot, verb + " " + argument}, &lsn)
	return lsn, err
}

// deadLettered tells the follower through the log. A broker may refuse a record after a position that covers it has been
// marked, and that position cannot hold the news. The signal lies after it, so not even a crash loses that.
func (s *source) deadLettered(ctx context.Context, d pipeline.DeadLetter) error {
	a := s.current.Load()
	if a == nil {
		return retriable("postgres_connection_lost", errors.New("a dead letter cannot be noted without the database"))
	}
	for name, c := range a.surveyor.latest().tables {
		if c.route.Topic == d.Record.Topic && c.route.Topic != "" && !c.route.Events && !c.muted {
			if _, err := signal(ctx, a.db, a.capture.slot, signalDeadLetter, name); err != nil {
				return retriable("postgres_connection_lost", err)
			}
		}
	}
	return nil
}

func (f *follower) handleSignal(content string) error {
	f.dirty = true
	switch verb, argument, _ := strings.Cut(content, " "); verb {
	case signalChunk:
		return f.sendChunk(argument)
	case signalSweep:
		return f.resumeSweep(argument)
	case signalSurvey:
		if s := f.attempt.surveyor.next(); s != nil && s.signal == argument {
			return f.adopt(s, f.log.At().LSN, false)
		}
	case signalDeadLetter:
		if w := f.repairs.sweep; f.book.DeadLettered(argument) && w != nil && w.name == argument {
			f.stopSweep()
		}
		f.bookChanged = true
	case signalLook:
		f.attempt.surveyor.hurry()
	case signalSnapshot, signalRepair:
		oid, _ := strconv.ParseUint(argument, 10, 32)
		for name, facts := range f.pos.Tables.byName {
			if uint64(facts.OID) == oid && facts.Gone == 0 {
				f.suspect(name, notice.Need{Read: true, Sweep: verb == signalRepair, Whole: verb == signalRepair, Requested: true, Why: "it was asked for"})
			}
		}
	case signalAccept:
		table, err := sqlname.Table(argument)
		for name := range f.pos.Tables.byName {
			if err == nil && (name == argument || f.pos.Tables.byName[argument] == nil && table.Displayed(name)) {
				f.capture.logger.Info("the state of a table has been accepted", "table", name)
				f.book.Accept(name)
				f.bookChanged = true
			}
		}
	}
	return nil
}
