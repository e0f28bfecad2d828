// Package oneline flattens the text of joined errors.
package oneline

import (
	"slices"
	"strings"
)

// Join puts the distinct lines of text on one. sarama gives a line for each broker,
// and they are mostly the same.
func Join(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if !slices.ContainsFunc(lines, func(earlier string) bool { return strings.HasSuffix(earlier, line) }) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "; ")
}
