package pgstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
)

// The statements of Get. The second takes a JSON array, which every driver can pass as text.
const (
	selectOne  = `SELECT value, version FROM {table} WHERE key = $1`
	selectMany = `SELECT w.n - 1, t.value, coalesce(t.version, '')
		FROM json_array_elements_text($1::text::json) WITH ORDINALITY AS w (key, n) LEFT JOIN {table} t USING (key)`
)

// row is what the table has for a key. Its version is empty if that is nothing.
type row struct {
	value   []byte
	version string
}

// reader runs the statements of Get.
type reader struct {
	db        *sql.DB
	one, many string
}

func (r reader) alone(ctx context.Context, key string) (found row, err error) {
	err = untilNoRace(func() error { return r.db.QueryRowContext(ctx, r.one, key).Scan(&found.value, &found.version) })
	if errors.Is(err, sql.ErrNoRows) {
		return row{}, nil
	}
	return found, err
}

func (r reader) together(ctx context.Context, keys []string) (answers map[int]row, err error) {
	err = untilNoRace(func() error {
		answers, err = r.selectRows(ctx, keys)
		return err
	})
	return answers, err
}

func (r reader) selectRows(ctx context.Context, keys []string) (map[int]row, error) {
	list, err := json.Marshal(keys)
	if err != nil {
		return nil, err
	}
	rows, err := r.db.QueryContext(ctx, r.many, string(list))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	answers := make(map[int]row, len(keys))
	for rows.Next() {
		var i int
		var found row
		if err := rows.Scan(&i, &found.value, &found.version); err != nil {
			return nil, err
		}
		answers[i] = found
	}
	return answers, rows.Err()
}
