package pgsource

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

const positionVersion = 2

// position is what a checkpoint holds. Its text is the LSN, a space, and the rest as JSON.
type position struct {
	// LSN and Partial are those of a merge.Progress.
	LSN     wal.LSN `json:"-"`
	Version int     `json:"v"`
	// System and Timeline say which history LSN belongs to.
	System      string      `json:"system"`
	Timeline    int32       `json:"timeline"`
	Publication uint32      `json:"publication"`
	Partial     merge.Place `json:"partial,omitzero"`

	// Finished says that a stream with WithSnapshotOnly has ended.
	Finished bool `json:"finished,omitempty"`

	// Named is a checksum of the tables that the stream was told to capture, if any. While
	// it stays the same, a new table is one that was made again, not one newly named.
	Named uint32 `json:"named,omitempty"`
	secrets
	// Looked is where the log ended as the look began that Tables comes from. Every transaction
	// before Horizon had ended when they were last found to be true.
	Looked  uint64 `json:"looked,omitempty"`
	Horizon uint64 `json:"horizon,omitempty"`

	Pending packed[*notice.Repair] `json:"pending,omitzero"`
	Notes   packed[*notice.Note]   `json:"notes,omitzero"`
	// These two come last, where Redact cuts them off.
	Cursor cursor                `json:"cursor,omitzero"`
	Tables packed[*notice.Facts] `json:"tables,omitzero"`

	first *firstVersion // set if that is what it was read from
}

// firstVersion is what a position of version 1 says of its tables, by their ids as members of the publication.
type firstVersion struct {
	Known, Pending idSet
	Round          uint64
}

// cursor is how far one table's snapshot has come.
type cursor struct {
	Member uint32 `json:"member"`
	// Order identifies what After or Page counts in: the key's definition, or the table's
	// files. If that has changed, the table is read from its start.
	Order string   `json:"order,omitempty"`
	After [][]byte `json:"after,omitempty"` // the last key sent
	Page  uint32   `json:"page,omitempty"`  // without a key, the next page
}

// end returns the furthest point of the log that the position depends on.
func (p *position) end() wal.LSN {
	if p.Partial.Commit != 0 {
		return wal.LSN(p.Partial.Commit + 1)
	}
	return p.LSN
}

func (p *position) book() notice.Book {
	return notice.Book{Pending: p.Pending.byName, Notes: p.Notes.byName}
}

func (p *position) String() string {
	rest, _ := json.Marshal(p) // its types cannot fail
	return p.LSN.String() + " " + string(rest)
}

// Redact returns what may be shown of a position. It leaves out the last key of a snapshot, and the
// long list of what is known of each table.
func Redact(position string) string {
	if before, _, found := strings.Cut(position, `,"after":[`); found {
		return before + "}}"
	}
	if before, _, found := strings.Cut(position, `,"tables":`); found {
		return before + "}"
	}
	return position
}

// parsePosition returns the zero position for "".
func parsePosition(text string) (p position, err error) {
	if text == "" {
		return p, nil
	}
	bad := fatal("bad_position", errors.New("the checkpoint is not a position of the PostgreSQL source; restore it, or reset the stream to its start"))
	lsn, rest, _ := strings.Cut(text, " ")
	var head struct{ V int }
	if p.LSN, err = wal.ParseLSN(lsn); err != nil || p.LSN == 0 || json.Unmarshal([]byte(rest), &head) != nil {
		return p, bad
	}
	switch head.V {
	case 1:
		p.first = new(firstVersion)
		err = errors.Join(json.Unmarshal([]byte(rest), p.first), json.Unmarshal([]byte(rest), &struct {
			*position
			Pending json.RawMessage `json:"pending"`
		}{position: &p}))
	case positionVersion:
		err = json.Unmarshal([]byte(rest), &p)
	default:
		return p, fatal("bad_position", fmt.Errorf("the checkpoint has format %d, and this pawl reads up to %d: upgrade pawl", head.V, positionVersion))
	}
	if p.Version = positionVersion; err != nil {
		return p, bad
	}
	return p, nil
}

// packed is a map by table name, with its JSON as it was when it was packed. A large one is deflated and
// written in base64, which fits 15,000 tables into a position.
type packed[T comparable] struct {
	byName map[string]T
	text   []byte
}

const (
	maxPlainBytes    = 4 << 10
	maxUnpackedBytes = 256 << 20
)

func pack[T comparable](byName map[string]T) packed[T] {
	text, _ := json.Marshal(byName) // its types cannot fail, nor can writing to memory
	if len(text) > maxPlainBytes {
		var deflated bytes.Buffer
		w, _ := flate.NewWriter(&deflated, flate.DefaultCompression)
		_, _ = w.Write(text)
		_ = w.Close()
		text, _ = json.Marshal(deflated.Bytes())
	}
	return packed[T]{byName, text}
}

func (p packed[T]) IsZero() bool                 { return len(p.text) <= len("null") }
func (p packed[T]) MarshalJSON() ([]byte, error) { return p.text, nil }

func (p *packed[T]) UnmarshalJSON(text []byte) (err error) {
	if deflated := []byte(nil); text[0] == '"' && json.Unmarshal(text, &deflated) == nil {
		if text, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(deflated)), maxUnpackedBytes)); err != nil {
			return err
		}
	}
	var byName map[string]T
	if err := json.Unmarshal(text, &byName); err != nil {
		return err
	}
	var null T
	for _, value := range byName {
		if value == null {
			return errors.New("a table's entry is null")
		}
	}
	*p = pack(byName)
	return nil
}
