package pgsource

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// describe takes in a message that says something about the changes after it.
func (f *follower) describe(data []byte) error {
	parsed, err := pglogrepl.Parse(data)
	switch m := parsed.(type) {
	case *pglogrepl.OriginMessage:
		f.change.Origin, f.change.OriginLSN = m.Name, uint64(m.CommitLSN)
	case *pglogrepl.RelationMessage:
		return f.db.use(f.work, "describe table "+sqlname.Display(m.Namespace, m.RelationName), func(ctx context.Context, conn *pgx.Conn) error {
			captured, err := f.captures(ctx, conn, m)
			if f.relations[m.RelationID] = new(relation); captured && err == nil {
				f.relations[m.RelationID], err = f.describer.relation(ctx, conn, m)
			}
			return err
		})
	}
	return err
}

// captures reports whether a table in the log is wanted. Someone else's publication may have more.
func (f *follower) captures(ctx context.Context, conn *pgx.Conn, m *pglogrepl.RelationMessage) (captured bool, err error) {
	switch {
	case f.publisher.managed():
		return true, nil
	case len(f.tables) > 0:
		earlier := f.relations[m.RelationID]
		return earlier != nil && earlier.table != nil ||
			slices.ContainsFunc(f.snapshot.members, func(known member) bool { return known.Table == m.RelationID }) ||
			slices.ContainsFunc(f.tables, func(n sqlname.Name) bool { return n.Matches(m.Namespace, m.RelationName) }), nil
	}
	err = conn.QueryRow(ctx, `SELECT NOT EXISTS (SELECT FROM pg_class c WHERE oid = $1 AND `+isStoreTable+`)`, m.RelationID).Scan(&captured)
	return captured, err
}

func (f *follower) handleChange(data []byte) error {
	switch data[0] {
	case 'I':
		return f.handleRow(OpInsert, data)
	case 'U':
		return f.handleRow(OpUpdate, data)
	case 'D':
		return f.handleRow(OpDelete, data)
	}
	parsed, err := pglogrepl.Parse(data)
	switch m := parsed.(type) {
	case *pglogrepl.TruncateMessage:
		return f.handleTruncate(m)
	case *pglogrepl.LogicalDecodingMessage:
		if m.Prefix == messagePrefix+f.slot {
			return f.handleSignal(string(m.Content))
		}
		return nil
	}
	return fmt.Errorf("%w: type %q: %v", wal.ErrMalformed, data[0], err) //nolint:errorlint // err may be nil
}

func (f *follower) handleRow(op Op, data []byte) error {
	if err := f.row.Parse(data); err != nil {
		return err
	}
	r, c := f.relations[f.row.Relation], &f.change
	switch {
	case r != nil && r.table == nil:
		return nil
	case r == nil || f.row.HasOld && len(f.row.Old) != r.width || f.row.HasNew && len(f.row.New) != r.width:
		return wal.ErrMalformed
	}
	c.Op, c.Table, c.Before, c.After, c.InSnapshot = op, r.table, nil, nil, false
	if f.row.HasOld {
		f.before = r.values(f.before, f.row.Old, f.row.OldIsKey)
		c.Before = f.before
	}
	if f.row.HasNew {
		f.after = r.values(f.after, f.row.New, false)
		c.After = f.after
	}
	if c.Before != nil {
		for i, v := range c.After {
			if v.Kind == Unchanged && c.Before[i].Kind == Present {
				c.After[i] = c.Before[i]
			}
		}
	}
	if len(f.pos.Pending) > 0 {
		if err := f.besideSnapshot(f.row.Relation, c); err != nil {
			return err
		}
	}
	f.count()
	return f.sender.sendLogged(c, f.at, 0)
}

// values picks the table's columns out of a tuple, reusing row.
func (r *relation) values(row Row, tuple []wal.Field, keyOnly bool) Row {
	if row = row[:0]; row == nil {
		row = Row{}
	}
	for column, i := range r.kept {
		var v Value
		switch field := tuple[i]; {
		case field.Kind == wal.Text:
			v = Value{Present, field.Text}
		case field.Kind == wal.Unchanged:
			v.Kind = Unchanged
		case keyOnly && !r.identity[column]:
			v.Kind = Unknown
		}
		row = append(row, v)
	}
	return row
}

func (f *follower) handleTruncate(m *pglogrepl.TruncateMessage) error {
	for _, oid := range m.RelationIDs {
		r, c := f.relations[oid], &f.change
		switch {
		case r == nil:
			return wal.ErrMalformed
		case r.table == nil:
			continue
		}
		f.snapshot.invalidate(oid, c.XID)
		f.count()
		if !f.truncates {
			f.logger.Warn("skipped a TRUNCATE, so the topic still has the table's rows", "table", r.table.display(), "lsn", wal.LSN(c.LSN).String())
			continue
		}
		c.Op, c.Table, c.Before, c.After, c.InSnapshot = OpTruncate, r.table, nil, nil, false
		if err := f.sender.sendLogged(c, f.at, oid); err != nil {
			return err
		}
	}
	return nil
}
