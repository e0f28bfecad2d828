package filesource

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/pawl/pawl/checkpoint"
)

// pattern is a path, or a glob below a folder.
type pattern struct {
	base string // absolute, and never taken as a glob
	glob string // empty for a path
}

// IsPattern reports whether a [Set] takes text as a pattern: it has one of * ? [ { and
// names no file.
func IsPattern(text string) bool {
	_, err := os.Lstat(text)
	return err != nil && strings.ContainsAny(text, "*?[{")
}

func parsePatterns(texts []string) (patterns, error) {
	all := make(patterns, len(texts))
	for i, text := range texts {
		p := &all[i]
		if p.base = text; text == "" {
			return nil, errors.New("a path is empty")
		}
		if IsPattern(text) {
			p.base, p.glob = doublestar.SplitPattern(filepath.ToSlash(filepath.Clean(text)))
			if !doublestar.ValidatePattern(p.glob) {
				return nil, fmt.Errorf("%q names no file, and as a pattern it has a [ or { that is not closed", text)
			}
		}
		var err error
		if p.base, err = filepath.Abs(filepath.FromSlash(p.base)); err != nil {
			return nil, err
		}
	}
	return all, nil
}

type patterns []pattern

func (all patterns) match(path string) bool {
	for _, p := range all {
		if p.glob == "" && path == p.base {
			return true
		}
		if rest, ok := p.below(path); ok && p.glob != "" && doublestar.MatchUnvalidated(p.glob, rest) {
			return true
		}
	}
	return false
}

// cover reports whether dir is the folder of a path or a pattern, or lies below a pattern's.
func (all patterns) cover(dir string) bool {
	return slices.ContainsFunc(all, func(p pattern) bool {
		if p.glob == "" {
			return dir == filepath.Dir(p.base)
		}
		_, below := p.below(dir)
		return below || dir == p.base
	})
}

// entry is what stands in the store for the pattern, in the set with this id.
func (p pattern) entry(set string) checkpoint.Stream {
	text := filepath.Join(p.base, filepath.FromSlash(p.glob))
	return checkpoint.Stream{ID: streamID(set+"_pattern", text), Kind: "pattern", Source: text, Destination: "none"}
}

// hides reports whether path is a hidden file that only a wildcard would match. As in a shell,
// those are left out: rsync and editors keep their unfinished copies under such names.
func (p pattern) hides(path string) bool {
	name := p.glob[strings.LastIndexByte(p.glob, '/')+1:]
	return strings.HasPrefix(filepath.Base(path), ".") && strings.IndexAny(name, "*?") == 0
}

// hold is match, and also true for a file anywhere in a folder that is named.
func (all patterns) hold(path string) bool {
	for _, p := range all {
		if _, ok := p.below(path); ok && p.glob == "" {
			return true
		}
	}
	return all.match(path)
}

func (p pattern) below(path string) (rest string, ok bool) {
	const separator = string(filepath.Separator)
	rest, ok = strings.CutPrefix(path, strings.TrimSuffix(p.base, separator)+separator)
	return filepath.ToSlash(rest), ok
}

// expand returns the paths that p matches now. It follows no link to a folder that a
// wildcard has found, since that could lead in a circle. The error is the first folder
// that could not be listed; the others are searched all the same.
func (p pattern) expand() (paths []string, err error) {
	if p.glob == "" {
		if _, absent := os.Lstat(p.base); absent != nil {
			return nil, nil //nolint:nilerr // it may come later
		}
		return []string{p.base}, nil
	}
	folder, options := os.DirFS(p.base), []doublestar.GlobOption{doublestar.WithFilesOnly(), doublestar.WithNoFollow()}
	if paths, err = doublestar.Glob(folder, p.glob, append(options, doublestar.WithFailOnIOErrors())...); err != nil {
		err = fmt.Errorf("searching %s: %w", p.base, err)
		paths, _ = doublestar.Glob(folder, p.glob, options...) // only a bad pattern fails here
	}
	for i := range paths {
		paths[i] = filepath.Join(p.base, filepath.FromSlash(paths[i]))
	}
	return slices.DeleteFunc(paths, p.hides), err
}
