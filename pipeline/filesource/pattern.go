package filesource

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/tail"
)

// patterns is absolute paths, of which a shell may give thousands, and globs.
type patterns struct {
	paths, folders map[string]bool // folders are those of the paths
	globs          []glob
}

// glob is a pattern below a folder, whose own name is never taken as a pattern.
type glob struct{ base, pattern string }

func parsePatterns(texts ...string) (patterns, error) {
	all := patterns{paths: map[string]bool{}, folders: map[string]bool{}}
	for _, text := range texts {
		base, pattern := text, ""
		if text == "" {
			return all, errors.New("a path is empty")
		}
		if tail.IsPattern(text) {
			if base, pattern = doublestar.SplitPattern(filepath.ToSlash(filepath.Clean(text))); !doublestar.ValidatePattern(pattern) {
				return all, fmt.Errorf("%q names no file, and as a pattern it has a [ or { that is not closed", text)
			}
		}
		base, err := filepath.Abs(filepath.FromSlash(base))
		switch {
		case err != nil:
			return all, err
		case pattern == "":
			all.paths[base], all.folders[filepath.Dir(base)] = true, true
		default:
			all.globs = append(all.globs, glob{base, pattern})
		}
	}
	return all, nil
}

func (all patterns) match(path string) bool {
	return all.paths[path] || slices.ContainsFunc(all.globs, func(g glob) bool {
		rest, ok := below(g.base, path)
		return ok && doublestar.MatchUnvalidated(g.pattern, rest)
	})
}

// cover reports whether dir is the folder of a path or a pattern, or lies below a pattern's.
func (all patterns) cover(dir string) bool {
	return all.folders[dir] || slices.ContainsFunc(all.globs, func(g glob) bool {
		_, ok := below(g.base, dir)
		return ok || dir == g.base
	})
}

// hold is match, and also true for a file anywhere in a folder that is named.
func (all patterns) hold(path string) bool {
	for folder := range all.paths {
		if _, ok := below(folder, path); ok {
			return true
		}
	}
	return all.match(path)
}

func below(folder, path string) (rest string, ok bool) {
	const separator = string(filepath.Separator)
	rest, ok = strings.CutPrefix(path, strings.TrimSuffix(folder, separator)+separator)
	return filepath.ToSlash(rest), ok
}

// entries returns what stands in the store for the patterns, in the set with this id.
func (all patterns) entries(set string) (entries []checkpoint.Stream) {
	texts := slices.Collect(maps.Keys(all.paths))
	for _, g := range all.globs {
		texts = append(texts, filepath.Join(g.base, filepath.FromSlash(g.pattern)))
	}
	for _, text := range texts {
		entries = append(entries, checkpoint.Stream{ID: StreamID(set+"_pattern", text), Kind: "pattern", Source: text, Destination: "none"})
	}
	return entries
}

// withRotated returns patterns that also find a file which was rotated or compressed before it was ever seen.
func (all patterns) withRotated() patterns {
	all.globs = slices.Clone(all.globs)
	for i, g := range all.globs {
		if !strings.HasSuffix(g.pattern, "*") {
			all.globs[i].pattern += "*"
		}
	}
	return all
}

// expand returns the paths, which need not exist, and what the globs match now. It follows no link to a
// folder that a wildcard has found, since that could lead in a circle. The error is the first folder
// that could not be listed; the others are searched all the same.
func (all patterns) expand() (paths []string, trouble error) {
	paths = slices.Collect(maps.Keys(all.paths))
	for _, g := range all.globs {
		folder, options := os.DirFS(g.base), []doublestar.GlobOption{doublestar.WithFilesOnly(), doublestar.WithNoFollow()}
		found, err := doublestar.Glob(folder, g.pattern, append(options, doublestar.WithFailOnIOErrors())...)
		if err != nil {
			trouble = cmp.Or(trouble, fmt.Errorf("searching %s: %w", g.base, err))
			found, _ = doublestar.Glob(folder, g.pattern, options...) // only a bad pattern fails here
		}
		// As in a shell, a wildcard matches no hidden file: rsync and editors keep their unfinished copies under such names.
		wild := strings.IndexAny(g.pattern[strings.LastIndexByte(g.pattern, '/')+1:], "*?") == 0
		for _, path := range found {
			if path = filepath.Join(g.base, filepath.FromSlash(path)); !wild || !strings.HasPrefix(filepath.Base(path), ".") {
				paths = append(paths, path)
			}
		}
	}
	return paths, trouble
}
