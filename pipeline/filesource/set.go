package filesource

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/pipeline"
)

const (
	searchInterval = time.Second
	// endInterval is how often a set that is not followed looks whether its streams have ended.
	endInterval, endIntervalPerLog = 20 * time.Millisecond, 50 * time.Microsecond
	// standbyGoneAfter is how long a stream stands by for a log that has no file. A takeover is quicker, and the
	// holder takes longer to remove the checkpoint.
	standbyGoneAfter = 20 * time.Second
	// storeOutageTimeout is how long a set that is not followed waits for a store that is down.
	storeOutageTimeout = time.Minute

	// A stream's id is the set's, a part of the file's name and a hash of its path.
	maxSetIDBytes, idNameBytes, idHashBytes = 64, 40, 8
)

var notInID = regexp.MustCompile(`[^a-z0-9]+`)

// Set is the logs that some paths and patterns match. Each is a stream of its own, with
// its own checkpoint, so one that fails does not hold up the others.
type Set struct {
	patterns, excluded patterns
	topic              string
	settings           settings
}

// NewSet returns the set of files that paths name. A path that exists is taken literally.
// In any other, * and ? match within a name, ** matches any folders, and [a-z] and {a,b}
// are alternatives. A name that starts with * or ? matches no file whose name starts with a dot.
// Without [WithFollow], each path or pattern must match a file.
func NewSet(paths []string, topic string, opts ...Option) (*Set, error) {
	settings, err := newSettings(opts)
	if err != nil {
		return nil, err
	}
	settings.gate = make(chan struct{}, sendersAtOnce)
	s := &Set{topic: topic, settings: settings}
	if s.patterns, err = parsePatterns(paths...); err != nil {
		return nil, err
	}
	if s.excluded, err = parsePatterns(settings.excluded...); err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, errors.New("filesource: a set needs a path or a pattern")
	}
	for _, path := range paths {
		switch info, err := os.Stat(path); {
		case err == nil && !info.Mode().IsRegular():
			return nil, fmt.Errorf("%s is not a regular file; for the files in a folder, give a pattern such as %q", path, filepath.Join(path, "*"))
		case err == nil || settings.Follow:
			continue
		}
		one, _ := parsePatterns(path) // it has been parsed before
		found, err := one.expand()
		if err != nil {
			return nil, err
		}
		if len(found) == 0 || len(one.globs) == 0 && !(tail.Config{Path: found[0], RotatedDirs: settings.RotatedDirs, Names: settings.Names}).HasFiles() {
			return nil, fmt.Errorf("%s: %w", path, os.ErrNotExist)
		}
	}
	return s, nil
}

func (s *Set) matches(path string) bool { return s.patterns.match(path) && !s.excluded.hold(path) }

// StreamID returns the id that the set with this id gives the stream of the log at an absolute path.
// Checkpoints are found by it, so the rule does not change.
func StreamID(set, log string) string {
	name := strings.Trim(notInID.ReplaceAllString(strings.ToLower(filepath.Base(log)), "_"), "_")
	hash := sha256.Sum256([]byte(log))
	return fmt.Sprintf("%s_%s_%x", set, name[:min(len(name), idNameBytes)], hash[:idHashBytes])
}

// Checkpoints returns the streams that Run has stored for this set under a template's id.
// The Source of each is the path of its log.
func (s *Set) Checkpoints(ctx context.Context, store checkpoint.Store, id string) ([]checkpoint.Info, error) {
	all, err := checkpoint.NewRegistry(store).List(ctx)
	return slices.DeleteFunc(all, func(info checkpoint.Info) bool { return !s.owns(id, info.Stream) }), err
}

func (s *Set) owns(id string, stream checkpoint.Stream) bool {
	return s.matches(stream.Source) && stream.ID == s.settings.streamID(id, stream.Source)
}

// Run runs p, which must be new from [pipeline.NewDynamic], with a stream for each log.
//
// Each stream is a copy of template with a source and an id of its own. The template needs a
// Store, and an ID of up to 64 bytes, which starts every stream's. Give it a Shared sender, or
// each log has its own connections. With [WithHeaders], a record has its own stream's id.
//
// With [WithFollow], Run looks for new files each second until ctx ends. A log that has had no
// file for half a minute is dropped, and so is its checkpoint, unless its folder looks like an
// unmounted volume. Without it, Run returns once the files that were there have been sent. Either
// way it returns early if every stream has failed, or one has spent its restarts.
//
// The error is as [pipeline.Pipeline.Run]'s. The status adds up those of all the streams.
func (s *Set) Run(ctx context.Context, p *pipeline.Pipeline, template pipeline.Stream) (pipeline.Status, error) {
	m := &manager{Set: s, pipeline: p, template: template, since: time.Now(), logs: map[string]*trackedLog{}}
	m.total = pipeline.Status{Stream: template.ID, State: pipeline.StateFailed}
	if !registry.ValidID(template.ID) || len(template.ID) > maxSetIDBytes || template.Store == nil {
		return m.total, fault.Wrap(pawl.CodeSourceFailed, fault.Fatal("invalid_option",
			fmt.Errorf("a set of files needs a store, and an id that matches [a-z][a-z0-9_]* in at most %d bytes", maxSetIDBytes)))
	}

	running, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		defer stop()
		ended <- p.Run(running)
	}()
	err := m.manage(running)
	stop()
	if runErr := <-ended; runErr != running.Err() { //nolint:errorlint // it returns exactly that if no stream failed
		err = errors.Join(runErr, err)
	}
	for _, st := range p.Status() {
		m.count(st)
	}
	switch {
	case err != nil:
	case !m.complete:
		m.total.State, err = pipeline.StateStopped, ctx.Err()
	default:
		m.total.State = pipeline.StateFinished
	}
	return m.total, err
}
