package filesource

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/tail/lines"
)

// Option adjusts a source.
type Option func(*settings)

type settings struct {
	tail.Config
	keyField, stream string
	warned           map[int64]bool // the files that have a line which is not UTF-8

	// These are for a Set.
	excluded []string
	maxFiles int
	gate     chan struct{} // has a value for each stream whose turn it is: see sendersAtOnce
	streamID func(set, path string) string
}

func newSettings(opts []Option) (settings, error) {
	s := settings{maxFiles: 10_000, streamID: StreamID, warned: map[int64]bool{}}
	s.Lines.MaxBytes, s.RotationWait, s.Logger, s.Names = lines.DefaultMaxBytes, 2*time.Second, slog.Default(), &tail.Names{}
	for _, opt := range opts {
		opt(&s)
	}
	switch {
	case s.Lines.MaxBytes < 1 || s.Lines.MaxBytes > 1<<30:
		return s, fmt.Errorf("filesource: WithMaxLineBytes(%d): it must be between 1 and 1 GiB", s.Lines.MaxBytes)
	case s.RotationWait < 0:
		return s, fmt.Errorf("filesource: WithRotationWait(%v): it must not be negative", s.RotationWait)
	case s.maxFiles < 1:
		return s, fmt.Errorf("filesource: WithMaxFiles(%d): it must be at least 1", s.maxFiles)
	case s.Logger == nil:
		return s, errors.New("filesource: WithLogger(nil)")
	case s.streamID == nil:
		return s, errors.New("filesource: WithStreamIDs(nil)")
	}
	return s, nil
}

// WithFollow makes the source wait for more lines at the end of the file. A
// last line is then held back until its newline is written, or its file has been
// rotated and finished. A pipe is always read until its writer closes it.
func WithFollow() Option { return func(s *settings) { s.Follow = true } }

// WithKeyField keys each record by a field of the line, which must be a JSON
// object. A string gives its text, and a number or boolean its spelling. A line
// where the field is absent or anything else is rejected.
//
// "user.id" is the field of that very name if there is one, and otherwise the
// field id of the object in the field user.
func WithKeyField(name string) Option { return func(s *settings) { s.keyField = name } }

// WithHeaders gives each record the headers [HeaderStream], set to stream, and
// [HeaderPosition]. Two records in which both are equal are the same line.
func WithHeaders(stream string) Option { return func(s *settings) { s.stream = stream } }

// WithMaxLineBytes bounds the line that the source holds in memory. A longer one
// is rejected with no value, and with an error that says where in which file it
// starts. Keep it above the sender's record limit. The default is 8 MiB.
func WithMaxLineBytes(n int) Option { return func(s *settings) { s.Lines.MaxBytes = n } }

// WithAnyBytes sends a file that would be refused as binary, and logs no warning for a line that
// is not UTF-8. Only a run of 512 NUL bytes or more is then taken for a hole.
func WithAnyBytes() Option { return func(s *settings) { s.Lines.AnyBytes = true } }

// WithRotationWait sets how long a rotated file must stay unchanged, once the
// new file has content, before the source leaves it. Lines written to it later
// are sent out of order. The default is two seconds.
func WithRotationWait(d time.Duration) Option { return func(s *settings) { s.RotationWait = d } }

// WithLogger sets where rotations and warnings are logged. The default is slog.Default.
func WithLogger(l *slog.Logger) Option { return func(s *settings) { s.Logger = l } }

// WithRotatedDir adds a folder to which rotation moves old files, as logrotate's
// olddir does. A relative path starts at the live file's folder.
func WithRotatedDir(dir string) Option {
	return func(s *settings) { s.RotatedDirs = append(s.RotatedDirs, dir) }
}

// WithStartAtEnd makes a stream that has no checkpoint skip the lines that its
// file already has.
func WithStartAtEnd() Option { return func(s *settings) { s.StartAtEnd = true } }

// WithAcceptLoss makes the source go on where it would fail with [ErrChanged]. It
// logs the loss as an error, counts it in the stream's status, and sends every
// file that is left.
func WithAcceptLoss() Option { return func(s *settings) { s.AcceptLoss = true } }

// WithMaxFiles bounds the logs that a [Set] reads at once. Beyond that, they take turns. The default is 10,000.
func WithMaxFiles(n int) Option { return func(s *settings) { s.maxFiles = n } }

// WithExclude keeps a [Set] from files that a path or pattern names, or that lie in a
// folder that it names.
func WithExclude(pattern string) Option {
	return func(s *settings) { s.excluded = append(s.excluded, pattern) }
}

// WithStreamIDs has a [Set] ask id for the id of each log's stream, in place of [StreamID]. It lets a
// set go on from checkpoints that were stored under other ids. The answer for a path must not change.
func WithStreamIDs(id func(set, path string) string) Option {
	return func(s *settings) { s.streamID = id }
}
