package filesource

import (
	"context"
	"errors"
	"io"
)

// Line is a line of a file. Its slices are valid only during the call that is given it.
type Line struct {
	Number   int64
	Text     []byte // the record's value
	Position []byte // the record's HeaderPosition
}

// Covered calls fn for each line that a stored position covers, so that an audit
// can look for them in the topic. It reads the one file in which the position
// lies, live or rotated, and includes the lines that were dead-lettered.
func Covered(ctx context.Context, path, position string, fn func(Line) error, opts ...Option) error {
	s, err := newSettings(opts)
	if err != nil || position == "" {
		return err
	}
	s.follow = false
	reader, err := openReader(ctx, path, position, s, func() error { return nil })
	if err != nil {
		return judge(err)
	}
	defer reader.Close()

	end := reader.Position()
	reader.Rewind(ctx)
	var id []byte
	for last := end.Line == 0; !last; {
		line, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return judge(err)
		}
		if line.Offset > end.Offset { // it has grown since it was sent
			return nil
		}
		last, id = line.Offset == end.Offset, reader.Position().AppendID(id[:0])
		if err := fn(Line{Number: line.Line, Text: line.Text, Position: id}); err != nil {
			return err
		}
	}
	return nil
}
