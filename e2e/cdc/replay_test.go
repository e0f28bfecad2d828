//go:build e2e && unix

package cdc

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// jsonRow is a row without its null columns, since adding one alters no row.
type jsonRow map[string]json.RawMessage

func (r jsonRow) withoutNulls() jsonRow {
	maps.DeleteFunc(r, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return r
}

func (r jsonRow) String() string {
	text, _ := json.Marshal(r) // its values were read as JSON
	return string(text)
}

func (r jsonRow) id() (id int) {
	_ = json.Unmarshal(r["id"], &id) // every table has one
	return id
}

// version is what one record says of its key.
type version struct {
	record *kgo.Record
	op     string
	lsn    uint64
	row    jsonRow // nil if it is deleted
}

// replayed is what consumers make of one topic. It shares no code with pawl's own reading.
type replayed struct {
	id      [16]byte
	next    map[int32]int64
	keys    map[string][]version
	keyless []jsonRow
}

// latest returns the rows of a consumer that keeps each key's last record or, byLSN, that with the highest source.lsn.
func (r *replayed) latest(byLSN bool) (rows []jsonRow) {
	for _, versions := range r.keys {
		var last version
		for _, v := range versions {
			if !byLSN || v.record.Value != nil && v.lsn >= last.lsn {
				last = v
			}
		}
		if last.row != nil {
			rows = append(rows, last.row)
		}
	}
	return rows
}

// history returns the last records of the keys with this id.
func (r *replayed) history(id int) (text string) {
	for key, versions := range r.keys {
		if slices.ContainsFunc(versions, func(v version) bool { return v.row != nil && v.row.id() == id }) {
			text += fmt.Sprintf("\n    key …%s", key[max(0, len(key)-60):])
			for _, v := range versions[max(0, len(versions)-6):] {
				text += fmt.Sprintf("\n      %s %d/%d op %s lsn %X: %s", v.record.Timestamp.UTC().Format("04:05.000"), v.record.Partition, v.record.Offset, v.op, v.lsn, abridge(v.row.String()))
			}
		}
	}
	return text
}

// connectSchema is as much of Kafka Connect's schema as tells whether a value fits it.
type connectSchema struct {
	Field    string
	Optional bool
	Default  json.RawMessage
	Fields   []connectSchema
}

// check fails where Connect's JSON converter would.
func (s connectSchema) check(value json.RawMessage) error {
	if value == nil || string(value) == "null" {
		if !s.Optional && s.Default == nil {
			return fmt.Errorf("the required field %s is null", s.Field)
		}
		return nil
	}
	if len(s.Fields) == 0 {
		return nil
	}
	var fields jsonRow
	err := json.Unmarshal(value, &fields)
	for _, field := range s.Fields {
		err = cmp.Or(err, field.check(fields[field.Field]))
	}
	return err
}

func unwrap(format string, text []byte) ([]byte, error) {
	if format != "debezium-schema" || text == nil {
		return text, nil
	}
	var wrapped struct {
		Schema  connectSchema
		Payload json.RawMessage
	}
	if err := json.Unmarshal(text, &wrapped); err != nil {
		return nil, err
	}
	return wrapped.Payload, wrapped.Schema.check(wrapped.Payload)
}

func readVersion(format string, r *kgo.Record) (v version, _ error) {
	v = version{record: r, op: "-"}
	key, keyErr := unwrap(format, r.Key)
	value, err := unwrap(format, r.Value)
	if err = cmp.Or(keyErr, err); err != nil || value == nil {
		return v, err
	}
	if format == "plain" {
		v.op, err = headersOf(r)["pawl-op"], json.Unmarshal(value, &v.row)
	} else {
		var event struct {
			Op     string
			After  jsonRow
			Source struct{ LSN uint64 }
		}
		err = json.Unmarshal(value, &event)
		v.op, v.lsn, v.row = event.Op, event.Source.LSN, event.After
	}
	v.row.withoutNulls()
	if err != nil || key == nil || v.row == nil {
		return v, err
	}
	var columns jsonRow
	err = json.Unmarshal(key, &columns)
	for name, value := range columns {
		if string(v.row[name]) != string(value) {
			return v, fmt.Errorf("the key %s is not that of its row", key)
		}
	}
	return v, err
}

// replayer follows the topics of one stream.
type replayer struct {
	t      *testing.T
	kafka  *kfake.Cluster
	format string
	topics map[string]*replayed
}

// read brings a topic up to its end. It requires every record to fit its schema and its topic.
func (rp *replayer) read(topic string) *replayed {
	info := rp.kafka.TopicInfo(topic)
	if info == nil {
		return &replayed{}
	}
	r := rp.topics[topic]
	if r == nil || r.id != info.TopicID {
		r = &replayed{id: info.TopicID, next: map[int32]int64{}, keys: map[string][]version{}}
		rp.topics[topic] = r
	}
	from, ends := map[int32]kgo.Offset{}, map[int32]int64{}
	for _, p := range rp.kafka.PartitionInfos(topic) {
		if p.HighWatermark > r.next[p.Partition] {
			from[p.Partition], ends[p.Partition] = kgo.NewOffset().At(r.next[p.Partition]), p.HighWatermark
		}
	}
	if len(ends) == 0 {
		return r
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(rp.kafka.ListenAddrs()...), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: from}))
	require.NoError(rp.t, err)
	defer client.Close()
	for len(ends) > 0 {
		fetches := client.PollFetches(rp.t.Context())
		require.NoError(rp.t, fetches.Err())
		for _, record := range fetches.Records() {
			v, err := readVersion(rp.format, record)
			require.NoError(rp.t, err, "%s, %d/%d: %s", topic, record.Partition, record.Offset, record.Value)
			require.NotContains(rp.t, string(record.Value), secretMark, topic)
			if record.Key != nil {
				r.keys[string(record.Key)] = append(r.keys[string(record.Key)], v)
			} else {
				require.Equal(rp.t, "delete", *info.Configs["cleanup.policy"], "Kafka would refuse a record without a key in %s", topic)
				r.keyless = append(r.keyless, v.row)
			}
			if r.next[record.Partition] = record.Offset + 1; record.Offset+1 >= ends[record.Partition] {
				delete(ends, record.Partition)
			}
		}
	}
	return r
}

// difference describes how two sets of rows differ, and returns the id of one that does.
func difference(table, topic []jsonRow) (text string, id int) {
	surplus := map[string]int{}
	for _, row := range topic {
		surplus[row.String()]++
	}
	for _, row := range table {
		surplus[row.String()]--
	}
	wrong := slices.DeleteFunc(slices.Concat(table, topic), func(row jsonRow) bool { return surplus[row.String()] == 0 })
	if len(wrong) == 0 {
		return "", 0
	}
	where := "only the table has"
	if surplus[wrong[0].String()] > 0 {
		where = "the topic has one too many of"
	}
	return fmt.Sprintf("the table has %d rows and the topic %d, %d are in question, and %s %s",
		len(table), len(topic), len(wrong), where, abridge(wrong[0].String())), wrong[0].id()
}
