// Package usercode calls code that pawl did not write: sources, stores, dialers and
// callbacks. A panic there must not end the process, and a call that ignores its
// context must not hang the caller.
package usercode

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/fault"
)

// Waits is the number of equal waits, one after another, that make up the time which the user's code has
// to return. A freeze of the whole process then uses up only one, and does not make that code look stuck.
const Waits = 10

// Func describes a function of the user's.
type Func struct {
	// Name is the subject of "... panicked", such as "the store".
	Name string
	// FatalAs, if set, makes a panic FATAL, with this code in its verdict.
	FatalAs string
	// Linger is how long Await still waits once its context has ended. The
	// function's own answer may be a success, or say what was slow.
	Linger time.Duration
}

// Call runs fn on the caller's goroutine, and turns a panic into an error.
func (f Func) Call(fn func() error) (err error) {
	defer f.Catch(&err)
	return fn()
}

// Catch must be deferred. It stops a panic, and puts it into err unless that is set.
func (f *Func) Catch(err *error) {
	if p := recover(); p != nil && *err == nil {
		if *err = describePanic(f.Name, p); f.FatalAs != "" {
			*err = fault.Fatal(f.FatalAs, *err)
		}
	}
}

// Go runs fn on a new goroutine and passes its error to done, even if fn panics or
// calls runtime.Goexit.
func (f Func) Go(fn func() error, done func(error)) {
	go func() {
		var err error
		returned := false
		defer func() {
			if !returned {
				err = fmt.Errorf("the goroutine of %s exited without returning", f.Name)
			}
			done(err)
		}()
		err = f.Call(fn)
		returned = true
	}()
}

// Await is the function Await for an fn without a result.
func (f Func) Await(ctx context.Context, fn func() error) error {
	_, err := Await(ctx, f, func() (struct{}, error) { return struct{}{}, fn() }, nil)
	return err
}

// Await runs fn on a new goroutine, and waits for it until ctx ends. It then returns
// ctx.Err(). The abandoned goroutine ends when fn returns, and if fn has succeeded,
// discard, unless it is nil, gets the result.
func Await[T any](ctx context.Context, f Func, fn func() (T, error), discard func(T)) (T, error) {
	var value, zero T
	answer, abandoned := make(chan error), make(chan struct{})
	f.Go(func() (err error) {
		value, err = fn()
		return err
	}, func(err error) {
		select {
		case answer <- err:
		case <-abandoned:
			if err == nil && discard != nil {
				discard(value)
			}
		}
	})
	select {
	case err := <-answer:
		return value, err
	case <-ctx.Done():
	}
	for i := 0; i < Waits && f.Linger > 0; i++ {
		select {
		case err := <-answer:
			return value, err
		case <-time.After(f.Linger / Waits):
		}
	}
	close(abandoned)
	return zero, ctx.Err()
}

// describePanic shows only the runtime's own messages: any other value may hold a
// record. It must be called from the deferred function that recovered.
func describePanic(name string, recovered any) error {
	if err, ok := recovered.(runtime.Error); ok {
		return fmt.Errorf("%s panicked at %s: %w", name, panicSite(), err)
	}
	return fmt.Errorf("%s panicked at %s with a value of type %T", name, panicSite(), recovered)
}

// panicSite returns the first frame outside the runtime below the running panic.
func panicSite() string {
	var pcs [32]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(0, pcs[:])])
	for below, more := false, true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if below && !strings.HasPrefix(f.Function, "runtime.") && !strings.HasPrefix(f.Function, "internal/runtime/") {
			return fmt.Sprintf("%s:%d", f.File, f.Line)
		}
		below = below || f.Function == "runtime.gopanic"
	}
	return "an unknown place"
}
