package core

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/ledger"
)

// send adds a record as the core's owner does: to the open segment, if there is one that takes it.
func send(c *Core, f *Flow, t *Topic, partition int32, key, value []byte, now Time) (s *Segment, news bool) {
	body := batch.Body[batch.Header](key, value, nil)
	if s = c.Open(f, t, partition, body, Style{}); s == nil {
		s = c.Begin(f, t, partition, Style{}, now)
	}
	batch.Append[batch.Header](&s.Data, key, value, nil, now.Milliseconds(), body)
	s.Payload += len(key) + len(value)
	return s, c.Added(s, 0)
}

// counters are what a broker's pace and linger are decided by.
type counters struct{ flowing, stuck, records, busy, requests, sent, sentCount int }

// recount compares the core's running totals with the records that it holds.
func recount(t *testing.T, c *Core, topic *Topic, flows []*Flow, underWay []*Request) {
	t.Helper()
	want := map[*broker]*counters{}
	for _, b := range c.brokers {
		want[b] = &counters{}
	}
	backlog, busyFlows, spare := map[*partition]int{}, 0, 0
	for _, f := range flows {
		bytes, records := 0, 0
		for s := range f.segments {
			p := s.partition
			if p.stuck {
				want[p.broker].stuck += s.Data.Size()
			} else {
				want[p.broker].flowing += s.Data.Size()
			}
			want[p.broker].records += s.Data.Count
			bytes, records, spare, backlog[p] = bytes+s.Data.Size(), records+s.Data.Count, spare+s.spare, backlog[p]+s.Data.Count
		}
		pending, _ := f.Ledger.Pending()
		require.Equal(t, [...]int{bytes, records}, [...]int{f.bytes, pending})
		busyFlows += min(records, 1)
	}
	require.Equal(t, [...]int{busyFlows, spare}, [...]int{c.flows, c.spare})
	for _, p := range topic.partitions {
		require.Equal(t, backlog[p], topic.Backlog(p.number))
		require.Equal(t, p.tries > 0 || p.broker.id == NoLeader, p.stuck)
		require.Equal(t, p.listed, slices.Contains(p.broker.ready, p))
		want[p.broker].busy += min(backlog[p], 1)
	}
	for _, r := range underWay {
		want[r.broker].requests++
		for _, b := range r.Batches {
			want[r.broker].sent += b.Data.Size()
			want[r.broker].sentCount += b.Data.Count
		}
	}
	for b, want := range want {
		require.Equal(t, *want, counters{b.flowing, b.stuck, b.records, b.busy, b.requests, b.sent, b.sentCount}, "broker %d", b.id)
	}
}

// A total that drifts would pause a source for ever, or never.
func TestTotalsAndNotesFollowTheRecordsThroughSplitsRetriesAndNewLeaders(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := New(Config{DeliveryTimeout: time.Hour, RequestBytes: 1 << 20})
		topic, flows := &Topic{Name: "t", BatchBytes: 1 << 20}, []*Flow{NewFlow(ledger.New()), NewFlow(ledger.New())}
		c.SetLeaders(topic, [16]byte{}, []int32{0, 0, NoLeader}, 0)
		var underWay []*Request
		for step := range 300 {
			now, flow := Time(step)*10*time.Millisecond, random.IntN(len(flows))
			switch choice := random.IntN(40); {
			case choice < 20:
				s, _ := send(c, flows[flow], topic, random.Int32N(3), []byte("key"), []byte(strconv.Itoa(step)), now)
				s.Numbers, s.Notes = append(s.Numbers, int64(step)), append(s.Notes, Note{Metadata: step})
			case choice < 22:
				c.SetLeaders(topic, [16]byte{}, []int32{random.Int32N(3) - 1, random.Int32N(2), random.Int32N(2)}, now)
			case choice < 23:
				c.Drop(flows[flow])
				flows[flow] = NewFlow(ledger.New())
			case len(underWay) == 0 || choice < 30:
				if r := c.Next(now); r != nil {
					underWay = append(underWay, r)
				}
			default:
				r, code := underWay[0], []int16{0, 0, codeNotLeader, codeInvalidRecord}[random.IntN(4)]
				underWay = underWay[1:]
				results := slices.Repeat([]Result{{Answered: true, Code: code}}, len(r.Batches))
				for _, e := range c.Answer(r, Response{Results: results}, now, nil) {
					if e.Segment != nil {
						e.Segment.Flow.Ledger.Settle(&e.Segment.Entry)
					}
					if e.Kind == Refused {
						c.Excuse(e.Segment.Flow)
					}
				}
			}
			recount(t, c, topic, flows, underWay)
		}
		for _, f := range flows {
			for s := range f.segments {
				requireOwnNotes(t, s)
			}
		}
	}
}

// requireOwnNotes checks a segment whose records have their numbers as their values.
func requireOwnNotes(t *testing.T, s *Segment) {
	t.Helper()
	payload := 0
	for i, r := range s.Data.All() {
		key, value, _ := r.Fields()
		payload += len(key) + len(value)
		require.Equal(t, string(value), strconv.FormatInt(s.Numbers[i], 10))
		require.EqualValues(t, s.Numbers[i], s.Notes[i].Metadata)
	}
	require.Equal(t, payload, s.Payload)
}

func TestLedgerIsChargedForRecordsAndOnceForTheirSegment(t *testing.T) {
	c, f := newOnePartition(), NewFlow(ledger.New())
	s := c.Begin(f, c.topic, 0, Style{}, 0)
	for range 2 {
		batch.Append[batch.Header](&s.Data, nil, nil, nil, 1, batch.Body[batch.Header](nil, nil, nil))
		c.Added(s, 1000)
	}
	_, bytes := f.Ledger.Pending()
	require.Equal(t, s.Data.Size()+2000+SegmentCost, bytes)
}

func TestMemoryAheadOfNeedIsBounded(t *testing.T) {
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.add(f, string(make([]byte, 60_000)))
	c.reply(t, 0, 0)
	for range 200 {
		c.add(f, "v")
	}
	require.LessOrEqual(t, c.spare, maxSpare)
	require.Greater(t, c.spare, maxSpare/2)
}

func TestRecordWaitsForItsTopicsPartitions(t *testing.T) {
	c, f, dropped := newOnePartition(), NewFlow(ledger.New()), NewFlow(ledger.New())
	var waiting []*Segment
	for i, f := range []*Flow{dropped, f} {
		s, value := c.Begin(f, c.topic, -1, Style{}, 0), []byte(strconv.Itoa(i))
		batch.Append[batch.Header](&s.Data, nil, value, nil, 1, batch.Body[batch.Header](nil, value, nil))
		require.True(t, c.Added(s, 0))
		require.EqualValues(t, -1, s.Partition())
		waiting = append(waiting, s)
	}
	require.True(t, c.topic.Stale)
	require.True(t, f.Writes(c.topic))
	require.False(t, f.Writes(&Topic{Name: "other"}))
	require.Equal(t, waiting[:1], c.Drop(dropped))
	c.Flush()
	require.Equal(t, Never, c.Wake())

	for _, s := range waiting {
		c.Place(s, c.topic, 0, 0)
	}
	require.EqualValues(t, 0, waiting[1].Partition())
	require.Equal(t, []string{"1"}, values(c.Next(0)))
}
