package pgsource

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/producer"
)

// sender runs the encoder, and gives each of its records an id.
type sender struct {
	ctx    context.Context
	out    *pipeline.Output
	encode Encoder
	send   func(producer.Record) error // sendRecord, bound once
	// checkText says that the server does not see to it that text is UTF-8.
	checkText bool

	id      []byte // of the change in hand
	records uint64 // that it has made so far
	at      pipeline.Locator
	change  *Change
	err     error // the first from sendRecord, in case the encoder drops it
	headers []producer.Header
}

func newSender(ctx context.Context, out *pipeline.Output, encode Encoder, checkText bool) *sender {
	s := &sender{ctx: ctx, out: out, encode: encode, checkText: checkText, id: make([]byte, 0, 128)}
	s.send = s.sendRecord
	return s
}

// sendLogged sends a change from the log. table tells apart the tables of one TRUNCATE.
func (s *sender) sendLogged(c *Change, at place, table uint32) error {
	s.id = appendID(s.id[:0], at.Commit, at.LSN, uint64(table)<<32|uint64(at.Index))
	return s.run(c)
}

// sendRead sends a snapshot's row. Reading it again may give other values, which must
// then not pass for a repeat, so its id depends on them. identity is the row's key or,
// without one, its place in the table.
func (s *sender) sendRead(c *Change, round uint64, member uint32, identity []byte) error {
	var values uint64
	for _, v := range c.After {
		values = (values^xxhash.Sum64(v.Text))*0x9e3779b97f4a7c15 + uint64(v.Kind)
	}
	s.id = appendID(append(s.id[:0], 'r'), round, uint64(member), xxhash.Sum64(identity), values)
	return s.run(c)
}

func appendID(to []byte, parts ...uint64) []byte {
	for _, part := range parts {
		to = append(strconv.AppendUint(to, part, 16), '-')
	}
	return to
}

func (s *sender) run(c *Change) error {
	s.records, s.at = 0, pipeline.Locator{Name: "lsn", Number: int64(c.LSN)}
	if s.change, c.rejected = c, nil; s.checkText {
		c.rejected = cmp.Or(checkUTF8(c.Table, c.Before), checkUTF8(c.Table, c.After))
	}
	if err := s.encode(s.ctx, c, s.send); err != nil && s.err == nil {
		return fmt.Errorf("table %s: %w", c.Table.display(), err)
	}
	return s.err
}

func (s *sender) sendRecord(r producer.Record) error {
	if s.err == nil {
		s.headers = append(append(s.headers[:0], r.Headers...), producer.Header{Key: HeaderID, Value: strconv.AppendUint(s.id, s.records, 16)})
		s.records++
		r.Headers = s.headers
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
