package deadletter

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// Letter is a dead letter that has been read back, to be looked at or sent again.
type Letter struct {
	// Record is the record as it was to be sent. A topic does not keep its Partition.
	Record producer.Record
	// Time is when it became a dead letter.
	Time time.Time
	// Stream, At and Error say where it came from, and what was wrong. At is empty if unknown.
	Stream, At, Error string
	// Line is its line's number, from 1, if it was read from a file.
	Line int64
}

// ErrCutShort is for a line that a crash left unfinished, or that is still being written. It
// stands for no lost record, since the checkpoint had not passed it.
var ErrCutShort = errors.New("it was cut short")

// Read returns the letters in a file that [File] has written. It goes on after an error that matches
// [ErrCutShort], and ends after any other. Its errors name the line, and hold none of its content.
func Read(file io.Reader) iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		lines := bufio.NewReader(file)
		for number, last := int64(1), false; !last; number++ {
			text, err := readLine(lines)
			if last = errors.Is(err, io.EOF); err != nil && !last {
				yield(Letter{Line: number}, fmt.Errorf("line %d: %w", number, err))
				return
			}
			if len(text) == 0 {
				continue
			}
			letter, err := parseLine(text)
			if letter.Line = number; err != nil {
				err = fmt.Errorf("line %d: %w", number, err)
			}
			if !yield(letter, err) || err != nil && !errors.Is(err, ErrCutShort) {
				return
			}
		}
	}
}

// A letter is as long as its record needs, so a line has no limit. But one that does not begin like
// a letter is given up after longLine bytes, and a file of another kind is never read whole.
const longLine = 4 << 20

var letterStart = regexp.MustCompile(`^\{\s*"version"\s*:\s*\d+\s*,\s*"time"\s*:`)

// padding may surround a line. A crash can leave NUL bytes where the end of one should be.
const padding = "\ufeff\x00 \t\r\n"

func readLine(lines *bufio.Reader) (text []byte, _ error) {
	for checked := false; ; {
		part, err := lines.ReadSlice('\n')
		if len(text) == 0 {
			part = bytes.TrimLeft(bytes.TrimLeft(part, "\x00"), padding) // the first is far faster on a hole
		}
		if text = append(text, part...); !checked && len(text) > longLine {
			if checked = letterStart.Match(text); !checked {
				return nil, fault.Fatal("not_a_dead_letter", fmt.Errorf(`it is not a dead letter: one of over %d MiB must begin with "version" and "time"`, longLine>>20))
			}
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimRight(text, padding), err
		}
	}
}

func parseLine(text []byte) (Letter, error) {
	const start = `{"version":`
	var l line
	decoder := json.NewDecoder(bytes.NewReader(text))
	switch err := decoder.Decode(&l); {
	case errors.Is(err, io.ErrUnexpectedEOF) && (bytes.HasPrefix(text, []byte(start)) || strings.HasPrefix(start, string(text))):
		return Letter{}, ErrCutShort
	case l.Version > 1:
		return Letter{}, fault.Fatal("newer_format", fmt.Errorf("it is a dead letter of version %d: upgrade pawl", l.Version))
	case err != nil || l.Version != 1 || decoder.InputOffset() != int64(len(text)):
		return Letter{}, fault.Fatal("not_a_dead_letter", errors.New("it is not a dead letter, which is one JSON object in UTF-8 with its key and value in base64"))
	}
	r := producer.Record{Topic: l.Topic, Partition: l.Partition, Key: l.Key, Value: l.Value}
	if l.Timestamp != nil {
		r.Timestamp = time.UnixMilli(*l.Timestamp)
	}
	for _, h := range l.Headers {
		r.Headers = append(r.Headers, producer.Header{Key: string(h.Key), Value: h.Value})
	}
	return Letter{Record: r, Time: l.Time, Stream: l.Stream, At: l.At, Error: l.Error}, nil
}

// MarshalJSON returns the letter as a line of a dead-letter file, without the newline.
func (l Letter) MarshalJSON() ([]byte, error) {
	stored := toLine(pipeline.DeadLetter{Stream: l.Stream, Record: l.Record})
	stored.Time, stored.At, stored.Error = l.Time.UTC(), l.At, l.Error
	return json.Marshal(stored)
}

// FromRecord returns the letter in a record that [Topic] has written. It shares the record's bytes.
func FromRecord(r producer.Record) (Letter, error) {
	// The record may have had such headers of its own, so only those at the end count.
	headers := r.Headers
	take := func(key string) (value string, ok bool) {
		last := len(headers) - 1
		if ok = last >= 0 && headers[last].Key == key; ok {
			value, headers = string(headers[last].Value), headers[:last:last]
		}
		return value, ok
	}
	l := Letter{Time: r.Timestamp, Record: producer.Record{Key: r.Key, Value: r.Value}}
	valid := true
	if text, ok := take("pawl-dead-timestamp-ms"); ok {
		millis, err := strconv.ParseInt(text, 10, 64)
		l.Record.Timestamp, valid = time.UnixMilli(millis), err == nil
	}
	for _, field := range []struct {
		header string
		value  *string
	}{{"pawl-dead-error", &l.Error}, {"pawl-dead-topic", &l.Record.Topic}, {"pawl-dead-at", &l.At}, {"pawl-dead-stream", &l.Stream}} {
		if valid {
			*field.value, valid = take(field.header)
		}
	}
	if !valid {
		return Letter{}, fault.Fatal("not_a_dead_letter", errors.New("it is not a dead letter: its headers do not end with the pawl-dead-* ones"))
	}
	if len(headers) > 0 {
		l.Record.Headers = headers
	}
	return l, nil
}
