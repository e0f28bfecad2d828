package deadletter_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
)

var awkwardRecords = []producer.Record{
	{Topic: "orders", Key: []byte{0, 0xff}, Value: []byte("a\r\n"), Timestamp: time.UnixMilli(-5), Headers: []producer.Header{
		{Key: "pawl-dead-stream", Value: []byte("its own")}, {Key: "\xff", Value: []byte{}}, {Key: "pawl-dead-timestamp-ms"},
	}},
	{Topic: "orders", Key: []byte{}, Value: nil},
	{Topic: "", Key: nil, Value: []byte{}},
}

func writeAwkward(t *testing.T, write pipeline.DeadLetterFunc) {
	for _, r := range awkwardRecords {
		require.NoError(t, write(t.Context(), pipeline.DeadLetter{Stream: "s", Record: r, At: pipeline.Locator{Name: "row", Number: 7}, Err: errors.New("bad")}))
	}
}

func awkwardFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "dead")
	file, err := deadletter.OpenFile(path)
	require.NoError(t, err)
	writeAwkward(t, file.Write)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestReadGivesBackTheRecordsOfAFile(t *testing.T) {
	clean := awkwardFile(t)
	for name, text := range map[string]string{
		"clean":   clean,
		"Windows": "\ufeff" + strings.TrimSpace(strings.ReplaceAll(clean, "\n", "\r\n\r\n")),
	} {
		var records []producer.Record
		var again strings.Builder
		for letter, err := range deadletter.Read(strings.NewReader(text)) {
			require.NoError(t, err, name)
			assert.Equal(t, []string{"s", "row 7", "bad"}, []string{letter.Stream, letter.At, letter.Error})
			require.NoError(t, json.NewEncoder(&again).Encode(letter))
			records = append(records, letter.Record)
		}
		assert.Equal(t, awkwardRecords, records, name)
		assert.Equal(t, clean, again.String(), name)
	}
}

func TestReadPassesALineThatWasCutAnywhere(t *testing.T) {
	whole, _, _ := strings.Cut(awkwardFile(t), "\n")
	for n := 1; n < len(whole); n++ {
		var errs []error
		for _, err := range deadletter.Read(strings.NewReader(whole[:n] + "\n" + whole)) {
			errs = append(errs, errors.Unwrap(err))
		}
		require.Equal(t, []error{deadletter.ErrCutShort, nil}, errs, whole[:n])
	}
}

func TestReadStopsAtWhatIsNoDeadLetter(t *testing.T) {
	whole, _, _ := strings.Cut(awkwardFile(t), "\n")
	for text, want := range map[string]string{
		"secret":                          "not a dead letter",
		`{"id":"secret"}`:                 "not a dead letter",
		`{"version":1,"value":"secret!"}`: "not a dead letter",
		whole + whole:                     "not a dead letter",
		`{"version":2}`:                   "upgrade pawl",
	} {
		var errs []error
		for _, err := range deadletter.Read(strings.NewReader(text + "\n" + whole)) {
			errs = append(errs, err)
		}
		require.Len(t, errs, 1, text)
		assert.Regexp(t, "^line 1: .*"+want, errs[0])
		assert.NotContains(t, errs[0].Error(), "secret")
	}
}

func TestFromRecordGivesBackTheRecordsOfATopic(t *testing.T) {
	cluster := mocks.NewCluster()
	topic := deadletter.NewTopic("dead", cluster.Dial)
	writeAwkward(t, topic.Write)
	require.NoError(t, topic.Close(t.Context()))
	var records []producer.Record
	for _, r := range cluster.Records() {
		letter, err := deadletter.FromRecord(r)
		require.NoError(t, err)
		assert.Equal(t, []string{"s", "row 7", "bad"}, []string{letter.Stream, letter.At, letter.Error})
		records = append(records, letter.Record)
	}
	assert.Equal(t, awkwardRecords, records)
	_, err := deadletter.FromRecord(awkwardRecords[1])
	assert.ErrorContains(t, err, "not a dead letter")
}

func TestLongLineIsReadWholeOnlyIfItIsALetter(t *testing.T) {
	big := deadletter.Letter{Record: producer.Record{Topic: "t", Value: bytes.Repeat([]byte("x"), 5<<20)}}
	line, err := json.Marshal(big)
	require.NoError(t, err)
	letters := 0
	for letter, err := range deadletter.Read(bytes.NewReader(slices.Concat(make([]byte, 5<<20), line))) {
		require.NoError(t, err)
		assert.True(t, bytes.Equal(big.Record.Value, letter.Record.Value))
		letters++
	}
	assert.Equal(t, 1, letters)

	for _, start := range []string{"", `[{"id":"`, `{"version":3,"mappings":"`} {
		rest, failure := bytes.NewReader(big.Record.Value), error(nil)
		for _, failure = range deadletter.Read(io.MultiReader(strings.NewReader(start), rest)) {
			assert.NotZero(t, rest.Len())
		}
		assert.ErrorContains(t, failure, "line 1: it is not a dead letter")
	}
}

// A line that is read as a letter is written and read back as the same one, and no prefix of
// what is written passes for a letter or stops the reading.
func FuzzRead(f *testing.F) {
	f.Add(`{"version":1,"time":"2026-01-02T03:04:05Z","stream":"s","at":"line 1","error":"é","topic":"t","timestamp_ms":-1,"key":null,"value":"","headers":[{"key":"aA==","value":null}]}`, 40)
	f.Add("\ufeff{\"version\":2}\r\n{\"vers\x00", 0)
	f.Fuzz(func(t *testing.T, file string, cut int) {
		for letter, err := range deadletter.Read(strings.NewReader(file)) {
			line, marshalErr := json.Marshal(letter)
			if err != nil || marshalErr != nil { // a time can leave the year 9999 in UTC
				continue
			}
			for again, err := range deadletter.Read(strings.NewReader(string(line))) {
				require.NoError(t, err)
				assert.Equal(t, letter.Record, again.Record)
			}
			for _, err := range deadletter.Read(strings.NewReader(string(line[:max(cut, 0)%len(line)]))) {
				assert.ErrorIs(t, err, deadletter.ErrCutShort)
			}
		}
	})
}
