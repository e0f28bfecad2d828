package pgsource

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
)

const positionVersion = 1

// position is what a checkpoint holds. Its text is the LSN, a space, and the rest as JSON.
type position struct {
	// LSN is the end of a commit, or a keepalive's position between two transactions.
	// Every transaction that committed before it has been sent.
	LSN     pglogrepl.LSN `json:"-"`
	Version int           `json:"v"`
	// System and Timeline say which history LSN belongs to.
	System      string `json:"system"`
	Timeline    int32  `json:"timeline"`
	Publication uint32 `json:"publication"`
	// Partial is set when the next transaction has been sent in part.
	Partial place `json:"partial,omitzero"`

	// Known has the members that the stream has met, and Pending those of them whose
	// snapshot is unfinished.
	Known   idSet `json:"known,omitempty"`
	Pending idSet `json:"pending,omitempty"`
	// Named is a checksum of the tables that the stream was told to capture, if any. While
	// it stays the same, a new member is a table that was made again, not one newly named.
	Named uint32 `json:"named,omitempty"`
	// Excluded has the columns that are left out.
	Excluded exclusions `json:"excluded,omitempty"`
	// Round is the LSN at which a snapshot was last asked for. It sets the ids of that
	// snapshot's rows apart from an earlier one's.
	Round  uint64 `json:"round,omitempty"`
	Cursor cursor `json:"cursor,omitzero"`
}

// place is where a change lies in the log. The changes of one transaction come in the
// order of their LSNs, and the rows of one COPY can share an LSN.
type place struct {
	Commit uint64 `json:"commit"`
	LSN    uint64 `json:"lsn"`
	Index  uint32 `json:"index"` // among the changes at LSN
}

// covers reports whether the change at other is this one, or before it in the same transaction.
func (p place) covers(other place) bool {
	return p.Commit == other.Commit && (other.LSN < p.LSN || other.LSN == p.LSN && other.Index <= p.Index)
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
func (p *position) end() pglogrepl.LSN {
	if p.Partial.Commit != 0 {
		return pglogrepl.LSN(p.Partial.Commit + 1)
	}
	return p.LSN
}

func (p *position) String() string {
	rest, _ := json.Marshal(p) // its types cannot fail
	return p.LSN.String() + " " + string(rest)
}

// redact leaves the snapshot's last key, which comes last, out of a position's text.
func redact(text string) string {
	if before, _, found := strings.Cut(text, `,"after":[`); found {
		return before + "}}"
	}
	return text
}

// parsePosition returns the zero position for "".
func parsePosition(text string) (p position, err error) {
	if text == "" {
		return p, nil
	}
	lsn, rest, _ := strings.Cut(text, " ")
	if p.LSN, err = pglogrepl.ParseLSN(lsn); err != nil || p.LSN == 0 || json.Unmarshal([]byte(rest), &p) != nil {
		return p, fatal("bad_position", errors.New("the checkpoint is not a position of the PostgreSQL source; restore it, or reset the stream to its start"))
	}
	if p.Version != positionVersion {
		return p, fatal("bad_position", fmt.Errorf("the checkpoint has format %d, and this pawl reads only %d: upgrade pawl", p.Version, positionVersion))
	}
	return p, nil
}

// idSet is a sorted set of object ids. Its text lists ranges, as in "7-9,12", since
// tables that are published together get consecutive ids.
type idSet []uint32

// maxIDs keeps a damaged range from taking all memory.
const maxIDs = 1 << 22

func (s idSet) has(id uint32) bool {
	_, found := slices.BinarySearch(s, id)
	return found
}

func (s idSet) with(id uint32) idSet {
	if i, found := slices.BinarySearch(s, id); !found {
		return slices.Insert(s, i, id)
	}
	return s
}

func (s idSet) MarshalText() (text []byte, _ error) {
	for i, id := range s {
		switch {
		case i == 0:
			text = strconv.AppendUint(text, uint64(id), 10)
		case s[i-1] != id-1:
			text = strconv.AppendUint(append(text, ','), uint64(id), 10)
		case i == len(s)-1 || s[i+1] != id+1:
			text = strconv.AppendUint(append(text, '-'), uint64(id), 10)
		}
	}
	return text, nil
}

func (s *idSet) UnmarshalText(text []byte) error {
	for span := range strings.SplitSeq(string(text), ",") {
		low, high, isRange := strings.Cut(span, "-")
		if !isRange {
			high = low
		}
		first, errFirst := strconv.ParseUint(low, 10, 32)
		last, errLast := strconv.ParseUint(high, 10, 32)
		if errFirst != nil || errLast != nil || last < first || len(*s) > 0 && uint32(first) <= (*s)[len(*s)-1] || last-first+uint64(len(*s)) > maxIDs {
			return errors.New("not a set of ids")
		}
		for id := first; id <= last; id++ {
			*s = append(*s, uint32(id))
		}
	}
	return nil
}
