package pgsource

import (
	"context"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// Signals travel through the log as logical messages, under messagePrefix and the slot's name.
const (
	messagePrefix = "pawl:"

	// A stream sends these to itself, with a name that tells them from those of earlier attempts.
	signalChunk  = "chunk"
	signalSurvey = "survey"
	signalSweep  = "sweep"

	signalSnapshot = "snapshot" // with a table's OID
	signalRepair   = "repair"   // with a table's OID
	signalAccept   = "accept"   // with a table's name
	signalLook     = "look"     // has a survey made, and stored
)

// signal returns where its message ends.
func signal(ctx context.Context, db *sharedConn, slot, verb, argument string) (lsn pglogrepl.LSN, _ error) {
	err := db.scan(ctx, "write a signal to the log", `SELECT pg_logical_emit_message(true, $1::text, $2::text)::text`,
		[]any{messagePrefix + slot, verb + " " + argument}, &lsn)
	return lsn, err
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
