package filesource

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
)

// find returns the logs that have a file now, and the first trouble with listing a folder. A rotated file is no
// log of its own: the stream of its live file sends it, and so knows to send it only once.
func (m *manager) find(ctx context.Context) (logs []string, trouble error) {
	paths, trouble := m.patterns.expand()
	paths = slices.DeleteFunc(paths, m.excluded.hold)
	var r *resolver
	logOf := make(map[string]string, len(paths))
	for _, path := range paths {
		log, seen := m.logOf[path]
		if !seen || m.logs[log] == nil {
			if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
				continue
			}
			if r == nil {
				r = m.newResolver(paths)
			}
			log = r.logFor(ctx, path)
		}
		logOf[path], logs = log, append(logs, log)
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
	exists map[string]bool // the files that were found, and the logs that are known
	// liveFolders has, for each folder that rotated files are moved to, the folders that they come from.
	liveFolders map[string][]string
	claims      map[string][]string // by log
}

func (m *manager) newResolver(paths []string) *resolver {
	r := &resolver{manager: m, exists: map[string]bool{}, liveFolders: map[string][]string{}, claims: map[string][]string{}}
	for log := range m.logs {
		paths = append(paths, log)
	}
	for _, path := range paths {
		r.exists[path] = true
		for _, dir := range m.settings.rotatedDirsOf(path) {
			if home := filepath.Dir(path); !slices.Contains(r.liveFolders[dir], home) {
				r.liveFolders[dir] = append(r.liveFolders[dir], home)
			}
		}
	}
	return r
}

// logFor returns the log that a file belongs to. That is never a file which was not asked for.
func (r *resolver) logFor(ctx context.Context, path string) string {
	if r.logs[path] != nil {
		return path
	}
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		// A link beside its target adds nothing, unless the target is named after it.
		base := filepath.Base(path)
		live, certain := tail.LiveName(filepath.Base(target), func(name string) bool { return name == base })
		if target = filepath.Clean(target); r.exists[target] && (live != base || !certain || filepath.Base(target) == base) {
			path = target
		}
	}
	own, name := filepath.Dir(path), filepath.Base(path)
	for _, dir := range append(slices.Clip(r.liveFolders[own]), own) {
		live, certain := tail.LiveName(name, func(name string) bool { return r.exists[filepath.Join(dir, name)] })
		log := filepath.Join(dir, live)
		switch {
		case dir != own && (live == name || !r.exists[log]), !r.matches(log):
		case certain || slices.Contains(r.rotationsOf(ctx, log), path):
			return log
		}
	}
	if plain, _ := tail.LiveName(name, func(string) bool { return false }); r.matches(filepath.Join(own, plain)) {
		return filepath.Join(own, plain) // worker-2.log.gz is of worker-2.log, whatever that is
	}
	return path
}

// rotationsOf returns the files that a log's lines have been found in.
func (r *resolver) rotationsOf(ctx context.Context, log string) []string {
	if _, asked := r.claims[log]; !asked && r.logs[log] != nil {
		r.claims[log], _ = tail.Claims(ctx, r.logs[log].cfg, r.logs[log].position) // in doubt, a file is sent again
	}
	return r.claims[log]
}
