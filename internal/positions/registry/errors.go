package registry

import (
	"errors"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
)

// Package checkpoint exports and documents these.
var (
	ErrNotFound = errors.New("not found")
	ErrCorrupt  = errors.New("unreadable checkpoint")
	ErrConflict = errors.New("version conflict")
	ErrExists   = errors.New("already exists")
	ErrMismatch = errors.New("identity mismatch")
	ErrFenced   = errors.New("writer is fenced")
	ErrInvalid  = errors.New("invalid")
)

// failure gives err its code, and says what was being done. nil stays nil.
func failure(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fault.Wrap(pawl.CodeCheckpointFailed, fmt.Errorf("%s: %w", doing, err))
}

// streamFailure is failure for an action on one stream.
func streamFailure(verb, id string, err error) error {
	if err == nil {
		return nil
	}
	return failure(verb+" stream "+quoteID(id), err)
}

// quoteID quotes an id that may be invalid, and so of any length.
func quoteID(id string) string {
	if len(id) > MaxIDBytes {
		return fmt.Sprintf("%q...", id[:MaxIDBytes])
	}
	return fmt.Sprintf("%q", id)
}

func invalidf(format string, args ...any) error {
	return fault.Fatal("invalid", fmt.Errorf("%w %s", ErrInvalid, fmt.Sprintf(format, args...)))
}

func notFound() error {
	return fault.Fatal("not_found", fmt.Errorf("%w in this store", ErrNotFound))
}

func corrupt(id string, cause error) error {
	return fault.Fatal("corrupt", fmt.Errorf(
		"%w; or discard the checkpoint with `pawl streams remove %s`, and the stream starts from the beginning", cause, id))
}

func mismatch(stored, asked Stream) error {
	var differences string
	if stored.Kind != asked.Kind || stored.Source != asked.Source {
		differences = fmt.Sprintf("its checkpoint is for source %q (kind %q), not %q (kind %q); ",
			stored.Source, stored.Kind, asked.Source, asked.Kind)
	}
	if stored.Destination != asked.Destination {
		differences += fmt.Sprintf("its checkpoint is for destination %q, not %q; ", stored.Destination, asked.Destination)
	}
	return fault.Fatal("mismatch", fmt.Errorf(
		"%w: %suse another stream id, or discard the checkpoint with `pawl streams remove %s` to start from the beginning; "+
			"if it has only moved, use `pawl streams reset %[3]s --keep-position` with the new --source or --destination",
		ErrMismatch, differences, asked.ID))
}

func fenced(format string, args ...any) error {
	return fault.Fatal("fenced", fmt.Errorf("%w: %s", ErrFenced, fmt.Sprintf(format, args...)))
}
