package pgstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

const (
	// stateLostRace is a serialization failure, which is how a concurrent write shows where the
	// default isolation is stricter than READ COMMITTED.
	stateLostRace = "40001"
	// stateReadOnly is a standby's answer to a write.
	stateReadOnly = "25006"
)

func hasState(err error, want string) bool {
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && coded.SQLState() == want
}

// write runs a statement on the primary. During a failover the pool may have connected to a
// standby, and would keep those connections for good, since they work. So each one that refuses
// the write is closed, and the next is tried, up to a new one.
func write(ctx context.Context, db *sql.DB, statement string, args ...any) (result sql.Result, err error) {
	for range db.Stats().Idle + 1 {
		if result, err = writeOnce(ctx, db, statement, args...); !hasState(err, stateReadOnly) && !errors.Is(err, driver.ErrBadConn) {
			break
		}
	}
	return result, err
}

func writeOnce(ctx context.Context, db *sql.DB, statement string, args ...any) (sql.Result, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	result, err := conn.ExecContext(ctx, statement, args...)
	if hasState(err, stateReadOnly) {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // has the pool discard it
	}
	return result, err
}
