package wal

import (
	"encoding/binary"
	"errors"
	"time"
)

// ErrMalformed means that a message does not follow the protocol.
var ErrMalformed = errors.New("the server sent a malformed replication message")

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// Begin opens a transaction.
type Begin struct {
	Commit LSN // where its commit record starts
	Time   time.Time
	XID    uint32
}

// ParseBegin parses a message of the type 'B'.
func ParseBegin(data []byte) (Begin, error) {
	if len(data) != 21 {
		return Begin{}, ErrMalformed
	}
	return Begin{
		Commit: LSN(binary.BigEndian.Uint64(data[1:])),
		Time:   time.UnixMicro(epoch.UnixMicro() + int64(binary.BigEndian.Uint64(data[9:]))),
		XID:    binary.BigEndian.Uint32(data[17:]),
	}, nil
}

// ParseCommit returns the end of the commit record from a message of the type 'C'.
func ParseCommit(data []byte) (end LSN, err error) {
	if len(data) != 26 {
		return 0, ErrMalformed
	}
	return LSN(binary.BigEndian.Uint64(data[10:])), nil
}

// The kinds of a Field.
const (
	Null      = 'n'
	Unchanged = 'u'
	Text      = 't'
)

// Field is one column of a tuple. Text points into the message.
type Field struct {
	Kind byte
	Text []byte
}

// Row is an insert, update or delete. Parsing into the same Row again reuses its memory.
type Row struct {
	Relation       uint32
	HasOld, HasNew bool
	// OldIsKey says that Old has only the columns of the replica identity, and nulls for the rest.
	OldIsKey bool
	Old, New []Field
}

// Parse parses a message of the type 'I', 'U' or 'D'.
func (r *Row) Parse(data []byte) (err error) {
	if len(data) < 6 {
		return ErrMalformed
	}
	r.Relation, data = binary.BigEndian.Uint32(data[1:]), data[5:]
	r.OldIsKey = data[0] == 'K'
	if r.HasOld = r.OldIsKey || data[0] == 'O'; r.HasOld {
		if r.Old, data, err = parseTuple(r.Old[:0], data[1:]); err != nil {
			return err
		}
	}
	if r.HasNew = len(data) > 0 && data[0] == 'N'; r.HasNew {
		if r.New, data, err = parseTuple(r.New[:0], data[1:]); err != nil {
			return err
		}
	}
	if len(data) > 0 {
		return ErrMalformed
	}
	return nil
}

func parseTuple(fields []Field, data []byte) (_ []Field, rest []byte, err error) {
	if len(data) < 2 {
		return nil, nil, ErrMalformed
	}
	count := binary.BigEndian.Uint16(data)
	data = data[2:]
	for range count {
		switch {
		case len(data) >= 5 && data[0] == Text:
			end := 5 + uint64(binary.BigEndian.Uint32(data[1:]))
			if end > uint64(len(data)) {
				return nil, nil, ErrMalformed
			}
			fields, data = append(fields, Field{Text, data[5:end:end]}), data[end:]
		case len(data) > 0 && (data[0] == Null || data[0] == Unchanged):
			fields, data = append(fields, Field{Kind: data[0]}), data[1:]
		default:
			return nil, nil, ErrMalformed
		}
	}
	return fields, data, nil
}
