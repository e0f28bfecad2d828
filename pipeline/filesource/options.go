package filesource

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

const (
	defaultMaxLineBytes = 8 << 20
	maxMaxLineBytes     = 1 << 30
	defaultRotationWait = 2 * time.Second
)

// Option adjusts a source.
type Option func(*settings)

type settings struct {
	lines        lines.Config
	follow       bool
	rotationWait time.Duration
	keyField     string
	stream       string
	logger       *slog.Logger
}

func newSettings(opts []Option) (settings, error) {
	s := settings{lines: lines.Config{MaxBytes: defaultMaxLineBytes}, rotationWait: defaultRotationWait, logger: slog.Default()}
	for _, opt := range opts {
		opt(&s)
	}
	switch {
	case s.lines.MaxBytes < 1 || s.lines.MaxBytes > maxMaxLineBytes:
		return s, fmt.Errorf("filesource: WithMaxLineBytes(%d): it must be between 1 and 1 GiB", s.lines.MaxBytes)
	case s.rotationWait < 0:
		return s, fmt.Errorf("filesource: WithRotationWait(%v): it must not be negative", s.rotationWait)
	case s.logger == nil:
		return s, errors.New("filesource: WithLogger(nil)")
	}
	return s, nil
}

// WithFollow makes the source wait for more lines at the end of the file. A
// last line is then held back until its newline is written, or its file has been
// rotated and finished. A pipe is always read until its writer closes it.
func WithFollow() Option { return func(s *settings) { s.follow = true } }

// WithKeyField keys each record by a top-level field of the line, which must be
// a JSON object. A string gives its text, and a number or boolean its spelling.
// A line where the field is absent or anything else is rejected.
func WithKeyField(name string) Option { return func(s *settings) { s.keyField = name } }

// WithHeaders gives each record the headers [HeaderStream], set to stream, and
// [HeaderPosition]. Two records in which both are equal are the same line.
func WithHeaders(stream string) Option { return func(s *settings) { s.stream = stream } }

// WithMaxLineBytes bounds the line that the source holds in memory. A longer
// one stops the stream even with a dead-letter handler, which could not be given
// all of it. Keep it above the sender's record limit. The default is 8 MiB.
func WithMaxLineBytes(n int) Option { return func(s *settings) { s.lines.MaxBytes = n } }

// WithAnyBytes sends lines that have NUL bytes or invalid UTF-8 as they are,
// where they would be rejected.
func WithAnyBytes() Option { return func(s *settings) { s.lines.AnyBytes = true } }

// WithRotationWait sets how long a rotated file must stay unchanged, once the
// new file has content, before the source leaves it. Lines written to it later
// are not sent. The default is two seconds.
func WithRotationWait(d time.Duration) Option { return func(s *settings) { s.rotationWait = d } }

// WithLogger sets where rotations and warnings are logged. The default is slog.Default.
func WithLogger(l *slog.Logger) Option { return func(s *settings) { s.logger = l } }
