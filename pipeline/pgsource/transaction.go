package pgsource

import (
	"context"

	"github.com/jackc/pglogrepl"

	"github.com/pawl/pawl/producer"
)

// sendLogged sends the change in hand. table tells apart the tables of one TRUNCATE.
func (f *follower) sendLogged(table uint32) error {
	f.change.First, f.encoded = !f.encoded, true
	return f.sender.sendLogged(&f.change, f.log.At(), table)
}

// sendCommit tells the format that the transaction in hand is whole.
func (f *follower) sendCommit(end uint64) error {
	if f.capture.format.Commit == nil || !f.encoded {
		return nil
	}
	f.count()
	c := &Change{LSN: end, PreviousLSN: f.change.PreviousLSN, XID: f.change.XID, Time: f.change.Time, Table: f.change.Table}
	f.sender.id = appendID(f.sender.id[:0], f.log.At().Commit)
	return f.sender.call(c, f.capture.format.Commit)
}

// rehearse shows the format a change that an earlier attempt has sent, and drops its records. A
// format that counts a transaction's changes then goes on with the right numbers.
func (f *follower) rehearse(data []byte) error {
	encode := func(oid uint32, fill func(l *layout) error) error {
		l, err := f.layoutOf(oid)
		if err != nil || l.table == nil {
			return err
		}
		if err := fill(l); err != nil {
			return err
		}
		f.change.First, f.change.InSnapshot, f.encoded = !f.encoded, false, true
		return f.sender.call(&f.change, func(ctx context.Context, c *Change, _ func(producer.Record) error) error {
			return f.capture.format.Encode(ctx, c, func(producer.Record) error { return nil })
		})
	}
	if op, isRow := map[byte]Op{'I': OpInsert, 'U': OpUpdate, 'D': OpDelete}[data[0]]; isRow {
		if err := f.row.Parse(data); err != nil {
			return err
		}
		return encode(f.row.Relation, func(l *layout) error {
			_, err := f.decodeRow(l, op)
			return err
		})
	}
	parsed, err := pglogrepl.Parse(data)
	if m, isTruncate := parsed.(*pglogrepl.TruncateMessage); isTruncate && f.capture.truncates {
		for i := 0; i < len(m.RelationIDs) && err == nil; i++ {
			err = encode(m.RelationIDs[i], func(l *layout) error {
				f.change.Op, f.change.Table, f.change.Before, f.change.After = OpTruncate, l.table, nil, nil
				return nil
			})
		}
	}
	return err
}
