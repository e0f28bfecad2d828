package tail

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhatANameSays(t *testing.T) {
	for names, want := range map[string]string{
		"app.log app.log":                 "none",
		"app.log app.1":                   "none",
		"app.log app-20260131":            "none",
		"app.log web.1.log":               "none",
		"app.log app-error.log":           "none",
		"app.log app-2.log.1":             "none",
		"app.log app.log.gz":              "lookalike usual",
		"app.log app.log.1":               "counted ordinal usual",
		"app.log app.log.12.gz":           "counted usual",
		"app.log app.log-1":               "counted ordinal",
		"app.log app.log1":                "counted ordinal lookalike",
		"app.log app.log.old":             "",
		"app.log app.log.31337":           "lookalike",
		"app.log app.2.log":               "counted ordinal lookalike usual",
		"app.log app-2.log":               "counted ordinal lookalike",
		"app.log app.log-20260131":        "dated ordinal",
		"app.log app-01-31-2026.log":      "dated",
		"app.log app.log-1769853600":      "dated ordinal",
		"app.log app-1769853600.log":      "ordinal lookalike",
		"app.log app-2026-01-31.log.2":    "dated",
		"messages messages.1":             "counted ordinal usual",
		"messages messages-1":             "counted ordinal lookalike",
		"host.1 host-2026-01-31.1":        "dated ordinal",
		"app.log app.log.1.tmp":           "counted ordinal usual",
		"app.log app.log.1-x.backup":      "none",
		"app.log app.log.1.tmp.somewhere": "none",
	} {
		log, candidate, _ := strings.Cut(names, " ")
		n, ok := parseName(log, candidate)
		var says []string
		for word, holds := range map[string]bool{"dated": n.dated, "counted": n.counted, "ordinal": n.ordinal, "lookalike": n.lookalike, "usual": n.usual} {
			if holds {
				says = append(says, word)
			}
		}
		if !ok {
			says = []string{"none"}
		}
		assert.ElementsMatch(t, strings.Fields(want), says, names)
	}
}

func TestNameThatIsNothingButAnEndingStaysAsItIs(t *testing.T) {
	for _, name := range []string{".tmp", ".gz", "notes.backup"} {
		plain, stage := plainName(name)
		assert.Equal(t, name, plain)
		assert.Zero(t, stage, name)
	}
}

func TestOrderOfReading(t *testing.T) {
	// In each key, the files stand in the order of their times. Those joined by = have the same time.
	for byTime, want := range map[string]string{
		"app.log.1=app.log.2=app.log.10":              "app.log.10 app.log.2 app.log.1",
		"app.log.1 app.log.2":                         "app.log.1 app.log.2",
		"app.log.1 app.log.2.gz":                      "app.log.2.gz app.log.1",
		"app.log.1.tmp app.log.2.gz":                  "app.log.2.gz app.log.1.tmp",
		"app-2026-01-31.log app-2026-01-30.log.gz":    "app-2026-01-30.log.gz app-2026-01-31.log",
		"app.log.2 app.log.1.tmp":                     "app.log.2 app.log.1.tmp",
		"app.log-20260131 app.log-20260130.gz":        "app.log-20260130.gz app.log-20260131",
		"app-12-31-2025.log app-01-01-2026.log":       "app-12-31-2025.log app-01-01-2026.log",
		"app.log app.log.2 app.log.1":                 "app.log.2 app.log.1 app.log",
		"app.log app.log.1":                           "app.log.1 app.log",
		"app.log app.log.1 app.log.2":                 "app.log app.log.1 app.log.2",
		"app.log app.log.1=app.log.1.tmp":             "app.log.1 app.log.1.tmp app.log",
		"app.log=app.log.1 app.log.2":                 "app.log.1 app.log.2 app.log",
		"app.log app.log.1.gz app.log.2.gz":           "app.log.1.gz app.log.2.gz app.log",
		"app.log app.log.1 app.log.1.tmp":             "app.log.1 app.log.1.tmp app.log",
		"app.log app.log-20260130 app.log-20260131":   "app.log-20260130 app.log-20260131 app.log",
		"app.log.1 app.log.2 app.log.3 app.log":       "app.log.1 app.log.2 app.log.3 app.log",
		"app.log.old app.log app.log.1 app.log.2":     "app.log.old app.log.1 app.log.2 app.log",
		"app.log.old app.log-20260131 app.log.1.zst ": "app.log.old app.log-20260131 app.log.1.zst",
	} {
		var files []*entry
		for i, same := range strings.Fields(byTime) {
			for path := range strings.SplitSeq(same, "=") {
				files = append(files, named(path))
				files[len(files)-1].Modified = instant(i)
			}
		}
		var got []string
		for _, f := range inOrder(files) {
			got = append(got, f.path)
		}
		assert.Equal(t, want, strings.Join(got, " "), byTime)
	}
}
