// Package sqlname reads the names of tables and columns as users type them.
package sqlname

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Name is a schema and a table, and perhaps a column.
type Name struct {
	typed string
	parts []part
}

type part struct {
	text   string
	quoted bool
}

var (
	firstPart = regexp.MustCompile(`^\s*(?:"((?:[^"\x00]|"")+)"|([^".\s\x00](?:[^".\x00]*[^".\s\x00])?))\s*(\.|$)`)
	plain     = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
)

// Table parses TABLE or SCHEMA.TABLE. The schema is public if it is left out.
func Table(text string) (Name, error) { return parse(text, 2, "TABLE or SCHEMA.TABLE") }

// Column parses TABLE.COLUMN or SCHEMA.TABLE.COLUMN.
func Column(text string) (Name, error) { return parse(text, 3, "TABLE.COLUMN or SCHEMA.TABLE.COLUMN") }

func parse(text string, size int, form string) (Name, error) {
	name := Name{typed: strings.TrimSpace(text)}
	malformed := fmt.Errorf("%q is not %s", text, form)
	for more := true; more; {
		m := firstPart.FindStringSubmatch(text)
		if m == nil {
			return Name{}, malformed
		}
		name.parts = append(name.parts, part{strings.ReplaceAll(m[1], `""`, `"`) + m[2], m[1] != ""})
		text, more = text[len(m[0]):], m[3] != ""
	}
	if len(name.parts) == size-1 {
		name.parts = append([]part{{text: "public"}}, name.parts...)
	}
	if len(name.parts) != size {
		return Name{}, malformed
	}
	return name, nil
}

// String returns the name as it was typed.
func (n Name) String() string { return n.typed }

// Matches reports whether n starts with these names. A part without quotes matches as it
// is spelled, since shells eat quotes, and also in lower case, as it would in SQL.
func (n Name) Matches(names ...string) bool {
	for i, name := range names {
		if !n.parts[i].matches(name) {
			return false
		}
	}
	return true
}

// Displayed is Matches for a table's name as Display gives it.
func (n Name) Displayed(table string) bool { return n.Matches(Split(table)) }

// Split returns the parts of a table's name as Display gives it.
func Split(table string) (schema, name string) {
	if n, err := Table(table); err == nil {
		return n.parts[0].text, n.parts[1].text
	}
	return "", table
}

// EndsWith is Matches for the last part of n.
func (n Name) EndsWith(name string) bool { return n.parts[len(n.parts)-1].matches(name) }

func (p part) matches(name string) bool {
	return name == p.text || !p.quoted && name == strings.ToLower(p.text)
}

// Quote returns a qualified name for a statement.
func Quote(names ...string) string { return pgx.Identifier(names).Sanitize() }

// Display returns a qualified name for a message, quoted only if Table would need that.
func Display(names ...string) string {
	shown := make([]string, len(names))
	for i, name := range names {
		if shown[i] = name; !plain.MatchString(name) {
			shown[i] = Quote(name)
		}
	}
	return strings.Join(shown, ".")
}
