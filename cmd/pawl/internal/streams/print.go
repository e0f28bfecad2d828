package streams

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/pipeline/pgsource"
)

// maxListedPosition is how many characters of a position the table shows.
const maxListedPosition = 60

// streamsPrinter writes streams for people, or as JSON.
type streamsPrinter struct {
	w    io.Writer
	json bool
	keys bool
}

// shown leaves a row's key out of a position, unless the user has asked for it.
func (p streamsPrinter) shown(info checkpoint.Info) checkpoint.Info {
	if info.Stream.Kind == "postgres" && !p.keys {
		info.Position = pgsource.Redact(info.Position)
	}
	return info
}

func (p streamsPrinter) list(infos []checkpoint.Info) error {
	if p.json {
		streams := make([]streamJSON, len(infos))
		for i, info := range infos {
			streams[i] = newStreamJSON(p.shown(info))
		}
		return p.encoder().Encode(streams)
	}
	table := tabwriter.NewWriter(p.w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tKIND\tSOURCE\tPOSITION\tEPOCH\tAGE")
	for _, info := range infos {
		if info.Err != nil {
			fmt.Fprintf(table, "%s\t-\t-\t(unreadable)\t-\t-\n", info.Stream.ID)
			continue
		}
		position := describePosition(run.ShortPosition(p.shown(info).Position))
		if utf8.RuneCountInString(position) > maxListedPosition {
			position = fmt.Sprintf("%.*s...", maxListedPosition-3, position)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\n", info.Stream.ID, printableText(info.Stream.Kind),
			printableText(info.Stream.Source), position, info.Epoch, describeAge(time.Since(info.UpdatedAt)))
	}
	return table.Flush()
}

// resettable returns the name and the value of each field that a reset can change.
func resettable(info checkpoint.Info) [][2]string {
	s := info.Stream
	return [][2]string{
		{"kind", printableText(s.Kind)}, {"source", printableText(s.Source)}, {"destination", printableText(s.Destination)},
		{"position", describePosition(info.Position)},
	}
}

func (p streamsPrinter) one(info checkpoint.Info) error {
	if p.json {
		return p.encoder().Encode(newStreamJSON(info))
	}
	table := tabwriter.NewWriter(p.w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "id:\t%s\n", info.Stream.ID)
	for _, field := range resettable(info) {
		fmt.Fprintf(table, "%s:\t%s\n", field[0], field[1])
	}
	fmt.Fprintf(table, "epoch:\t%d\nupdated:\t%s (%s ago)\n", info.Epoch, info.UpdatedAt.Format(time.RFC3339), describeAge(time.Since(info.UpdatedAt)))
	return table.Flush()
}

// reset prints a stream as a reset has left it, or would, and the values that were replaced.
func (p streamsPrinter) reset(before, after checkpoint.Info, dryRun bool) error {
	if p.json {
		return p.encoder().Encode(struct {
			streamJSON
			Replaced streamJSON `json:"replaced"`
			DryRun   bool       `json:"dry_run,omitempty"`
		}{newStreamJSON(after), newStreamJSON(before), dryRun})
	}
	verb, closing, err := "replaced", "", p.one(after)
	if dryRun {
		verb, closing = "would replace", "dry run: nothing was changed\n"
	}
	for i, field := range resettable(before) {
		if field != resettable(after)[i] {
			fmt.Fprintf(p.w, "%s %s: %s\n", verb, field[0], field[1])
		}
	}
	_, last := io.WriteString(p.w, closing)
	return cmp.Or(err, last)
}

func (p streamsPrinter) removed(id string) error {
	if p.json {
		return p.encoder().Encode(struct {
			ID      string `json:"id"`
			Removed bool   `json:"removed"`
		}{id, true})
	}
	_, err := fmt.Fprintf(p.w, "removed stream %s\n", id)
	return err
}

func (p streamsPrinter) encoder() *json.Encoder {
	encoder := json.NewEncoder(p.w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder
}

// streamJSON is a stream in --json. One that cannot be read has only its id
// and the error, so that no script takes it for a stream at its start.
type streamJSON struct {
	ID string `json:"id"`
	*storedJSON
	Error string `json:"error,omitempty"`
}

// storedJSON has a _base64 twin for each text that is not valid UTF-8, which a
// JSON string cannot hold exactly.
type storedJSON struct {
	Kind              string    `json:"kind"`
	KindBase64        []byte    `json:"kind_base64,omitempty"`
	Source            string    `json:"source"`
	SourceBase64      []byte    `json:"source_base64,omitempty"`
	Destination       string    `json:"destination"`
	DestinationBase64 []byte    `json:"destination_base64,omitempty"`
	Position          string    `json:"position"`
	PositionBase64    []byte    `json:"position_base64,omitempty"`
	Epoch             uint64    `json:"epoch"`
	UpdatedAt         time.Time `json:"updated_at"`
	AgeSeconds        float64   `json:"age_seconds"`
}

func newStreamJSON(info checkpoint.Info) streamJSON {
	s := info.Stream
	if info.Err != nil {
		return streamJSON{ID: s.ID, Error: info.Err.Error()}
	}
	return streamJSON{ID: s.ID, storedJSON: &storedJSON{
		Kind: s.Kind, KindBase64: bytesUnlessUTF8(s.Kind),
		Source: s.Source, SourceBase64: bytesUnlessUTF8(s.Source),
		Destination: s.Destination, DestinationBase64: bytesUnlessUTF8(s.Destination),
		Position: info.Position, PositionBase64: bytesUnlessUTF8(info.Position),
		Epoch: info.Epoch, UpdatedAt: info.UpdatedAt,
		AgeSeconds: float64(max(time.Since(info.UpdatedAt), 0).Milliseconds()) / 1000,
	}}
}

func bytesUnlessUTF8(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

func describePosition(position string) string {
	if position == "" {
		return "(start)"
	}
	return printableText(position)
}

// printableText quotes what would otherwise vanish, break the table or
// control the terminal.
func printableText(s string) string {
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) }
	if s == "" || s != strings.TrimSpace(s) || !utf8.ValidString(s) || strings.ContainsFunc(s, unprintable) {
		return strconv.Quote(s)
	}
	return s
}

// describeAge shows a negative age, from another machine's clock, as zero.
func describeAge(age time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case age >= day:
		return fmt.Sprintf("%dd%dh", age/day, age%day/time.Hour)
	case age >= time.Hour:
		return fmt.Sprintf("%dh%dm", age/time.Hour, age%time.Hour/time.Minute)
	}
	return max(age, 0).Truncate(time.Second).String()
}
