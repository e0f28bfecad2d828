package pgstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
)

// schemaFormat is the version of the tables; docs/formats.md describes it.
const schemaFormat = 1

// createSchema is one statement, so it happens whole or not at all. Of several
// that run at once, one wins; the others wait for it on the catalog's unique
// indexes and then fail. It avoids CREATE SCHEMA IF NOT EXISTS, which needs
// the right to create a schema even when there is one.
const createSchema = `DO $$ BEGIN
	IF to_regnamespace('{schema}') IS NULL THEN
		CREATE SCHEMA {schema};
	END IF;
	CREATE TABLE {schema}.checkpoints_format (format integer PRIMARY KEY);
	INSERT INTO {schema}.checkpoints_format VALUES (1);
	CREATE TABLE {schema}.checkpoints (
		key     text PRIMARY KEY,
		value   bytea NOT NULL,
		version text NOT NULL CHECK (version <> '')
	);
	REVOKE ALL ON {schema}.checkpoints FROM PUBLIC; -- default privileges may have granted it
END $$`

// ensureSchema creates the tables if need be, and checks their format. Once
// they exist it only reads, so a role needs no rights but those on the rows.
// schema is a quoted identifier.
func ensureSchema(ctx context.Context, db *sql.DB, schema string) error {
	marker := schema + ".checkpoints_format"
	found, err := tableExists(ctx, db, marker)
	if err != nil {
		return err
	}
	if !found {
		if _, err := exec(ctx, db, strings.ReplaceAll(createSchema, "{schema}", schema)); err != nil {
			if found, _ = tableExists(ctx, db, marker); !found {
				return fmt.Errorf("create the tables in schema %s: %w", schema, err)
			}
		}
	}

	var format int
	if err := db.QueryRowContext(ctx, `SELECT coalesce(max(format), 0) FROM `+marker).Scan(&format); err != nil {
		return fmt.Errorf("read %s: %w", marker, err)
	}
	var problem error
	switch {
	case format > schemaFormat:
		problem = fmt.Errorf("says format %d, and this pawl reads only %d: upgrade pawl", format, schemaFormat)
	case format < schemaFormat:
		problem = errors.New("names no format: restore the schema from a backup, or drop it to discard every checkpoint")
	default:
		return nil
	}
	return fault.Fatal("corrupt", fmt.Errorf("%w: table %s %w", registry.ErrCorrupt, marker, problem))
}

func tableExists(ctx context.Context, db *sql.DB, table string) (found bool, err error) {
	err = db.QueryRowContext(ctx, `SELECT to_regclass($1::text) IS NOT NULL`, table).Scan(&found)
	return found, err
}
