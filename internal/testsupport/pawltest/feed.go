//go:build unix

package pawltest

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// KeyField is the JSON field of a value that holds its key.
const KeyField = "key"

const valueStart = `{"n":`

// AppendKey appends the key of record n. A key has ten records that lie close
// together, so that no later one can make up for their disorder.
func AppendKey(to []byte, n int64) []byte {
	to = append(strconv.AppendInt(to, n/2000, 10), '-')
	return strconv.AppendInt(to, n%200, 10)
}

// AppendValue appends record n, which is about 100 bytes of JSON.
func AppendValue(to []byte, n int64) []byte {
	to = strconv.AppendInt(append(to, valueStart...), n, 10)
	to = AppendKey(append(to, `,"`+KeyField+`":"`...), n)
	return append(to, `","sku":"MUG-STONE-350","quantity":2,"total_cents":2900,"ship_to":"Lyon"}`...)
}

func numberOf(value []byte) (int64, error) {
	digits, _, _ := bytes.Cut(bytes.TrimPrefix(value, []byte(valueStart)), []byte(","))
	n, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.200q is not a record of the feed", value)
	}
	return n, nil
}

// Feed writes records, numbered from 1, in the background.
type Feed struct {
	t       testing.TB
	ending  atomic.Bool
	done    chan struct{}
	written int64
	err     error
}

// StartFeed spreads at least total records over a span of time, and then goes on
// at a quarter of that rate, so that no fault meets an idle pipeline.
func StartFeed(ctx context.Context, t testing.TB, total int64, span time.Duration, write func(ctx context.Context, first, last int64) error) *Feed {
	const tick, chunk = 20 * time.Millisecond, 20_000
	f := &Feed{t: t, done: make(chan struct{})}
	ctx, cancel := context.WithCancel(ctx)
	t.Cleanup(func() {
		cancel()
		<-f.done
	})
	go func() {
		defer close(f.done)
		for began := time.Now(); f.err == nil && (!f.ending.Load() || f.written < total); {
			share := float64(time.Since(began)) / float64(span)
			due := int64(float64(total) * min(share, 1+(share-1)/4))
			if f.ending.Load() {
				due = total
			}
			if due = min(due, f.written+chunk); due > f.written {
				f.err, f.written = write(ctx, f.written+1, due), due
			}
			if f.err == nil {
				f.err = ctx.Err()
			}
			time.Sleep(tick)
		}
	}()
	return f
}

// End writes what is missing of the total at once, and returns the last number.
func (f *Feed) End() int64 {
	f.t.Helper()
	f.ending.Store(true)
	<-f.done
	require.NoError(f.t, f.err)
	return f.written
}
