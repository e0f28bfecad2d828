package core

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/ledger"
)

// onePartition is a core with a topic of one partition, and a linger that no test waits for.
type onePartition struct {
	*Core
	topic *Topic
}

func newOnePartition() onePartition {
	c := New(Config{DeliveryTimeout: 2 * time.Hour, RequestBytes: 1_040_000, Linger: time.Hour, LingerRecords: 500})
	topic := &Topic{Name: "t", BatchBytes: 1 << 20}
	c.SetLeaders(topic, [16]byte{}, []int32{0}, 0)
	return onePartition{c, topic}
}

// add gives f a segment of one record without a key.
func (c onePartition) add(f *Flow, value string) {
	s := c.Begin(f, c.topic, 0, Style{}, 0)
	batch.Append[batch.Header](&s.Data, nil, []byte(value), nil, 1, batch.Body[batch.Header](nil, []byte(value), nil))
	c.Added(s, 0)
}

func values(r *Request) (all []string) {
	for _, record := range r.Batches[0].Data.All() {
		_, value, _ := record.Fields()
		all = append(all, string(value))
	}
	return all
}

// A request for each stream would hold the partition up for as many round trips.
func TestBadRecordAmongManyFlowsIsFoundByHalves(t *testing.T) {
	const flows = 500
	for _, bad := range []int{0, 123, flows - 1} {
		c := newOnePartition()
		var good, landed, refused []string
		for i := range flows {
			if c.add(NewFlow(ledger.New()), strconv.Itoa(i)); i != bad {
				good = append(good, strconv.Itoa(i))
			}
		}
		requests := 0
		for r := c.Next(0); r != nil; r, requests = c.Next(0), requests+1 {
			sent, result := values(r), Result{Answered: true, Code: codeInvalidRecord}
			if !slices.Contains(sent, strconv.Itoa(bad)) {
				landed, result.Code = append(landed, sent...), 0
			}
			for _, e := range c.Answer(r, Response{Results: []Result{result}}, 0, nil) {
				if e.Kind == Refused {
					refused = append(refused, sent...)
					c.Excuse(e.Segment.Flow)
				}
			}
		}
		assert.Equal(t, good, landed)
		assert.Equal(t, []string{strconv.Itoa(bad)}, refused)
		assert.LessOrEqual(t, requests, 1+2*9, "two for each halving")
	}
}

func TestOtherRetriesDoNotCountTowardsCallingARecordKeyless(t *testing.T) {
	c := newOnePartition()
	c.add(NewFlow(ledger.New()), "good")
	c.Flush()
	var kinds []EventKind
	for i, code := range []int16{codeNotLeader, codeNotLeader, CodeCorrupt, CodeCorrupt, CodeCorrupt} {
		now := Time(i) * time.Second
		r := c.Next(now)
		require.NotNil(t, r, "after %v", kinds)
		kinds = append(kinds, c.Answer(r, Response{Results: []Result{{Answered: true, Code: code}}}, now, nil)[0].Kind)
	}
	assert.Equal(t, []EventKind{Retrying, Retrying, Retrying, Retrying, Refused}, kinds)
}
