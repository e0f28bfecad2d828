package pipeline

import (
	"context"
	"errors"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/refusal"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/internal/stream/search"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/producer"
)

// judge gives an attempt's failure its verdict under the user's classifier and disposition. An
// error without a code is the source's.
func (r *runner) judge(ctx context.Context, err error) lifecycle.Judged {
	failure := *fault.WithCode(pawl.CodeSourceFailed, err)
	failure.Err = fault.Judge(r.settings.classifier, failure.Err)
	verdict := failure.Verdict()
	judged := lifecycle.Judged{Failure: &failure, Fatal: verdict.Disposition == classify.Fatal, Refusal: refusalOf(&failure)}

	decide := r.settings.disposition
	if decide == nil || r.stream.Source.OneShot || ctx.Err() != nil || errors.Is(err, checkpoint.ErrFenced) ||
		judged.Refusal == search.Invalid || judged.Refusal == search.TooLarge {
		return judged
	}
	ctx, cancel := context.WithTimeout(ctx, r.settings.storeTimeout)
	defer cancel()
	disposition, err := usercode.Await(ctx, usercode.Func{Name: "the disposition function"},
		func() (classify.Disposition, error) { return decide(&failure, verdict), nil }, nil)
	if err == nil {
		judged.Fatal = disposition == classify.Fatal
	} else if !errors.Is(err, context.Canceled) {
		r.log.Error("the disposition function gave no answer, so the failure's own verdict holds", "error", err.Error())
	}
	return judged
}

// settledFault marks a failure whose cause is known, so that no search follows: a record that has
// been found at fault, or the dead-letter handler's own trouble with Kafka.
type settledFault struct{ error }

func (s settledFault) Unwrap() error { return s.error }

// refusalOf returns what err says about the records that were sent.
func refusalOf(err error) search.Refusal {
	if _, settled := errors.AsType[settledFault](err); settled || !errors.Is(err, pawl.ErrProduceDataFailed) {
		return search.NotRefused
	}
	switch refusal.Of(err) {
	case refusal.Size:
		return search.TooLarge
	case refusal.Content:
		return search.Invalid
	case refusal.Unexplained:
		return search.Unclear
	case refusal.None:
	}
	if errors.Is(err, producer.ErrInvalidRecord) { // an interceptor's doing, or the topic's settings came late
		return search.Invalid
	}
	return search.NotRefused
}
