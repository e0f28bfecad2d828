package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The keys of a host's commit metadata.
const (
	bareKey   = "streamer.checkpoint.key.v2"
	keyPrefix = bareKey + "."
)

// Export returns a copy of metadata with every stream's position set, and
// without the keys of removed streams.
//
// A stream's own key hides the bare key from it, so while the bare key is there,
// a removed stream keeps an empty key and an untouched one gets none.
func (r *Registry) Export(ctx context.Context, metadata map[string]string) (map[string]string, error) {
	infos, removed, err := r.scan(ctx)
	if err != nil {
		return nil, err
	}
	out := make(map[string]string, len(metadata)+len(infos))
	maps.Copy(out, metadata)
	_, hasBare := metadata[bareKey]
	for _, id := range removed {
		if hasBare {
			out[keyPrefix+id] = ""
		} else {
			delete(out, keyPrefix+id)
		}
	}
	for _, info := range infos {
		if info.Err != nil {
			return nil, info.Err
		}
		key := keyPrefix + info.Stream.ID
		_, hasOwn := metadata[key]
		if untouched := info.Epoch == 1 && info.Position == ""; !hasBare || hasOwn || !untouched {
			out[key] = info.Position
		}
	}
	return out, nil
}

// Import moves streams to the positions in metadata. It checks all of them
// before it changes any.
func (r *Registry) Import(ctx context.Context, metadata map[string]string, adoptInto string) error {
	positions, err := positionsIn(metadata, adoptInto)
	if err != nil {
		return failure("import", err)
	}
	_, hasBare := metadata[bareKey]
	var ids []string
	for _, id := range slices.Sorted(maps.Keys(positions)) {
		switch err := r.checkImport(ctx, id, positions[id]); {
		case err == nil:
			ids = append(ids, id)
		case errors.Is(err, ErrNotFound) && hasBare && positions[id] == "": // Export's key for a removed stream
		default:
			return streamFailure("import", id, err)
		}
	}
	for _, id := range ids {
		if err := r.move(ctx, Stream{ID: id}, positions[id], eventImported); err != nil {
			return streamFailure("import", id, err)
		}
	}
	return nil
}

func (r *Registry) checkImport(ctx context.Context, id, position string) error {
	if err := cmp.Or(checkID(id), checkPosition(position)); err != nil {
		return err
	}
	current, err := r.load(ctx, id)
	if err == nil && !current.live() {
		return fmt.Errorf("%w; the metadata does not say what source a position is for, so add the stream first, or leave its key out", notFound())
	}
	return err
}

// positionsIn returns the positions in metadata, by stream id.
func positionsIn(metadata map[string]string, adoptInto string) (map[string]string, error) {
	positions := make(map[string]string)
	for key, position := range metadata {
		if id, ok := strings.CutPrefix(key, keyPrefix); ok {
			positions[id] = position
		}
	}
	bare, hasBare := metadata[bareKey]
	_, adopted := positions[adoptInto]
	switch {
	case !hasBare, adopted:
	case adoptInto != "":
		positions[adoptInto] = bare
	case len(positions) == 0:
		return nil, invalidf("metadata: its only checkpoint is under the bare key %s; name the stream that adopts it", bareKey)
	}
	return positions, nil
}
