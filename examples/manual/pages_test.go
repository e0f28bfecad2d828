package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../.."

// page is one Markdown file.
type page struct {
	path     string // from the repository's root
	prose    string // everything but the blocks
	headings []string
	blocks   []block
}

// block is a fenced block of code.
type block struct {
	language string
	untested bool // the fence says so, as in "```sh untested"
	text     string
	section  *strings.Builder // the prose under the same heading
}

func readPages(t *testing.T) []page {
	paths, err := fs.Glob(os.DirFS(root), "docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	var pages []page
	for _, path := range append(paths, "README.md") {
		pages = append(pages, parsePage(path, readFile(t, path)))
	}
	return pages
}

func parsePage(path, text string) page {
	p := page{path: path}
	section := new(strings.Builder)
	var open *block
	for line := range strings.Lines(text) {
		info, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			language, mark, _ := strings.Cut(info, " ")
			open = &block{language: language, untested: mark == "untested", section: section}
		case fence:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += line
		default:
			if strings.HasPrefix(line, "#") {
				p.headings = append(p.headings, strings.Trim(line, "# \n"))
				section = new(strings.Builder)
			}
			section.WriteString(line)
			p.prose += line
		}
	}
	return p
}

// command is one command of a shell block. In a console block, its output follows it.
type command struct{ line, output string }

func (b block) commands() (all []command) {
	if b.language != "sh" && b.language != "console" {
		return nil
	}
	for line := range strings.Lines(strings.ReplaceAll(b.text, "\\\n", "")) {
		if typed, prompted := strings.CutPrefix(line, "$ "); prompted || b.language == "sh" {
			all = append(all, command{line: strings.TrimSpace(typed)})
		} else {
			all[len(all)-1].output += line
		}
	}
	return all
}

// isForMaintainers reports whether c runs a development tool, which this package does not do.
func (c command) isForMaintainers() bool {
	for word := range strings.FieldsSeq(c.line) {
		if !strings.Contains(word, "=") {
			return word == "go" || word == "make" || word == "git" || word == "export"
		}
	}
	return true
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return string(text)
}

// readTree returns the text of the files under dir whose names end in one of the suffixes, by their paths.
func readTree(t *testing.T, dir string, suffixes ...string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(root), dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (path == "dist" || path != "." && strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		for _, suffix := range suffixes {
			if strings.HasSuffix(path, suffix) {
				files[path] = readFile(t, path)
			}
		}
		return nil
	}))
	return files
}
