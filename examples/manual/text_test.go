package manual

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// matches returns the groups of each match of pattern in text.
func matches(pattern, text string) (groups [][]string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1:])
	}
	return groups
}

// assertHas is assert.Contains for a text that is too long to print.
func assertHas(t *testing.T, text, part, format string, args ...any) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf(format, args...)
	}
}

// linesWith returns the lines of text that have one of the words. Under the race detector, a
// regular expression would take many seconds to read the whole tree.
func linesWith(text string, words ...string) (lines string) {
	for line := range strings.Lines(text) {
		if slices.ContainsFunc(words, func(word string) bool { return strings.Contains(line, word) }) {
			lines += line
		}
	}
	return lines
}

func TestEveryBlockIsTestedOrSaysThatItIsNot(t *testing.T) {
	unindent := func(text string) string { return "\n" + regexp.MustCompile(`(?m)^\t+`).ReplaceAllString(text, "") }
	var examples string
	for _, text := range readTree(t, "examples", ".go") {
		examples += unindent(text)
	}
	for _, p := range readPages(t) {
		for _, b := range p.blocks {
			switch {
			case b.untested:
				assert.Regexp(t, `not\s+run`, b.section.String(), "%s must say that the tests do not run this:\n%s", p.path, b.text)
			case b.language == "go":
				assertHas(t, examples, unindent(b.text), "%s: no file under examples has this:\n%s", p.path, b.text)
			case b.language == "json":
				assert.True(t, json.Valid([]byte(b.text)), "%s: %s", p.path, b.text)
			default: // text is a diagram or a format, and TestCommands takes the other two
				assert.Contains(t, []string{"text", "sh", "console"}, b.language, "%s: %s", p.path, b.text)
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := readPages(t)
	anchors := map[string][]string{}
	for _, p := range pages {
		for _, heading := range p.headings {
			anchor := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), "")
			anchors[p.path] = append(anchors[p.path], strings.ReplaceAll(anchor, " ", "-"))
		}
	}
	check := func(from, file, anchor string) {
		_, err := os.Stat(filepath.Join(root, file))
		if assert.NoError(t, err, "a link in %s", from) && anchor != "" {
			assert.Contains(t, anchors[file], anchor, "a link from %s to %s", from, file)
		}
	}
	for _, p := range pages {
		for _, link := range matches(`\]\(([^):#]*)#?([^):]*)\)`, p.prose) {
			if link[0] == "" {
				check(p.path, p.path, link[1])
			} else {
				check(p.path, path.Join(path.Dir(p.path), link[0]), link[1])
			}
		}
		if p.path != "README.md" {
			assertHas(t, readFile(t, "README.md"), "]("+p.path+")", "the README does not list %s", p.path)
		}
	}
	link := regexp.MustCompile(`(docs/[\w-]+\.md)#?([\w-]*)`)
	for from, text := range readTree(t, ".", ".go", ".yml", ".json", ".sh", "Makefile") {
		for _, match := range link.FindAllStringSubmatch(linesWith(text, "docs/"), -1) {
			check(from, match[1], match[2])
		}
	}
}

func TestInstallNamesTheVersionsThatTheModuleNeeds(t *testing.T) {
	module := readFile(t, "go.mod")
	language := matches(`(?m)^go (\d+\.\d+(?:\.[1-9]\d*)?)`, module) // 1.26.0 is written as 1.26
	sarama := matches(`github.com/IBM/sarama (v\S+)`, module)
	require.Len(t, language, 1)
	require.Len(t, sarama, 1)

	_, install, _ := strings.Cut(readFile(t, "README.md"), "\n## Install\n")
	install, _, _ = strings.Cut(install, "\n## ")
	assert.Contains(t, install, "needs Go "+language[0][0]+" and sarama "+sarama[0][0]+",")
	for _, p := range readPages(t) {
		for _, version := range matches(`\bGo (1\.[\d.]*\d)`, p.prose) {
			assert.Equal(t, language[0], version, p.path)
		}
	}
}

// isProduct reports whether users run the Go file at this path.
func isProduct(file string) bool {
	first, _, _ := strings.Cut(file, "/")
	return !slices.Contains([]string{"e2e", "examples", "tools"}, first) &&
		!strings.HasSuffix(file, "_test.go") && !strings.HasPrefix(file, "internal/testsupport/")
}

func TestGoNamesExist(t *testing.T) {
	packages, names := map[string]bool{}, map[string]bool{}
	for file, text := range readTree(t, ".", ".go") {
		if isProduct(file) && !strings.Contains(file, "internal/") {
			pkg := strings.Replace(path.Base(path.Dir(file)), ".", "pawl", 1)
			packages[pkg] = true
			syntax, err := parser.ParseFile(token.NewFileSet(), file, text, parser.SkipObjectResolution)
			require.NoError(t, err)
			ast.FileExports(syntax)
			ast.Inspect(syntax, func(node ast.Node) bool {
				if name, ok := node.(*ast.Ident); ok {
					names[name.Name], names[pkg+"."+name.Name] = true, true
				}
				_, body := node.(*ast.BlockStmt)
				return !body
			})
		}
	}
	for _, p := range readPages(t) {
		for _, name := range matches("`\\*?((\\w+)\\.[A-Z]\\w*|(?:With|Err)[A-Za-z]+)", p.prose) {
			if name[1] == "" || packages[name[1]] {
				assert.True(t, names[name[0]], "%s names %s", p.path, name[0])
			}
		}
	}
}

func TestMaintainersCommandsNameWhatExists(t *testing.T) {
	makefile := readFile(t, "Makefile")
	for _, p := range readPages(t) {
		text := readFile(t, p.path)
		for _, target := range matches("(?m)(?:^|`)make ([a-z][\\w-]*)", text) {
			assertHas(t, makefile, "\n"+target[0]+":", "%s: make %s", p.path, target[0])
		}
		for _, dir := range matches("go (?:test|run|doc) (?:-[^C][^`\n]*? )?\\./([\\w/]+)", text) {
			assert.DirExists(t, filepath.Join(root, dir[0]), p.path)
		}
	}
}

func TestEveryVerdictCodeOfPawlsOwnIsExplained(t *testing.T) {
	code := regexp.MustCompile(`(?:(?:Fatal|Unavailable|fatal|retriable)\(|invalid\([^"\n]*(?:"", )?|finding\{|(?:Code|FatalAs)(?::| =) +)"([a-z]\w+)"`)
	codes := map[string]string{}
	for file, text := range readTree(t, ".", ".go") {
		if isProduct(file) && !strings.HasPrefix(file, "classify/") {
			for _, match := range code.FindAllStringSubmatch(linesWith(text, "atal", "Unavailable(", "retriable(", "invalid(", "finding{", "Code"), -1) {
				codes[match[1]] = file
			}
		}
	}
	for _, known := range []string{"fenced", "throttled", "no_topic", "tls_required", "store_panicked", "dead_letter_failed"} {
		require.Contains(t, codes, known, "the pattern no longer finds each way to give a code")
	}
	manual := readFile(t, "docs/errors.md") + readFile(t, "docs/repair.md") // which has the codes for a table that is out of sync
	for code, file := range codes {
		assertHas(t, manual, "`"+code+"`", "docs/errors.md lacks %s, from %s", code, file)
	}
}
