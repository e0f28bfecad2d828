package notice

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Span takes in all values that one partition of Parent can hold. It has From and not To, which
// compare as strings. It may be wider than the partition, which at worst costs a comparison.
type Span struct {
	Parent uint32 `json:"parent"`
	From   string `json:"from,omitempty"`
	To     string `json:"to"`
}

// Each value's text starts with "=", so that it lies between these two.
const lowest, highest = "", "~"

var (
	rangeBound = regexp.MustCompile(`^FOR VALUES FROM \((.*)\) TO \((.*)\)$`)
	listBound  = regexp.MustCompile(`(?s)^FOR VALUES IN \((.*)\)$`)
	// A time sorts as its text does, unless it is infinite, BC or after the year 9999. So does a UUID.
	sortsAsText = regexp.MustCompile(`^(\d{4}|[0-9a-f]{8})-[^B]*$`)
)

// SpanOf reads a partition's bound as PostgreSQL prints it. keyType names the type of its parent's key, or is
// "" if that has several columns or an order of its own. A bound that it cannot place spans everything.
func SpanOf(parent uint32, keyType, bound string) Span {
	if m := rangeBound.FindStringSubmatch(bound); m != nil {
		return Span{parent, place(keyType, m[1], lowest), place(keyType, m[2], highest)}
	}
	m := listBound.FindStringSubmatch(bound)
	if m == nil {
		return Span{parent, lowest, highest}
	}
	var values []string
	for value := range strings.SplitSeq(m[1], ", ") {
		if keyType == "text" { // a list needs only equality, so the collation's order does not matter
			values = append(values, "="+value)
		} else {
			values = append(values, place(keyType, value, lowest), place(keyType, value, highest))
		}
	}
	return Span{parent, slices.Min(values), slices.Max(values) + " "}
}

// place returns text that sorts as a literal's value does, or else unknown.
func place(keyType, literal, unknown string) string {
	literal = strings.Trim(literal, "'")
	switch keyType {
	case "int2", "int4", "int8":
		if n, err := strconv.ParseInt(literal, 10, 64); err == nil {
			return fmt.Sprintf("=%016x", uint64(n)^1<<63)
		}
	case "date", "timestamp", "timestamptz", "uuid":
		if sortsAsText.MatchString(literal) {
			return "=" + literal
		}
	}
	return unknown
}

// vacate adds the leaves that have departed to the last look's Vacated. Each counts under the
// lowest of its ancestors that still has a leaf, or else under the table.
func (t *Table) vacate(vacated map[uint32]Span, departed []Leaf) map[uint32]Span {
	if len(departed) == 0 {
		return vacated
	}
	parents := map[uint32]bool{t.OID: true}
	for _, l := range t.Leaves {
		for _, s := range l.Spans {
			parents[s.Parent] = true
		}
	}
	now := map[uint32]Span{}
	maps.Copy(now, vacated)
	maps.DeleteFunc(now, func(parent uint32, _ Span) bool { return !parents[parent] })
	for _, l := range departed {
		s := Span{t.OID, lowest, highest}
		if i := slices.IndexFunc(l.Spans, func(s Span) bool { return parents[s.Parent] }); i >= 0 {
			s = l.Spans[i]
		}
		if earlier, found := now[s.Parent]; found {
			s.From, s.To = min(s.From, earlier.From), max(s.To, earlier.To)
		}
		now[s.Parent] = s
	}
	return now
}

// mayCover reports whether a leaf could hold a row of one that has departed.
func (l Leaf) mayCover(vacated map[uint32]Span) bool {
	return slices.ContainsFunc(l.Spans, func(s Span) bool { return s.From < vacated[s.Parent].To && vacated[s.Parent].From < s.To })
}
