package pgstore

import (
	"context"
	"database/sql"
	"encoding/json"
)

// selectMany is the statement of Get. It takes a JSON array, which every driver can pass as text.
const selectMany = `SELECT w.n - 1, t.value, coalesce(t.version, '')
	FROM json_array_elements_text($1::text::json) WITH ORDINALITY AS w (key, n) LEFT JOIN {table} t USING (key)`

// row is what the table has for a key. Its version is empty if that is nothing.
type row struct {
	value   []byte
	version string
}

// reader runs the statement of Get.
type reader struct {
	db        *sql.DB
	statement string
}

func (r reader) alone(ctx context.Context, key string) (row, error) {
	answers, err := r.together(ctx, []string{key})
	return answers[0], err
}

func (r reader) together(ctx context.Context, keys []string) (map[int]row, error) {
	list, err := json.Marshal(keys)
	if err != nil {
		return nil, err
	}
	answers := make(map[int]row, len(keys))
	return answers, untilNoRace(func() error {
		return eachRow(ctx, r.db, func(rows *sql.Rows) error {
			var i int
			var found row
			err := rows.Scan(&i, &found.value, &found.version)
			answers[i] = found
			return err
		}, r.statement, string(list))
	})
}

// querier is a pool, or one of its connections.
type querier interface {
	QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error)
}

// eachRow reads the answer to its end, because the rows of a write are sent before its commit.
func eachRow(ctx context.Context, db querier, scan func(*sql.Rows) error, statement string, args ...any) error {
	rows, err := db.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
