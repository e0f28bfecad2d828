package pgsource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// These errors are FATAL, and are matched with errors.Is.
var (
	// ErrSetup means that the server, the role or a table is not fit for capture. The
	// error's text says how to mend that. The stream then goes on where it stopped.
	ErrSetup = errors.New("PostgreSQL is not set up for capture")

	// ErrGap means that the server cannot give the changes that follow the checkpoint.
	// Unless it is the wrong server, the way out is to call [Drop], remove the checkpoint,
	// and start again with a new snapshot.
	ErrGap = errors.New("changes would be skipped")
)

// SQLSTATEs that the source acts on.
const (
	stateProtocolViolation = "08P01"
	stateBadBytes          = "22021"
	stateBadParameter      = "22023"
	stateUntranslatable    = "22P05"
	stateNoSchema          = "3F000"
	stateDeadlock          = "40P01"
	stateNoPrivilege       = "42501"
	stateSyntax            = "42601"
	stateNoTable           = "42P01"
	stateInUse             = "55006"
	stateLockTimeout       = "55P03"
)

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// metDDL reports whether err comes from a table that someone is changing or has just dropped.
func metDDL(err error) bool {
	state := sqlState(err)
	return state == stateLockTimeout || state == stateDeadlock || state == stateNoTable || state == stateNoSchema
}

func cannotConvert(err error) bool {
	return sqlState(err) == stateBadBytes || sqlState(err) == stateUntranslatable
}

// refusesValue reports whether err says that a value does not fit its type. Its text quotes the value.
func refusesValue(err error) bool {
	return strings.HasPrefix(sqlState(err), "22") && sqlState(err) != stateBadParameter && !cannotConvert(err)
}

// refusesParameter reports whether a statement's parameter, which the error's context names, does not fit
// its type or names an object that has gone, as a regclass can.
func refusesParameter(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (refusesValue(err) || strings.HasPrefix(e.Code, "42") || e.Code == stateNoSchema) && strings.Contains(e.Where, "$")
}

func fatal(code string, err error) error {
	return classify.WithVerdict(err, classify.Verdict{Disposition: classify.Fatal, Code: code})
}

func retriable(code string, err error) error {
	return classify.WithVerdict(err, classify.Verdict{Category: classify.SourceRead, Disposition: classify.Retriable, Code: code})
}

func setupErrorf(format string, args ...any) error {
	return fatal("postgres_setup", fmt.Errorf("%w: %w", ErrSetup, fmt.Errorf(format, args...)))
}

func gapErrorf(format string, args ...any) error {
	return fatal("postgres_gap", fmt.Errorf("%w: %w", ErrGap, fmt.Errorf(format, args...)))
}

// serverError says what was being done when a call to PostgreSQL failed. The classifier
// cannot tell whose an EOF or a timeout is, but here it is a lost connection.
func serverError(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, wal.ErrNoPublication):
		return gapErrorf("%w", err)
	case cannotConvert(err):
		return setupErrorf("%s: a value has bytes that the database's encoding cannot turn into UTF-8; correct the row. If the stream "+
			"still stops, the value is in the log: drop the stream, and start it again with a snapshot", doing)
	case refusesValue(err):
		err = &pgconn.PgError{Severity: "ERROR", Code: sqlState(err), Message: "the server refused a value"}
	}
	err = fmt.Errorf("%s: %w", doing, err)
	for _, lost := range []error{io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, wal.ErrEnded, context.DeadlineExceeded, pgconn.ErrStandbyConnection} {
		if errors.Is(err, lost) && sqlState(err) == "" {
			return retriable("postgres_connection_lost", err)
		}
	}
	return err
}
