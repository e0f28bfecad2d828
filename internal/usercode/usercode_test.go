package usercode

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/classify"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPanicNamesItsPlaceAndShowsNoValue(t *testing.T) {
	_, err := Await(t.Context(), Func{Name: "the store", FatalAs: "store_panicked"}, func() (int, error) { panic("secret") }, nil)
	assert.Regexp(t, `^the store panicked at .*usercode_test.go:\d+ with a value of type string$`, err.Error())
	assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition)

	err = Func{Name: "the source"}.Call(func() error { panic("secret") })
	assert.Equal(t, classify.Unknown, classify.Classify(err).Disposition)
}

func TestGoroutineThatExitsIsAnError(t *testing.T) {
	_, err := Await(t.Context(), Func{Name: "the source"}, func() (int, error) { runtime.Goexit(); return 0, nil }, nil)
	assert.ErrorContains(t, err, "exited without returning")
}

func TestLateResultIsReturnedWhileLingeringAndDiscardedAfterwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		slow := func() (int, error) { time.Sleep(time.Second); return 7, nil }
		discarded := make(chan int, 1)

		value, err := Await(ended, Func{Linger: 2 * time.Second}, slow, func(v int) { discarded <- v })
		assert.NoError(t, err)
		assert.Equal(t, 7, value)
		assert.Empty(t, discarded)

		_, err = Await(ended, Func{Linger: time.Millisecond}, slow, func(v int) { discarded <- v })
		assert.Equal(t, context.Canceled, err)
		assert.Equal(t, 7, <-discarded)
	})
}
