// Package deadletter has two places to keep a pipeline's dead letters: a file and
// a Kafka topic. Use the Write method of either as a stream's DeadLetter. Several
// streams may share one.
package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/pawl/pawl/pipeline"
)

// File appends dead letters to a JSON Lines file, each with its whole record. Keys,
// values and headers are in base64, and null where they were nil.
//
// The file is opened for each write, so it may be moved away or deleted between two.
type File struct {
	path string
	turn chan struct{} // full during a write
	sync func(*os.File) error
}

// line is version 1 of the format. Fields may be added, and no more.
type line struct {
	Version   int       `json:"version"`
	Time      time.Time `json:"time"`
	Stream    string    `json:"stream"`
	At        string    `json:"at,omitempty"`
	Error     string    `json:"error"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition,omitempty"`
	// Timestamp is in milliseconds, since a bad one may have no RFC 3339 form.
	Timestamp *int64   `json:"timestamp_ms,omitempty"`
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []header `json:"headers,omitempty"`
}

type header struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// OpenFile creates the file at path if need be, and checks that it can be written.
// A new one is readable by its owner alone, since it holds records.
func OpenFile(path string) (*File, error) {
	path, err := filepath.Abs(path)
	f := &File{path: path, turn: make(chan struct{}, 1), sync: (*os.File).Sync}
	if err == nil {
		err = f.appendLine(nil)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the dead-letter file: %w", err)
	}
	return f, nil
}

// appendLine returns nil once data, and the file's name, are on disk.
func (f *File) appendLine(data []byte) (err error) {
	file, err := os.OpenFile(f.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, so it cannot keep a record", f.path)
	}
	if info.Size() > 0 {
		var last [1]byte
		if _, err := file.ReadAt(last[:], info.Size()-1); err != nil {
			return err
		}
		if last[0] != '\n' {
			// A crash left half a line. Its record was not passed, and comes again.
			data = append([]byte{'\n'}, data...)
		}
	}
	if _, err := file.Write(data); err != nil {
		return err
	}
	return errors.Join(f.sync(file), f.syncDir())
}

func (f *File) syncDir() error {
	if runtime.GOOS == "windows" {
		return nil // a directory cannot be synced there
	}
	dir, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	return errors.Join(f.sync(dir), dir.Close())
}

// Write returns nil once d is on disk. It is a [pipeline.DeadLetterFunc].
func (f *File) Write(ctx context.Context, d pipeline.DeadLetter) error {
	data, err := json.Marshal(toLine(d))
	if err != nil {
		return err
	}
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return f.appendLine(append(data, '\n'))
}

func toLine(d pipeline.DeadLetter) line {
	r := d.Record
	l := line{
		Version: 1, Time: time.Now().UTC(), Stream: d.Stream, At: d.At.String(), Error: fmt.Sprint(d.Err),
		Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value,
	}
	if !r.Timestamp.IsZero() {
		l.Timestamp = new(r.Timestamp.UnixMilli())
	}
	for _, h := range r.Headers {
		l.Headers = append(l.Headers, header{[]byte(h.Key), h.Value})
	}
	return l
}
