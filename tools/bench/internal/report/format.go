package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pawl/pawl/tools/bench/internal/stats"
)

const unknown = "–"

// table is a Markdown table, padded so that it reads in a terminal too.
type table struct {
	header []string
	rows   [][]string
}

func newTable(header ...string) *table { return &table{header: header} }

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

// String is empty for a table without rows.
func (t *table) String() string {
	if len(t.rows) == 0 {
		return ""
	}
	widths, rule := make([]int, len(t.header)), make([]string, len(t.header))
	for i, name := range t.header {
		widths[i] = utf8.RuneCountInString(name)
		for _, row := range t.rows {
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
		rule[i] = strings.Repeat("-", widths[i])
	}
	var b strings.Builder
	for _, row := range append([][]string{t.header, rule}, t.rows...) {
		for i, cell := range row {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}

// figure gives three significant digits, but at most two decimals. A negative
// value stands for an unknown one.
func figure(v float64) string {
	switch {
	case v < 0 || math.IsNaN(v):
		return unknown
	case v < 9.995:
		return strconv.FormatFloat(v, 'f', 2, 64)
	case v < 99.95:
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return strconv.FormatFloat(v, 'f', 0, 64)
}

func thousands(v float64) string    { return figure(v / 1e3) }
func microseconds(v float64) string { return figure(v * 1e6) }
func milliseconds(v float64) string { return figure(v * 1e3) }
func mebibytes(v float64) string    { return figure(v / (1 << 20)) }

// spread gives a median with its range, unless the range says nothing more.
func spread(s stats.Summary, format func(float64) string) string {
	if format(s.Min) == format(s.Max) {
		return format(s.Median)
	}
	return fmt.Sprintf("%s (%s–%s)", format(s.Median), format(s.Min), format(s.Max))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
