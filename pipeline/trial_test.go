package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func ownKey(i int) producer.Record {
	r := numbered(i)
	r.Key = r.Value
	return r
}

// placing is a sarama producer that, unlike the mocks, says on which partition a record has failed.
type placing struct {
	sarama.AsyncProducer

	input, successes chan *sarama.ProducerMessage
	errors           chan *sarama.ProducerError
}

func (p placing) Input() chan<- *sarama.ProducerMessage     { return p.input }
func (p placing) Successes() <-chan *sarama.ProducerMessage { return p.successes }
func (p placing) Errors() <-chan *sarama.ProducerError      { return p.errors }
func (p placing) IsTransactional() bool                     { return false }
func (p placing) AsyncClose()                               { close(p.input) }

// slowly has judge answer each record after a millisecond, by which time a source has sent all that it has. Records
// with the key "far" go to partition 2, and the others to partition 1.
func (r *rig) slowly(judge func(n int) error) {
	r.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
		p := placing{input: make(chan *sarama.ProducerMessage, 100), successes: make(chan *sarama.ProducerMessage), errors: make(chan *sarama.ProducerError)}
		ctx = context.WithoutCancel(ctx)
		log, _ := r.cluster.Dial(ctx)
		go func() {
			defer close(p.successes)
			defer close(p.errors)
			defer log.Close(ctx)
			for m := range p.input {
				time.Sleep(time.Millisecond)
				value, _ := m.Value.Encode()
				record := producer.Record{Topic: m.Topic, Value: value}
				key, _ := m.Key.(sarama.ByteEncoder)
				if m.Partition = 1; string(key) == "far" {
					m.Partition = 2
				}
				r.mu.Lock()
				err := judge(number(record))
				r.mu.Unlock()
				if err != nil {
					p.errors <- &sarama.ProducerError{Msg: m, Err: err}
					break // nothing lands behind it
				}
				assert.NoError(r.t, errors.Join(log.Send(ctx, record), log.SnapshotState(ctx)))
				p.successes <- m
			}
			for range p.input {
			}
		}()
		return producer.NewNonTransactionalSender(p, producer.NewConfig(), opts...)
	}
	r.t.Cleanup(func() { time.Sleep(time.Second) })
}

func answering(err error, numbers ...int) func(int) error {
	return func(n int) error {
		if slices.Contains(numbers, n) {
			return err
		}
		return nil
	}
}

func TestUnexplainedRefusalIsSearchedOnlyWhenItComesAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.slowly(answering(sarama.ErrUnknown, 0))
		require.NoError(t, r.run(countOf(3, 1, ownKey)))
		assert.Equal(t, []int{0}, r.dead)
		assert.EqualValues(t, 2, r.status().Restarts)
	})
}

func TestUnexplainedRefusalsWithProgressBetweenThemAreNotSearched(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		refused := map[int]bool{}
		r.slowly(func(n int) error {
			if n%3 != 2 || refused[n] {
				return nil
			}
			refused[n] = true
			return sarama.ErrUnknown
		})
		require.NoError(t, r.run(countOf(9, 1, ownKey)))
		assert.EqualValues(t, 3, r.status().Restarts)
		assert.Empty(t, r.log.With("replaying in smaller"))
	})
}

func TestWhoMayBearWitnessAgainstASuspect(t *testing.T) {
	keyed := func(keys ...string) func(int) producer.Record {
		return func(i int) producer.Record {
			r := numbered(i)
			if r.Key = []byte(keys[i]); keys[i] == "" {
				r.Key = nil
			} else if keys[i] == "elsewhere" {
				r.Topic = "other"
			}
			return r
		}
	}
	for name, test := range map[string]struct {
		records int
		record  func(int) producer.Record
		refused []int
		guilty  bool
	}{
		"another key":             {2, keyed("a", "b"), []int{0}, true},
		"no key, like it":         {2, keyed("", ""), []int{0}, true},
		"one behind a far one":    {3, keyed("a", "far", "b"), []int{0}, true},
		"not another partition":   {2, keyed("a", "far"), []int{0}, false},
		"the ninth":               {9, ownKey, []int{0, 1, 2, 3, 4, 5, 6, 7}, true},
		"not the tenth":           {10, ownKey, []int{0, 1, 2, 3, 4, 5, 6, 7, 8}, false},
		"not its own key":         {2, keyed("a", "a"), []int{0}, false},
		"not another refused key": {3, keyed("a", "b", "b"), []int{0, 1}, false},
		"not another topic":       {2, keyed("a", "elsewhere"), []int{0}, false},
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.keepDeadLetters()
			r.slowly(answering(sarama.ErrPolicyViolation, test.refused...))
			err := r.run(countOf(test.records, 1, test.record), pipeline.WithMaxRestarts(2))
			if test.guilty {
				require.NoError(t, err, name)
				assert.Equal(t, test.refused, r.dead, name)
			} else {
				require.ErrorIs(t, err, sarama.ErrPolicyViolation, name)
				assert.Empty(t, r.dead, name)
				assert.Equal(t, name == "not another partition", len(r.cluster.Records()) > 0, "%s: what overtakes it", name)
			}
		})
	}
}

func TestTrialBlamesNoRecordUnlessEveryTurnPointsAtIt(t *testing.T) {
	denied := sarama.ErrTopicAuthorizationFailed
	for name, test := range map[string]struct {
		// Once so many witnesses were acknowledged, these are the answers.
		after            int
		suspect, witness error
		want             error
	}{
		"the suspect passes":         {3, nil, nil, nil},
		"the suspect meets a denial": {3, denied, nil, denied},
		"the witness meets a denial": {3, sarama.ErrPolicyViolation, denied, denied},
		"the search for one does":    {0, sarama.ErrPolicyViolation, denied, denied},
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.keepDeadLetters()
			witnessed := 0
			r.slowly(func(n int) error {
				switch {
				case witnessed >= test.after:
					return []error{test.suspect, test.witness}[n]
				case n == 0:
					return sarama.ErrPolicyViolation
				}
				witnessed++
				return nil
			})
			require.ErrorIs(t, r.run(countOf(2, 1, ownKey)), test.want, name)
			assert.Empty(t, r.dead, name)
		})
	}
}

func TestCapCountsTheDeadLettersOfASearchAcrossAttempts(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Second / 2} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.keepDeadLetters()
			r.slowly(answering(sarama.ErrInvalidRecord, 0, 1, 2, 4, 5, 6, 7))
			err := r.run(countOf(9, 1, func(i int) producer.Record { time.Sleep(pause); return numbered(i) }), pipeline.WithMaxDeadLetters(3))
			require.ErrorContains(t, err, "row 7 is at fault")
			assert.Equal(t, []int{0, 1, 2, 4, 5, 6}, r.dead)
		})
	}
}

func TestSearchHoldsOnlyAFewMegabytes(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuse(sarama.ErrInvalidRecord, 0)
		sent, heldAtMost := 0, 0
		r.DeadLetter = func(context.Context, pipeline.DeadLetter) error {
			time.Sleep(time.Second)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.dead, heldAtMost = append(r.dead, 0), sent
			return nil
		}
		filler := strings.Repeat(" ", 50_000)
		require.NoError(t, r.run(countOf(40, 40, func(i int) producer.Record {
			r.mu.Lock()
			defer r.mu.Unlock()
			sent = i
			return producer.Record{Topic: "orders", Key: []byte(filler), Value: fmt.Append(nil, i, filler), Headers: []producer.Header{{Key: filler, Value: []byte(filler)}}}
		})))
		assert.LessOrEqual(t, heldAtMost, 12, "a MiB that waits, and one on its way")
	})
}

// A broker that fails every nth request must not make a good record look guilty.
func TestRefusalsAtAFixedPeriodBlameNoRecord(t *testing.T) {
	for period := 2; period <= 4; period++ {
		inBubble(t, func(t *testing.T, r *rig) {
			r.keepDeadLetters()
			asked := 0
			r.slowly(func(int) error {
				if asked++; asked <= 4 || asked%period == 0 {
					return sarama.ErrPolicyViolation
				}
				return nil
			})
			_ = r.run(countOf(5, 1, ownKey))
			assert.Empty(t, r.dead)
		})
	}
}

func TestRecordOverALoweredBatchLimitGoesAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.batching(func(batch []producer.Record) error {
			if len(batch) > 4 {
				return sarama.ErrMessageSizeTooLarge
			}
			return nil
		})
		require.NoError(t, r.run(countOf(20, 1, func(i int) producer.Record {
			return producer.Record{Topic: "orders", Value: fmt.Appendf(nil, "%-*d", i/19*100_000, i)}
		})))
		assert.Equal(t, "20", r.info().Position)
	})
}
