package trial

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/tools/bench/internal/client"
)

const (
	streamID = "bench"
	keyField = "id"
)

// lines yields the JSON lines of the relayed file, each in the same buffer.
type lines struct {
	line, key []byte // key lies within line
	n         int64
}

func newLines(size int) *lines {
	const beforeKey, afterKey, end = `{"` + keyField + `":"`, `","text":"`, `"}`
	line := beforeKey + string(keys[0]) + afterKey
	line += strings.Repeat("x", max(size-len(line)-len(end), 0)) + end
	l := &lines{line: []byte(line)}
	l.key = l.line[len(beforeKey):][:len(keys[0])]
	return l
}

func (l *lines) next() (key, line []byte) {
	copy(l.key, keys[l.n%keyCount])
	l.n++
	return l.key, l.line
}

// WriteFile writes the file that s relays, and syncs it so that no run competes
// with the disk.
func WriteFile(s Spec) error {
	f, err := os.Create(s.File)
	if err != nil {
		return err
	}
	w, src := bufio.NewWriterSize(f, 1<<20), newLines(s.ValueBytes)
	for range s.Records {
		_, line := src.next()
		_, _ = w.Write(line) // Flush reports it
		_ = w.WriteByte('\n')
	}
	return errors.Join(w.Flush(), f.Sync(), f.Close())
}

// CommandArgs returns the arguments with which the pawl command runs s.
func CommandArgs(s Spec) []string {
	return []string{
		"relay", s.File, "--topic", s.Topic, "--brokers", strings.Join(s.Brokers, ","), "--state", s.StateDir,
		"--stream", streamID, "--key", keyField, "--engine", strings.TrimPrefix(string(s.Client), "pawl-"),
	}
}

func runPipeline(ctx context.Context, s Spec, m *meter) error {
	source, err := filesource.New(s.File, s.Topic, filesource.WithHeaders(streamID), filesource.WithKeyField(keyField))
	if err != nil {
		return err
	}
	store, err := filestore.Open(s.StateDir)
	if err != nil {
		return err
	}
	dial := func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		return client.DialPawl(ctx, s.Client, s.Config, opts...)
	}
	p, err := pipeline.New([]pipeline.Stream{{ID: streamID, Source: source, Destination: s.Topic, Dial: dial, Store: store}},
		pipeline.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	m.start()
	err = p.Run(ctx)
	m.stop()
	if err != nil {
		return err
	}
	m.Sent, m.Records = s.Records, s.Records
	return checkAcknowledged(int64(p.Status()[0].Sender.Acknowledged), m.Sent)
}

func runBare(ctx context.Context, s Spec, m *meter) error {
	m.start()
	defer m.stop()
	sender, err := client.DialPawl(ctx, s.Client, s.Config)
	if err != nil {
		return err
	}
	r := producer.Record{Topic: s.Topic, Headers: []producer.Header{
		{Key: filesource.HeaderStream, Value: []byte(streamID)},
		{Key: filesource.HeaderPosition},
	}}
	src, at := newLines(s.ValueBytes), position{}
	for ; m.Sent < s.Records && err == nil; m.Sent++ {
		r.Key, r.Value = src.next()
		r.Headers[1].Value = at.advance(r.Value)
		err = sender.Send(ctx, r)
	}
	if err := sender.Close(ctx); err != nil { // which also reports a failed Send
		return err
	}
	m.Records = m.Sent
	return checkAcknowledged(int64(sender.Stats().Acknowledged), s.Records)
}

var castagnoli, newline = crc32.MakeTable(crc32.Castagnoli), []byte{'\n'}

// position spells filesource's position header. A test holds it to the real one.
type position struct {
	line, offset int64
	sum          uint32
	text         []byte
}

func (p *position) advance(line []byte) []byte {
	if p.line > 0 {
		p.offset, p.sum = p.offset+1, crc32.Update(p.sum, castagnoli, newline)
	}
	p.line, p.offset, p.sum = p.line+1, p.offset+int64(len(line)), crc32.Update(p.sum, castagnoli, line)
	b := append(p.text[:0], "v2:0:"...)
	b = append(strconv.AppendInt(b, p.line, 10), ':')
	b = append(strconv.AppendInt(b, p.offset, 10), ':')
	var sum [4]byte
	binary.BigEndian.PutUint32(sum[:], p.sum)
	p.text = append(hex.AppendEncode(b, sum[:]), ":0123456789ab"...) // a stream draws its origin at random
	return p.text
}
