package relay

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/pipeline/filesource"
)

// A log's checkpoint is found by its path and its topic. Its id depends on whether the log was first given
// alone or among others, and on which ids were free, so each id that it may have is tried.

// defaultSetID starts the ids of the streams of several files.
const defaultSetID = "files"

var notInID = regexp.MustCompile(`[^a-z0-9]+`)

// streamIDFor makes an id of a file's name without its extension. Checkpoints
// are found by it, so the rule must not change.
func streamIDFor(path string) string {
	if path == stdinPath {
		return "stdin"
	}
	name := filepath.Base(path)
	name = strings.ToLower(strings.TrimSuffix(name, filepath.Ext(name)))
	id := strings.Trim(notInID.ReplaceAllString(name, "_"), "_")
	if id == "" || id[0] < 'a' {
		id = strings.TrimSuffix("file_"+id, "_")
	}
	return id[:min(len(id), registry.MaxIDBytes)]
}

// idsOf returns the ids that the log at an absolute path may have. The first is only given to a log that is alone.
func (in *input) idsOf(path string) []string {
	if in.named {
		return []string{in.stream, filesource.StreamID(in.stream, path)}
	}
	ofTopic := fmt.Sprintf("%s_%08x", defaultSetID, crc32.ChecksumIEEE([]byte(in.topic)))
	return []string{streamIDFor(path), filesource.StreamID(defaultSetID, path), filesource.StreamID(ofTopic, path)}
}

// idOf returns the id of the newest checkpoint of a log, or else an id for a new one.
func (in *input) idOf(path string) string {
	ids, newest := in.idsOf(path), checkpoint.Info{}
	for _, id := range ids {
		if info := in.stored[id]; info.Stream.Source == path && in.isOwn(info.Stream) && !info.UpdatedAt.Before(newest.UpdatedAt) {
			newest = info
		}
	}
	if newest.Stream.ID != "" {
		return newest.Stream.ID
	}
	if in.isSet {
		ids = ids[1:]
	}
	// A checkpoint that is damaged may be this log's, so it is not passed over.
	free := slices.IndexFunc(ids, func(id string) bool { return in.stored[id].Stream.Kind == "" })
	if in.named || free < 0 {
		return ids[0] // the run refuses a checkpoint that is another's
	}
	return ids[free]
}

// isOwn reports whether a stream sends a file to the topic under an id that this command could have given it.
func (in *input) isOwn(s checkpoint.Stream) bool {
	return s.Kind == filesource.Kind && strings.HasSuffix(s.Destination, "/"+in.topic) && slices.Contains(in.idsOf(s.Source), s.ID)
}

// findCheckpoints reads the store. For a single log it settles the stream, and the spelling of the path.
func (in *input) findCheckpoints(ctx context.Context, store checkpoint.Store) error {
	all, err := checkpoint.NewRegistry(store).List(ctx)
	if err != nil {
		return err
	}
	in.stored = map[string]checkpoint.Info{}
	for _, info := range all {
		in.stored[info.Stream.ID] = info
	}
	if in.isSet {
		return nil
	}
	path, err := filepath.Abs(in.paths[0])
	for _, info := range all {
		if other := info.Stream.Source; in.isOwn(info.Stream) && in.stored[in.idOf(path)].Stream.Source != path &&
			filepath.Base(other) == filepath.Base(path) && sameFile(filepath.Dir(other), filepath.Dir(path)) {
			path = other // one of the two leads through a link
		}
	}
	in.paths[0], in.stream = path, in.idOf(path)
	return err
}

// chooseStateFolder settles a --state that was not given. The embedded broker's stays in the working folder. Otherwise
// one that is there is passed over only if the user's own has checkpoints of these files, and it has none.
func (in *input) chooseStateFolder(ctx context.Context) {
	knows := func(folder string) bool {
		store, _, err := state.Open(ctx, folder)
		probe := *in
		if probe.paths = slices.Clone(in.paths); err != nil || probe.findCheckpoints(ctx, store) != nil {
			return false // the run reports it, if it is the folder that is used
		}
		streams, _ := probe.checkpoints(ctx, store)
		return len(streams) > 0
	}
	if _, err := os.Stat(state.Local); in.embedded {
		in.state = state.Local
	} else if err == nil && in.paths[0] != stdinPath && !knows(state.Local) && knows(state.OfUser()) {
		in.state = state.OfUser()
	}
}

// checkpoints returns the streams of the input's files. The error matches ErrNotFound if there is none.
func (in *input) checkpoints(ctx context.Context, store checkpoint.Store) ([]checkpoint.Info, error) {
	if in.isSet {
		set, err := filesource.NewSet(in.paths, in.topic, append(in.options(0, ""), filesource.WithFollow())...) // a pattern need match no file now
		if err != nil {
			return nil, exit.Usagef("cannot read the input: %w", err)
		}
		streams, err := set.Checkpoints(ctx, store, in.stream)
		if err == nil && len(streams) == 0 {
			err = fmt.Errorf("a checkpoint of these files: %w", checkpoint.ErrNotFound)
		}
		return streams, err
	}
	info, err := checkpoint.NewRegistry(store).Get(ctx, in.stream)
	if err != nil {
		return nil, err
	}
	if info.Stream.Kind != filesource.Kind || info.Stream.Source != in.paths[0] {
		return nil, fmt.Errorf("the checkpoint of stream %s is for %s %q, not for %s", info.Stream.ID, info.Stream.Kind, info.Stream.Source, in.paths[0])
	}
	return []checkpoint.Info{info}, nil
}
