// Package fault builds pawl's errors and gives its own failures their verdicts.
package fault

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
)

// Wrap returns err under code, with no topic.
func Wrap(code pawl.Code, err error) *pawl.Error {
	return &pawl.Error{Code: code, Partition: -1, Err: err}
}

// pinned is an error whose verdict is already decided.
type pinned struct {
	error
	verdict classify.Verdict
}

func (p *pinned) Unwrap() error             { return p.error }
func (p *pinned) Verdict() classify.Verdict { return p.verdict }

// Pin returns err with the verdict v. Its text, errors.Is and errors.As are
// unchanged.
func Pin(err error, v classify.Verdict) error {
	if v.Err == nil {
		v.Err = err
	}
	return &pinned{err, v}
}

// Fatal marks err as ours, and as the same on every attempt.
func Fatal(code string, err error) error {
	return Pin(err, classify.Verdict{Disposition: classify.Fatal, Code: code})
}

// Unavailable marks err as the other side's failure to serve, which may pass.
func Unavailable(code string, err error) error {
	return Pin(err, classify.Verdict{Category: classify.SourceRead, Disposition: classify.Retriable, Code: code})
}

// Judge pins the verdict of a user's classifier on err, so that it holds
// wherever the error goes. With no classifier it returns err itself.
func Judge(c *classify.Classifier, err error) error {
	if c == nil {
		return err
	}
	return Pin(err, c.Classify(err))
}

const codeSendCancelled = "send_cancelled"

// SendCancelled is the failure of a send whose context ended with ctxErr.
func SendCancelled(topic string, ctxErr error) *pawl.Error {
	err := Wrap(pawl.CodeProduceDataFailed,
		Pin(fmt.Errorf("a record was not sent, because its context ended: %w", ctxErr), classify.Verdict{Code: codeSendCancelled}))
	err.Topic = topic
	return err
}

// IsSendCancelled reports whether err came from SendCancelled. errors.Is cannot
// tell, since a dial that timed out matches context.DeadlineExceeded too.
func IsSendCancelled(err error) bool {
	return classify.Classify(err).Code == codeSendCancelled
}

// Panicked describes a panic in the user's code, which what names. Call it from the
// deferred function that recovered. Only the runtime's own messages are shown: any
// other value may hold a record.
func Panicked(what string, recovered any) error {
	if err, ok := recovered.(runtime.Error); ok {
		return fmt.Errorf("%s panicked at %s: %w", what, panicSite(), err)
	}
	return fmt.Errorf("%s panicked at %s with a value of type %T", what, panicSite(), recovered)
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
