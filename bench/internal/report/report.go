// Package report turns results into the tables and the chart of
// docs/performance.md.
package report

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pawl/pawl/bench/internal/suite"
)

const pageName, chartName = "performance.md", "performance.svg"

// Report is everything that one invocation measured.
type Report struct {
	Setup Setup
	Rows  []suite.Row
}

// section is the text between two markers of the page. It is empty if no row for
// it has run.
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

// WriteDocs replaces the marked parts of the page in dir, and the chart.
func (r *Report) WriteDocs(dir string) error {
	page, err := r.page(dir)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, chartName), []byte(r.chart()), 0o644); err != nil {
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
	for _, s := range append(r.sections(), section{"chart", "![Records per second, by contestant](" + chartName + ")\n"}) {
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
