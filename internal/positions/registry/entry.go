package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pawl/pawl/internal/positions/fence"
)

// entryFormat is the version of the JSON below; docs/formats.md describes it.
const entryFormat = 1

// event is what started an entry's current term.
type event string

const (
	eventAdded    event = "added"
	eventOpened   event = "opened"
	eventReset    event = "reset"
	eventImported event = "imported"
	eventRemoved  event = "removed"
)

// entry is all that is stored about a stream.
type entry struct {
	stream    Stream
	position  string
	updatedAt time.Time // when position was stored; opening a stream leaves it alone
	epoch     uint64    // at least 1 once stored, and never lowered
	token     string    // tells apart two terms with one epoch, as after a deletion by hand
	event     event
	holder    holder // zero unless a pipeline has opened the stream in this term
	senders   fence.Log
}

// holder is what a pipeline says about itself.
type holder struct {
	Name string `json:"name"`
	// LeaseMillis, if not zero, promises that the holder starts no write to Kafka later
	// than this after it began its last write to the store.
	LeaseMillis int64     `json:"lease_ms,omitzero"`
	SeenAt      time.Time `json:"seen_at"` // on the holder's clock, so only for warnings
	Released    bool      `json:"released,omitzero"`
}

// live reports whether e is a stream, not a tombstone or the zero entry.
func (e *entry) live() bool { return e.epoch > 0 && e.event != eventRemoved }

// term identifies one holding of a stream.
type term struct {
	epoch uint64
	token string
}

func (e *entry) term() term { return term{e.epoch, e.token} }

// entryJSON is format 1. Pointers tell a missing field from an empty one, so
// that a lost position is never read as "the start".
type entryJSON struct {
	Format      int       `json:"format"`
	ID          string    `json:"id"`
	Epoch       uint64    `json:"epoch"`
	Token       string    `json:"token"`
	Event       event     `json:"event"`
	Kind        *opaque   `json:"kind"`
	Source      *opaque   `json:"source"`
	Destination *opaque   `json:"destination"`
	Position    *opaque   `json:"position"`
	UpdatedAt   time.Time `json:"updated_at"`
	Holder      holder    `json:"holder,omitzero"`
	Senders     fence.Log `json:"senders,omitzero"`
}

func (e *entry) encode() ([]byte, error) {
	return marshal(&entryJSON{
		Format: entryFormat, ID: e.stream.ID, Epoch: e.epoch, Token: e.token, Event: e.event,
		Kind: new(opaque(e.stream.Kind)), Source: new(opaque(e.stream.Source)), Destination: new(opaque(e.stream.Destination)),
		Position: new(opaque(e.position)), UpdatedAt: e.updatedAt, Holder: e.holder, Senders: e.senders,
	})
}

// decodeEntry reads the entry of stream id. Its errors complete a sentence
// whose subject is the place where the entry is kept.
func decodeEntry(id string, value []byte) (entry, error) {
	var j entryJSON
	err := json.Unmarshal(value, &j)
	if err != nil {
		// A newer format may have changed any field but this one.
		var head struct {
			Format int `json:"format"`
		}
		if json.Unmarshal(value, &head) == nil {
			j.Format = head.Format
		}
	}
	var damage string
	switch {
	case j.Format > entryFormat:
		return entry{}, fmt.Errorf("has entry format %d, and this pawl reads only %d: upgrade pawl", j.Format, entryFormat)
	case err != nil:
		damage = "not the JSON of a stream"
	case j.Format != entryFormat, j.Epoch == 0, j.Token == "", !j.Event.known(),
		j.Kind == nil, j.Source == nil, j.Destination == nil, j.Position == nil:
		damage = "a field is missing or invalid"
	case j.ID != id:
		damage = "it belongs to stream " + quoteID(j.ID)
	default:
		return entry{
			stream:   Stream{ID: id, Kind: string(*j.Kind), Source: string(*j.Source), Destination: string(*j.Destination)},
			position: string(*j.Position), updatedAt: j.UpdatedAt, epoch: j.Epoch, token: j.Token, event: j.Event, holder: j.Holder,
			senders: j.Senders,
		}, nil
	}
	return entry{}, fmt.Errorf("is damaged (%s): restore it from a backup", damage)
}

func (v event) known() bool {
	return v == eventAdded || v == eventOpened || v == eventReset || v == eventImported || v == eventRemoved
}

// opaque is any bytes. Plain text is a JSON string, for the people who read
// it. Anything else is {"base64": "..."}: encoding/json would replace invalid
// UTF-8, and spend six bytes on a control character.
type opaque string

type opaqueJSON struct {
	Base64 []byte `json:"base64"`
}

func (o opaque) MarshalJSON() ([]byte, error) {
	needsCare := func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }
	if !strings.ContainsFunc(string(o), needsCare) { // the usual case, and every commit has four
		return []byte(`"` + o + `"`), nil
	}
	if s := string(o); utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) {
		return marshal(s)
	}
	return marshal(opaqueJSON{[]byte(o)})
}

func (o *opaque) UnmarshalJSON(data []byte) error {
	if !utf8.Valid(data) {
		return errors.New("invalid UTF-8")
	}
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, (*string)(o))
	}
	var j opaqueJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	if j.Base64 == nil {
		return errors.New("no base64 field")
	}
	*o = opaque(j.Base64)
	return nil
}

// marshal is json.Marshal without the sixfold growth of <, > and &.
func marshal[T *entryJSON | opaqueJSON | string](v T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return out.Bytes(), err
}
