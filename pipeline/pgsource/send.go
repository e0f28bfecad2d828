package pgsource

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/maphash"
	"strconv"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/producer"
)

// sender runs the encoder, and gives each of its records an id.
type sender struct {
	ctx    context.Context
	out    *pipeline.Output
	format *codec
	send   func(producer.Record) error // sendRecord, bound once
	// checkText says that the server does not see to it that text is UTF-8.
	checkText bool

	id      []byte // of the change in hand
	records uint64 // that it has made so far
	at      pipeline.Locator
	change  *Change
	err     error // the first from sendRecord, in case the encoder drops it
	headers []producer.Header

	// unflushed says that a record has been sent since the follower last waited for Kafka.
	unflushed bool
	// written, if set, gathers the keys that are sent to one topic.
	written *writtenKeys
}

// writtenKeys holds hashes of keys.
type writtenKeys struct {
	topic  string
	seed   maphash.Seed
	hashes map[uint64]struct{}
}

func newSender(ctx context.Context, out *pipeline.Output, format *codec, checkText bool) *sender {
	s := &sender{ctx: ctx, out: out, format: format, checkText: checkText, id: make([]byte, 0, 128)}
	s.send = s.sendRecord
	return s
}

// sendLogged sends a change from the log. table tells apart the tables of one TRUNCATE.
func (s *sender) sendLogged(c *Change, at merge.Place, table uint32) error {
	s.id = appendID(s.id[:0], at.Commit, at.LSN, uint64(table)<<32|uint64(at.Index))
	return s.call(c, s.format.Encode)
}

// sendCommit tells the format that the transaction of last is whole.
func (s *sender) sendCommit(last Change, commit, end uint64) error {
	s.id = appendID(s.id[:0], commit)
	return s.call(&Change{LSN: end, PreviousLSN: last.PreviousLSN, XID: last.XID, Time: last.Time, Table: last.Table}, s.format.Commit)
}

// rehearse has a change encoded, and drops its records.
func (s *sender) rehearse(c *Change) error {
	return s.format.locked(func() error { return s.format.Encode(s.ctx, c, func(producer.Record) error { return nil }) })
}

// sendRead sends a snapshot's row. Reading it again may give other values, which must
// then not pass for a repeat, so its id depends on them. identity is the row's key or,
// without one, its place in the table. prefix comes from readPrefix.
func (s *sender) sendRead(c *Change, prefix, identity []byte, row storedRow) error {
	var sums [16]byte
	binary.BigEndian.PutUint64(sums[:], xxhash.Sum64(identity))
	binary.BigEndian.PutUint64(sums[8:], xxhash.Sum64(row.data))
	c.After, s.id = row.values, append(hex.AppendEncode(append(s.id[:0], prefix...), sums[:]), '-')
	return s.call(c, s.format.Encode)
}

// readPrefix starts the ids of the rows that one repair sends of one member of the publication.
func readPrefix(round uint64, member uint32) []byte {
	return appendID([]byte("r"), round, uint64(member))
}

// sendDelete deletes the key of a topic's record, unless the stream has written to that key since.
func (s *sender) sendDelete(c *Change, last *producer.Record) error {
	written := s.written
	if _, newer := written.hashes[maphash.Bytes(written.seed, last.Key)]; newer {
		return nil
	}
	s.written = nil // a sweep has each key once
	defer func() { s.written = written }()
	s.id = appendID(append(s.id[:0], 'd'), c.LSN, xxhash.Sum64String(last.Topic), xxhash.Sum64(last.Key))
	return s.call(c, func(ctx context.Context, c *Change, send func(producer.Record) error) error {
		if s.format.Delete != nil {
			err := s.format.Delete(ctx, c, last, send)
			if err == nil || s.records > 0 || ctx.Err() != nil || classify.Classify(err).Disposition == classify.Retriable {
				return err
			}
		}
		return send(producer.Record{Topic: last.Topic, Key: last.Key, Partition: last.Partition}) // also for a record that the format cannot read
	})
}

func appendID(to []byte, parts ...uint64) []byte {
	for _, part := range parts {
		to = append(strconv.AppendUint(to, part, 16), '-')
	}
	return to
}

func (s *sender) call(c *Change, encode Encoder) error {
	s.format.Lock()
	defer s.format.Unlock()
	s.records, s.at = 0, pipeline.Locator{Name: "lsn", Number: int64(c.LSN)}
	if s.change, c.rejected = c, nil; s.checkText {
		c.rejected = cmp.Or(checkUTF8(c.Table, c.Before), checkUTF8(c.Table, c.After))
	}
	if err := encode(s.ctx, c, s.send); err != nil && s.err == nil {
		return fmt.Errorf("table %s: %w", c.Table.String(), err)
	}
	return s.err
}

func (s *sender) sendRecord(r producer.Record) error {
	if s.err == nil {
		s.headers = append(append(s.headers[:0], r.Headers...), producer.Header{Key: HeaderID, Value: strconv.AppendUint(s.id, s.records, 16)})
		s.records++
		r.Headers, s.unflushed = s.headers, true
		if w := s.written; w != nil && r.Topic == w.topic {
			w.hashes[maphash.Bytes(w.seed, r.Key)] = struct{}{}
		}
		if s.change.rejected != nil {
			s.err = s.out.Reject(s.ctx, r, s.at, s.change.rejected)
		} else {
			s.err = s.out.SendAt(s.ctx, r, s.at)
		}
	}
	return s.err
}

func checkUTF8(t *Table, row Row) error {
	for i, v := range row {
		if !utf8.Valid(v.Text) {
			return fmt.Errorf("column %s has bytes that are not UTF-8, which a %s database allows; leave the column out, "+
				"or keep such records as dead letters, correct the rows, and ask for a snapshot of the table",
				sqlname.Display(t.Schema, t.Name, t.Columns[i].Name), uncheckedEncoding)
		}
	}
	return nil
}
