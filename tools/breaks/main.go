// Breaks reads the output of apidiff -incompatible for one release. It fails if a change concerns
// a name that the release's manual or examples show, and CHANGELOG.md does not name it. Run it
// from the module's root, with the release's commit and a folder that holds its files.
package main

import (
	"fmt"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"log"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl/internal/testsupport/releases"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: breaks COMMIT FOLDER < changes")
	}
	if err := check(os.Args[1], os.DirFS(os.Args[2])); err != nil {
		log.Fatal(err)
	}
}

func check(commit string, release fs.FS) error {
	report, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	manual, err := readManual(release)
	if err != nil {
		return err
	}
	changelog, err := os.ReadFile("CHANGELOG.md")
	if err != nil {
		return err
	}
	changes, err := releases.ChangesSince(commit, string(changelog))
	if err != nil {
		return err
	}
	if breaks := unannounced(string(report), manual, changes); len(breaks) > 0 {
		return fmt.Errorf("the manual of %s shows these, so keep each, or name it in CHANGELOG.md with its upgrade step:\n%s", commit, strings.Join(breaks, "\n"))
	}
	return nil
}

// forContributors are the pages that tell no user what to write.
var forContributors = []string{"docs/architecture.md", "docs/development.md"}

// readManual joins the README, the pages and the example programs.
func readManual(release fs.FS) (string, error) {
	var manual strings.Builder
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/main.go"} {
		names, err := fs.Glob(release, pattern)
		if err != nil || len(names) == 0 {
			return "", fmt.Errorf("the release has no %s", pattern)
		}
		for _, name := range names {
			text, err := fs.ReadFile(release, name)
			if err != nil {
				return "", err
			}
			if !slices.Contains(forContributors, name) {
				manual.Write(text)
			}
		}
	}
	return manual.String(), nil
}

var (
	typeName   = regexp.MustCompile(`\w[\w./-]*`)
	plainWord  = regexp.MustCompile(`^[A-Z][a-z]*$`)
	identifier = regexp.MustCompile(`\w+`)
)

// unannounced returns the lines of report that break the manual without notice.
func unannounced(report, manual string, changes releases.Changes) (breaks []string) {
	for line := range strings.Lines(report) {
		line = strings.TrimSpace(line)
		subject, change, _ := strings.Cut(strings.TrimPrefix(line, "- "), ": ")
		if line == "" || isHarmless(change) {
			continue
		}
		if name, shown := lookUp(subject, change, manual); shown && !changes.Name(name) {
			breaks = append(breaks, line)
		}
	}
	return breaks
}

func isHarmless(change string) bool {
	if both, ok := strings.CutPrefix(change, "changed from "); ok {
		from, to, _ := strings.Cut(both, " to ")
		return typeName.ReplaceAllStringFunc(from, blankIfHidden) == typeName.ReplaceAllStringFunc(to, blankIfHidden)
	}
	return change == "old is comparable, new is not" // the manual compares no structs
}

// blankIfHidden lets a type that no program can name be replaced by another such type.
func blankIfHidden(name string) string {
	unexported := token.IsIdentifier(name) && !token.IsExported(name) && types.Universe.Lookup(name) == nil
	if unexported || strings.Contains(name, "/internal/") {
		return "_"
	}
	return name
}

// lookUp returns the name that a change is about, and whether the manual has it. It cannot tell
// apart two methods or fields with one name, and then takes both for shown.
func lookUp(subject, change, manual string) (name string, shown bool) {
	if importPath, isPackage := strings.CutPrefix(subject, "package "); isPackage {
		name = path.Base(importPath)
		return name, regexp.MustCompile(`\b` + regexp.QuoteMeta(name) + "(\\.[A-Z]|[`\"])").MatchString(manual)
	}
	subject, _, _ = strings.Cut(subject, ", method set of ")
	words := identifier.FindAllString(subject, -1)
	if len(words) == 0 {
		return subject, true
	}
	name = words[len(words)-1]
	if change == "added" && len(words) > 1 { // a method that users' types must now have
		name = words[len(words)-2]
	}
	if !token.IsExported(name) { // no program can name it, whatever the manual means by that word
		return name, false
	}
	use := `\b` + name + `\b`
	if plainWord.MatchString(name) { // it could begin a sentence, so it counts only where it looks like code
		use = "[.`]" + name + `\b|\b` + name + `[:({]`
	}
	return name, regexp.MustCompile(use).MatchString(manual)
}
