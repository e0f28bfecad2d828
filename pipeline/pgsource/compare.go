package pgsource

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource/internal/keyset"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/producer"
)

// comparison finds the keys in which a topic differs from its table, while both are being written.
//
// It notes where the topic ends, which is its boundary. It then reads the table, waits until the stream
// has sent every change that was logged meanwhile, and reads the topic. A key that has a record past the
// boundary is not judged. Any other had no change from before the table was read until after it.
//
// A sweep after a TRUNCATE, or after all rows have been sent, needs no table: each row that
// exists has a record past the boundary.
type comparison struct {
	capture  *capture
	table    *captured
	topic    string
	boundary []int64
	keys     *keyset.Set

	rows, missing, stale, changing, unwritable int64
	// extra has the latest record of each key that the table lacks, and floor the first offsets that
	// a later sweep has to read.
	extra      keyset.Offsets
	floor      []int64
	highestLSN uint64
}

// readTable adds the records that the table's rows would make.
func (c *comparison) readTable(r *reader) error {
	format, change := &c.capture.format, Change{Op: OpRead}
	add := func(record producer.Record) error {
		if record.Topic != c.topic || record.Key == nil || record.Value == nil {
			return nil
		}
		e, err := c.entry(r.ctx, &record)
		if e.Kind = keyset.Row; change.rejected != nil {
			e.Kind = keyset.BadRow
		}
		return cmp.Or(err, c.keys.Add(record.Key, e))
	}
	r.take = func(chunk *chunk) (*chunk, error) {
		change.Table = chunk.table
		for _, row := range chunk.rows() {
			if change.After, change.rejected = row.values, nil; r.describer.facts.uncheckedText {
				change.rejected = checkUTF8(chunk.table, row.values)
			}
			if err := format.locked(func() error { return format.Encode(r.ctx, &change, add) }); err != nil {
				return nil, err
			}
		}
		c.rows += int64(chunk.count)
		return chunk, nil
	}
	return r.run()
}

// entry needs the format's lock. A record that the format cannot read holds a row that equals none.
func (c *comparison) entry(ctx context.Context, r *producer.Record) (e keyset.Entry, _ error) {
	parsed := Parsed{Row: r.Value, Deleted: r.Value == nil}
	if parse := c.capture.format.Parse; parse != nil && r.Value != nil {
		if p, err := parse(ctx, r); err == nil {
			parsed = p
		} else if ctx.Err() != nil || classify.Classify(err).Disposition == classify.Retriable || classify.Classify(err).Category == classify.Auth {
			return e, err
		}
	}
	if e.Kind, e.Sum = keyset.Live, c.keys.Sum(parsed.Row); parsed.Deleted {
		e.Kind = keyset.Deleted
	}
	c.highestLSN = max(c.highestLSN, parsed.LSN)
	return e, nil
}

// padded returns offsets for so many partitions. A partition that is newer than they are starts at 0.
func padded(offsets []int64, partitions int) []int64 {
	all := make([]int64, partitions)
	copy(all, offsets)
	return all
}

// readTopic adds the records from one set of offsets to another.
func (c *comparison) readTopic(ctx context.Context, from, to []int64) error {
	boundary, e := padded(c.boundary, len(to)), keyset.Entry{}
	return c.capture.topics.Read(ctx, c.topic, padded(from, len(to)), to, func(partition int32, offset int64, r *producer.Record) error {
		if r.Key == nil {
			return nil
		}
		if e = (keyset.Entry{Kind: keyset.Newer}); offset < boundary[partition] {
			if err := c.capture.format.locked(func() (err error) { e, err = c.entry(ctx, r); return err }); err != nil {
				return err
			}
		}
		e.Partition, e.Offset = partition, offset
		return c.keys.Add(r.Key, e)
	})
}

// judge compares what has been read, and frees it.
func (c *comparison) judge() error {
	c.extra, c.floor = keyset.Offsets{}, slices.Clone(c.boundary)
	defer func() { c.keys.Close(); c.keys = keyset.New() }()
	return c.keys.Join(func(row, record keyset.Entry) {
		if row.Kind != 0 && record.Kind == keyset.Live {
			c.floor[record.Partition] = min(c.floor[record.Partition], record.Offset)
		}
		switch {
		case record.Kind == keyset.Newer:
			c.changing++
		case row.Kind == keyset.BadRow:
			c.unwritable++
		case row.Kind == 0 && record.Kind == keyset.Live:
			c.extra.Add(record.Partition, record.Offset)
		case row.Kind == 0:
		case record.Kind != keyset.Live:
			c.missing++
		case row.Sum != record.Sum:
			c.stale++
		}
	})
}

const (
	extraPerBatch = 1000
	extraBytes    = 1 << 20
)

// lastRecord is a key's latest record.
type lastRecord struct {
	producer.Record
	offset int64
}

// eachExtra reads the latest records of the extra keys again, and passes them to visit in batches.
func (c *comparison) eachExtra(ctx context.Context, visit func([]lastRecord) error) error {
	if len(c.extra) == 0 {
		return nil
	}
	var batch []lastRecord
	size := 0
	from, to := c.extra.Span(len(c.boundary))
	err := c.capture.topics.Read(ctx, c.topic, from, to, func(partition int32, offset int64, r *producer.Record) (err error) {
		if !c.extra.Has(partition, offset) {
			return nil
		}
		kept := producer.Record{Topic: c.topic, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Partition: partition}
		for _, h := range r.Headers {
			kept.Headers = append(kept.Headers, producer.Header{Key: h.Key, Value: bytes.Clone(h.Value)})
		}
		if batch, size = append(batch, lastRecord{kept, offset}), size+len(r.Key)+len(r.Value); len(batch) == extraPerBatch || size >= extraBytes {
			err, batch, size = visit(batch), nil, 0
		}
		return err
	})
	if err == nil && len(batch) > 0 {
		err = visit(batch)
	}
	return err
}

// home says which of a partitioned table's partitions would hold a key.
type home int

const (
	homeUnknown home = iota // the key cannot be read
	homeNone                // its partition has been dropped or detached, so its row stays in the topic
	homeDefault             // which may have taken the place of one that was dropped
	homePartition
)

// retains reports whether a key may be one of a partition that has departed. departed says that some have.
func (h home) retains(departed bool) bool { return h == homeNone || h != homePartition && departed }

// homes returns the home of each record's key.
func (c *comparison) homes(ctx context.Context, conn *pgx.Conn, records []lastRecord) ([]home, error) {
	t, format, homes := c.table, &c.capture.format, make([]home, len(records))
	var keys [][]byte
	var asked []int
	for i := 0; i < len(records) && format.Key != nil; i++ {
		_ = format.locked(func() error {
			if values, ok := format.Key(ctx, t.table, records[i].Key); ok {
				asked = append(asked, i)
				for _, v := range values {
					keys = append(keys, bytes.Clone(v))
				}
			}
			return nil
		})
	}
	if len(asked) == 0 {
		return homes, nil
	}
	var leaves [2][]uint32 // the others, and the defaults
	for _, leaf := range t.leaves {
		if leaf.isDefault() {
			leaves[1] = append(leaves[1], leaf.OID)
		} else {
			leaves[0] = append(leaves[0], leaf.OID)
		}
	}
	var bounds [2]string
	for i := range leaves {
		if err := conn.QueryRow(ctx, boundsQuery, leaves[i], t.OID).Scan(&bounds[i]); err != nil {
			return nil, serverError("read the partitions' bounds", err)
		}
	}
	var names []string
	var keyTypes []uint32
	for _, column := range t.table.Key {
		names, keyTypes = append(names, sqlname.Quote(t.columns[column].Name)), append(keyTypes, t.columns[column].TypeOID)
	}
	query := fmt.Sprintf(`SELECT "pawl key", CASE WHEN %s THEN %d WHEN %s THEN %d ELSE %d END FROM (%s) k("pawl key", %s)`,
		bounds[0], homePartition, bounds[1], homeDefault, homeNone, valuesList(len(asked), len(names)), strings.Join(names, ", "))
	result := conn.PgConn().ExecParams(ctx, query, keys, slices.Repeat(keyTypes, len(asked)), nil, nil).Read()
	if state := sqlState(result.Err); refusesValue(result.Err) || strings.HasPrefix(state, "42") || strings.HasPrefix(state, "23") {
		return homes, nil // the keys are of an earlier type, or lack a column of the bounds
	}
	for _, row := range result.Rows {
		n, _ := strconv.Atoi(string(row[0]))
		homes[asked[n]] = home(row[1][0] - '0')
	}
	return homes, serverError("find the partitions of some keys", result.Err)
}
