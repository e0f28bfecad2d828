// Package report turns results into tables: all of them for a terminal, and a summary
// for docs/performance.md.
package report

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pawl/pawl/tools/bench/internal/suite"
)

const pageName = "performance.md"

// Report is everything that one invocation measured.
type Report struct {
	Setup Setup
	Rows  []suite.Row
}

// section is a part of the output, or the text between two markers of the page. It is
// empty if no row for it has run.
type section struct{ name, text string }

func (r *Report) sections() []section {
	return []section{
		{"setup", r.Setup.text()},
		{"rows", r.details()},
		{"peers", r.peerWins()},
		{"ratios", r.ratios(false)},
		{"outage", r.outages()},
		{"targets", r.ratios(true)},
	}
}

func (r *Report) pageSections() []section {
	return []section{
		{"speed", r.matrix(speed, anyWork)},
		{"barriers", r.matrix(barriers, checkpoints)},
		{"memory", r.matrix(memory, anyWork)},
		{"outage", r.outageRange()},
		{"setup", r.Setup.text()},
	}
}

// Add appends the rows of another invocation on the same machine.
func (r *Report) Add(other *Report) {
	if len(r.Rows) == 0 {
		r.Setup = other.Setup
	} else {
		r.Setup.Command += "; " + other.Setup.Command
		r.Setup.Took += other.Setup.Took
	}
	r.Rows = append(r.Rows, other.Rows...)
}

// String returns the tables for a terminal, with the targets last.
func (r *Report) String() string {
	var b strings.Builder
	for _, s := range r.sections() {
		if s.text != "" {
			fmt.Fprintf(&b, "\n## %s\n\n%s", s.name, s.text)
		}
	}
	return b.String()
}

// CheckDocs returns the error that WriteDocs would have with the page in dir.
func CheckDocs(dir string) error {
	_, err := new(Report).page(dir)
	return err
}

// WriteDocs replaces the marked parts of the page in dir.
func (r *Report) WriteDocs(dir string) error {
	page, err := r.page(dir)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, pageName), []byte(page), 0o644)
}

func (r *Report) page(dir string) (string, error) {
	path := filepath.Join(dir, pageName)
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	page := string(content)
	for _, s := range r.pageSections() {
		begin, end := "<!-- bench:"+s.name+" -->\n", "<!-- /bench:"+s.name+" -->"
		before, rest, _ := strings.Cut(page, begin)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return "", fmt.Errorf("%s lacks the line %s, or %s after it", path, strings.TrimSpace(begin), end)
		}
		if s.text == "" {
			s.text = "Not measured in this run.\n"
		}
		page = before + begin + "\n" + s.text + "\n" + end + after
	}
	return page, nil
}
