package filesource

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
)

// finder turns the files that a set's patterns match into logs. A rotated file is no log of
// its own: the stream of its live file sends it, and so knows to send it only once.
type finder struct {
	*Set
	// position returns the checkpoint of a log, and whether it has a stream or a checkpoint.
	position func(log string) (position string, known bool)
	logOf    map[string]string // for each file of the last search
}

// activity has numbers that change when a log's live file does, and when its other files do.
type activity struct{ live, others int64 }

// find returns the logs that have a file now, and the first trouble with listing a folder.
func (f *finder) find(ctx context.Context) (logs map[string]activity, trouble error) {
	var paths []string
	for _, p := range f.patterns {
		found, err := p.expand()
		paths, trouble = append(paths, found...), cmp.Or(trouble, err)
	}
	paths = slices.DeleteFunc(paths, f.excluded.hold)

	var s *logResolver
	logs, logOf := make(map[string]activity, len(paths)), make(map[string]string, len(paths))
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		log, seen := f.logOf[path]
		if !seen {
			if s == nil {
				s = f.newLogResolver(paths)
			}
			log = s.logFor(ctx, path)
		}
		a, stamp := logs[log], info.Size()+info.ModTime().UnixNano()
		if path == log {
			a.live = stamp
		} else {
			a.others += stamp
		}
		logOf[path], logs[log] = log, a
	}
	f.logOf = logOf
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

// logResolver tells to which log each new file of one search belongs.
type logResolver struct {
	*finder
	present map[string]bool
	// liveFolders has, for each folder that rotated files are moved to, the folders that they come from.
	liveFolders map[string][]string
	claims      map[string][]string // by log
}

func (f *finder) newLogResolver(paths []string) *logResolver {
	s := &logResolver{finder: f, present: map[string]bool{}, liveFolders: map[string][]string{}, claims: map[string][]string{}}
	for _, log := range f.logOf {
		paths = append(paths, log) // it may be absent for a moment
	}
	for _, path := range paths {
		s.present[path] = true
		for _, dir := range f.settings.tailConfig(path).Folders {
			if home := filepath.Dir(path); !slices.Contains(s.liveFolders[dir], home) {
				s.liveFolders[dir] = append(s.liveFolders[dir], home)
			}
		}
	}
	return s
}

func (s *logResolver) exists(log string) bool {
	if s.present[log] {
		return true
	}
	_, known := s.position(log)
	return known
}

// logFor returns the log that a file belongs to. That is never a file which was not asked for.
func (s *logResolver) logFor(ctx context.Context, path string) string {
	if _, known := s.position(path); known {
		return path
	}
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		// A link beside its target adds nothing, unless the target is named after it.
		if target = filepath.Clean(target); s.present[target] && !isNamedAfter(target, path) {
			path = target
		}
	}
	own, name := filepath.Dir(path), filepath.Base(path)
	for _, dir := range append(slices.Clip(s.liveFolders[own]), own) {
		live, certain := tail.LiveName(name, func(name string) bool { return s.exists(filepath.Join(dir, name)) })
		log := filepath.Join(dir, live)
		switch {
		case dir != own && (live == name || !s.exists(log)), !s.matches(log):
		case certain || slices.Contains(s.rotationsOf(ctx, log), path):
			return log
		}
	}
	if plain, _ := tail.LiveName(name, func(string) bool { return false }); s.matches(filepath.Join(own, plain)) {
		return filepath.Join(own, plain) // worker-2.log.gz is of worker-2.log, whatever that is
	}
	return path
}

// rotationsOf returns the files that the checkpoint of a log shows to be rotations of it.
func (s *logResolver) rotationsOf(ctx context.Context, log string) []string {
	if _, asked := s.claims[log]; !asked {
		text, _ := s.position(log)
		pos, _ := tail.ParsePosition(text)                                   // the log's stream reports a bad one
		s.claims[log], _ = tail.Claims(ctx, s.settings.tailConfig(log), pos) // in doubt, a file is sent again
	}
	return s.claims[log]
}

// isNamedAfter reports whether path has a name that only rotation would give it.
func isNamedAfter(path, log string) bool {
	base := filepath.Base(log)
	live, certain := tail.LiveName(filepath.Base(path), func(name string) bool { return name == base })
	return live == base && certain && filepath.Base(path) != base
}
