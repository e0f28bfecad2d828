package filesource

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/pawl/pawl/internal/tail"
)

// find returns the logs of the files that are new, and the first trouble with listing a folder. A rotated file is no
// log of its own: the stream of its live file sends it, and so knows to send it only once.
func (m *manager) find(ctx context.Context) (logs []string, trouble error) {
	paths, trouble := m.patterns.withRotated().expand()
	paths = slices.DeleteFunc(paths, m.excluded.hold)
	var r *resolver
	logOf := make(map[string]string, len(paths))
	for _, path := range paths {
		log, seen := m.logOf[path]
		if !seen || log != "" && m.logs[log] == nil {
			info, err := os.Stat(path)
			if err != nil || !info.Mode().IsRegular() {
				continue
			}
			// A file that is matched only by its log's name counts once it has been written since the set began.
			counts := m.matches(path) || !info.ModTime().Before(m.since)
			if counts || !seen {
				if r == nil {
					r = m.newResolver(paths)
				}
				log = r.logFor(ctx, path, info)
			}
			if counts && log != "" {
				logs = append(logs, log)
			}
		}
		logOf[path] = log
	}
	m.logOf = logOf
	return logs, trouble
}

// isAway reports whether a log may only be out of reach, and not deleted. An unmounted volume
// leaves an empty folder, or takes a pattern's own folder with it. seenIn, which may be nil, is a
// folder that is known to have held the log, and so is believed even when it is empty.
func (s *Set) isAway(log string, seenIn os.FileInfo) bool {
	for dir := filepath.Dir(log); s.patterns.cover(dir); dir = filepath.Dir(dir) {
		folder, err := os.Open(dir)
		if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
			continue
		}
		if err != nil {
			return false // the log's stream reports it
		}
		info, _ := folder.Stat()
		_, err = folder.Readdirnames(1)
		_ = folder.Close()
		return errors.Is(err, io.EOF) && !os.SameFile(info, seenIn)
	}
	return true
}

// resolver tells to which log each new file of one search belongs.
type resolver struct {
	*manager
	exists map[string]bool // the files that are matched, and the logs that are known
	// liveFolders has, for each folder that rotated files are moved to, the folders that they come from.
	liveFolders map[string][]string
	claims      map[string]func(string, os.FileInfo) bool // by log
}

func (m *manager) newResolver(paths []string) *resolver {
	r := &resolver{manager: m, exists: map[string]bool{}, liveFolders: map[string][]string{}, claims: map[string]func(string, os.FileInfo) bool{}}
	for log := range m.logs {
		paths = append(paths, log)
	}
	for _, path := range paths {
		r.exists[path] = m.matches(path)
		for _, dir := range m.settings.RotatedDirsOf(path) {
			if home := filepath.Dir(path); !slices.Contains(r.liveFolders[dir], home) {
				r.liveFolders[dir] = append(r.liveFolders[dir], home)
			}
		}
	}
	return r
}

// logFor returns the log that a file belongs to, or "" if none that was asked for.
func (r *resolver) logFor(ctx context.Context, path string, info os.FileInfo) string {
	if r.logs[path] != nil {
		return path
	}
	if target := tail.LinkTarget(path); target != "" {
		// A link adds nothing to its target's log, unless the target is named after it.
		base := filepath.Base(path)
		live, _ := tail.LiveName(filepath.Base(target), func(name string) bool { return name == base })
		if (r.exists[target] || r.matches(filepath.Join(filepath.Dir(target), live))) && (live != base || filepath.Base(target) == base) {
			path = target
		}
	}
	own, name := filepath.Dir(path), filepath.Base(path)
	for _, dir := range append(slices.Clip(r.liveFolders[own]), own) {
		live, others := tail.LiveName(name, func(name string) bool { return r.exists[filepath.Join(dir, name)] })
		for _, other := range others {
			log := filepath.Join(dir, other)
			if l := r.logs[log]; l != nil && r.claims[log] == nil {
				r.claims[log] = tail.Claims(ctx, l.Config, l.position)
			}
			if claims := r.claims[log]; claims != nil && claims(path, info) {
				return log
			}
		}
		if log := filepath.Join(dir, live); r.matches(log) && (dir == own || live != name && r.exists[log]) {
			return log
		}
	}
	if !r.matches(path) {
		return ""
	}
	return path
}
