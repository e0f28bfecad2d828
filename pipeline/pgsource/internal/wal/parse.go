package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"time"
)

// ErrMalformed means that a message does not follow the protocol.
var ErrMalformed = errors.New("the server sent a malformed replication message")

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// The kinds of an Event.
const (
	Begin        = 'B'
	Commit       = 'C'
	Origin       = 'O'
	Describe     = 'R'
	DescribeType = 'Y'
	Insert       = 'I'
	Update       = 'U'
	Delete       = 'D'
	Truncate     = 'T'
	Emit         = 'M' // by pg_logical_emit_message
)

// Event is a parsed message of pgoutput. Only the fields of its kind are valid, and its bytes point
// into the message. Parsing into the same Event again reuses its memory.
type Event struct {
	Kind byte
	// LSN is where a Begin's commit record starts, where a Commit's ends, or the commit's position at an Origin.
	LSN  LSN
	Time time.Time
	XID  uint32
	// Name is an Origin's, or the prefix of an Emit's Content.
	Name, Content []byte
	Relation      *Relation

	// Tables has the table of a row, or those of a Truncate.
	Tables         []uint32
	HasOld, HasNew bool
	// OldIsKey says that Old has only the columns of the replica identity, and nulls for the rest.
	OldIsKey bool
	Old, New []Field
}

// Relation is a table as it was for the changes that follow.
type Relation struct {
	OID          uint32
	Schema, Name string
	Identity     byte // as in pg_class.relreplident
	Columns      []Column
}

// Column is one of a Relation's.
type Column struct {
	// IsKey says that it is in the replica identity's index.
	IsKey    bool
	Name     string
	Type     uint32
	Modifier int32
}

// Index returns where a column is, or -1.
func (r *Relation) Index(name string) int {
	return slices.IndexFunc(r.Columns, func(c Column) bool { return c.Name == name })
}

// The kinds of a Field.
const (
	Null      = 'n'
	Unchanged = 'u'
	Text      = 't'
)

// Field is one column of a row.
type Field struct {
	Kind byte
	Text []byte
}

// Parse parses a message.
func (e *Event) Parse(data []byte) error {
	in := input{rest: data}
	switch e.Kind, e.Tables = in.byte(), e.Tables[:0]; e.Kind {
	case Begin:
		e.LSN, e.Time, e.XID = LSN(in.uint64()), time.UnixMicro(epoch.UnixMicro()+int64(in.uint64())), in.uint32()
	case Commit:
		_, e.LSN, _ = in.take(9), LSN(in.uint64()), in.take(8) // between its flags and start, and its time
	case Origin:
		e.LSN, e.Name = LSN(in.uint64()), in.name()
	case Describe:
		e.Relation = in.relation()
	case DescribeType:
		return nil // the catalog says more
	case Insert, Update, Delete:
		e.Tables, e.OldIsKey = append(e.Tables, in.uint32()), in.skip('K')
		if e.HasOld = e.OldIsKey || in.skip('O'); e.HasOld {
			e.Old = in.tuple(e.Old[:0])
		}
		if e.HasNew = e.Kind != Delete && in.skip('N'); e.HasNew {
			e.New = in.tuple(e.New[:0])
		}
		in.bad = in.bad || e.Kind == Delete && !e.HasOld || e.Kind != Delete && !e.HasNew
	case Truncate:
		for count, _ := in.uint32(), in.byte(); count > 0 && !in.bad; count-- {
			e.Tables = append(e.Tables, in.uint32())
		}
	case Emit:
		_, e.Name, e.Content = in.take(9), in.name(), in.take(in.uint32()) // after its flags and LSN
	default:
		return ErrMalformed
	}
	if in.bad || len(in.rest) > 0 {
		return ErrMalformed
	}
	return nil
}

// input is the rest of a message. Past its end it gives zeros, and is bad.
type input struct {
	rest []byte
	bad  bool
}

var zeros [8]byte

func (in *input) take(n uint32) (taken []byte) {
	if uint64(n) > uint64(len(in.rest)) {
		in.rest, in.bad = nil, true
		return zeros[:]
	}
	taken, in.rest = in.rest[:n:n], in.rest[n:]
	return taken
}

func (in *input) byte() byte     { return in.take(1)[0] }
func (in *input) uint16() uint16 { return binary.BigEndian.Uint16(in.take(2)) }
func (in *input) uint32() uint32 { return binary.BigEndian.Uint32(in.take(4)) }
func (in *input) uint64() uint64 { return binary.BigEndian.Uint64(in.take(8)) }

func (in *input) skip(b byte) (found bool) {
	in.rest, found = bytes.CutPrefix(in.rest, []byte{b})
	return found
}

func (in *input) name() []byte {
	name, rest, found := bytes.Cut(in.rest, []byte{0})
	in.rest, in.bad = rest, in.bad || !found
	return name
}

func (in *input) relation() *Relation {
	r := &Relation{OID: in.uint32(), Schema: string(in.name()), Name: string(in.name()), Identity: in.byte()}
	for count := in.uint16(); count > 0 && !in.bad; count-- {
		isKey := in.byte()&1 != 0 && r.Identity != 'f' // which flags every column
		r.Columns = append(r.Columns, Column{IsKey: isKey, Name: string(in.name()), Type: in.uint32(), Modifier: int32(in.uint32())})
	}
	return r
}

func (in *input) tuple(fields []Field) []Field {
	for count := in.uint16(); count > 0 && !in.bad; count-- {
		field := Field{Kind: in.byte()}
		if field.Kind == Text {
			field.Text = in.take(in.uint32())
		} else if field.Kind != Null && field.Kind != Unchanged {
			in.bad = true
		}
		fields = append(fields, field)
	}
	return fields
}
