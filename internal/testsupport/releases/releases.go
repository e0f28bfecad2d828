// Package releases reads what the changelog says about the time since a release.
package releases

import (
	"fmt"
	"regexp"
	"strings"
)

// Changes is the part of CHANGELOG.md that leads from one release to today.
type Changes struct{ code []string }

var codeSpan = regexp.MustCompile("`[^`]+`")

// ChangesSince cuts changelog after the section "Since COMMIT" or "From COMMIT to ...".
func ChangesSince(commit, changelog string) (Changes, error) {
	heading := regexp.MustCompile(`(?m)^## (Since|From) ` + regexp.QuoteMeta(commit) + `\b`).FindStringIndex(changelog)
	if heading == nil {
		return Changes{}, fmt.Errorf("CHANGELOG.md has no section for the changes since %s", commit)
	}
	section, _, _ := strings.Cut(changelog[heading[1]:], "\n## ")
	return Changes{codeSpan.FindAllString(changelog[:heading[1]]+section, -1)}, nil
}

// Name reports whether the changes have name, whole, between backticks. It may be a Go identifier,
// a flag, a field of the status or a metric.
func (c Changes) Name(name string) bool {
	return regexp.MustCompile(`[^\w-]` + regexp.QuoteMeta(name) + `[^\w-]`).MatchString(strings.Join(c.code, " "))
}
