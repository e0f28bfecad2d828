package cdc

import (
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/pipeline/pgsource"
)

// pattern matches tables as SCHEMA.TABLE, where * stands for any text and ? for one character.
// Text in double quotes matches exactly, and other text in either case.
type pattern struct {
	text          string
	schema, table *regexp.Regexp // nil matches any
	matched       atomic.Bool
}

// Anything else is refused, since a regular expression that is taken for a pattern excludes nothing.
const patternPiece = `"(?:[^"]|"")+"|[*?]|[\w$\-[:^ascii:]]+`

var (
	patternPieces = regexp.MustCompile(patternPiece)
	patternParts  = regexp.MustCompile(`^((?:` + patternPiece + `)+)(?:\.((?:` + patternPiece + `)+))?$`)
)

func compilePart(part string) *regexp.Regexp {
	expression := patternPieces.ReplaceAllStringFunc(part, func(piece string) string {
		switch piece[0] {
		case '*':
			return ".*"
		case '?':
			return "."
		case '"':
			return regexp.QuoteMeta(strings.ReplaceAll(piece[1:len(piece)-1], `""`, `"`))
		}
		return "(?i:" + regexp.QuoteMeta(piece) + ")"
	})
	return regexp.MustCompile("(?s)^" + strings.ToValidUTF8(expression, "\uFFFD") + "$")
}

// parsePatterns reads the values of a flag whose name ends in -schemas or -tables.
func parsePatterns(flag string, texts []string) (patterns []*pattern, _ error) {
	ofSchemas, form := strings.HasSuffix(flag, "-schemas"), "TABLE or SCHEMA.TABLE"
	if ofSchemas {
		form = "SCHEMA"
	}
	for _, text := range texts {
		p, parts := &pattern{text: text}, patternParts.FindStringSubmatch(text)
		switch {
		case parts == nil || ofSchemas && parts[2] != "" || strings.HasSuffix(text, "$"):
			return nil, exit.Usagef("%s: %q is not a pattern for %s: use * and ?, which is no regular expression, and put other signs in double quotes", flag, text, form)
		case flag == "--exclude-tables" && parts[2] == "*":
			return nil, exit.Usagef("%s: %q could mean two things; pass --exclude-schemas %[3]s for a schema, or the pattern %[3]s* for tables that begin so", flag, text, parts[1])
		case ofSchemas:
			p.schema = compilePart(parts[1])
		case parts[2] == "":
			p.table = compilePart(parts[1])
		default:
			p.schema, p.table = compilePart(parts[1]), compilePart(parts[2])
		}
		patterns = append(patterns, p)
	}
	return patterns, nil
}

// matchAny notes a match in every pattern that has one.
func matchAny(patterns []*pattern, t pgsource.TableName) (found bool) {
	for _, p := range patterns {
		if (p.schema == nil || p.schema.MatchString(t.Schema)) && (p.table == nil || p.table.MatchString(t.Name)) {
			p.matched.Store(true)
			found = true
		}
	}
	return found
}

// filter chooses tables. It is safe for concurrent use.
type filter struct {
	schemas, tables []*pattern // if there are any, a table must match one of each
	excluded        []*pattern
	outbox          []*pattern // which needs no other inclusion
}

// newFilter returns nil if the flags ask for none.
func (f *sourceFlags) newFilter() (*filter, error) {
	var chosen filter
	for _, flag := range []struct {
		name  string
		texts []string
		into  *[]*pattern
	}{
		{"--include-schemas", f.includeSchemas, &chosen.schemas}, {"--include-tables", f.includeTables, &chosen.tables},
		{"--exclude-schemas", f.excludeSchemas, &chosen.excluded}, {"--exclude-tables", f.excludeTables, &chosen.excluded},
	} {
		patterns, err := parsePatterns(flag.name, flag.texts)
		if err != nil {
			return nil, err
		}
		*flag.into = append(*flag.into, patterns...)
	}
	if len(chosen.patterns()) == 0 {
		return nil, nil //nolint:nilnil // no filter is a valid one
	}
	chosen.outbox, _ = parsePatterns("--outbox", []string{f.outbox}) // if this fails, the other patterns decide
	if len(chosen.outbox) > 0 && chosen.outbox[0].schema == nil {
		chosen.outbox[0].schema = compilePart(`"public"`)
	}
	return &chosen, nil
}

func (f *filter) patterns() []*pattern { return slices.Concat(f.schemas, f.tables, f.excluded) }

func (f *filter) admits(t pgsource.TableName) bool {
	inSchemas, inTables := len(f.schemas) == 0 || matchAny(f.schemas, t), len(f.tables) == 0 || matchAny(f.tables, t)
	return !matchAny(f.excluded, t) && (inSchemas && inTables || matchAny(f.outbox, t))
}

// unmatched returns the patterns that no table has matched so far, which may be misspelled.
func (f *filter) unmatched() (texts []string) {
	for _, p := range f.patterns() {
		if !p.matched.Load() {
			texts = append(texts, p.text)
		}
	}
	return texts
}
