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
	"github.com/pawl/pawl/internal/usercode"
)

// judge gives an attempt's failure its verdict under the user's classifier and disposition. An
// error without a code is the source's.
func (r *runner) judge(ctx context.Context, err error) lifecycle.Judged {
	failure := *fault.WithCode(pawl.CodeSourceFailed, err)
	failure.Err = fault.Judge(r.settings.classifier, failure.Err)
	verdict := failure.Verdict()
	judged := lifecycle.Judged{Failure: &failure, Fatal: verdict.Disposition == classify.Fatal}
	kind := refusalOf(&failure)
	if kind == refusal.Size || kind == refusal.Content {
		judged.Search = r.plan.consider(kind, judged.Fatal)
		judged.Fatal = judged.Fatal && !judged.Search // until a record is known to be at fault
		return judged
	}
	judged.Fatal = r.isFatal(ctx, &failure, verdict)
	judged.Search = r.plan.consider(kind, judged.Fatal)
	return judged
}

// isFatal lets the user's disposition function overrule a verdict.
func (r *runner) isFatal(ctx context.Context, failure *pawl.Error, verdict classify.Verdict) bool {
	decide := r.settings.disposition
	if decide == nil || r.stream.Source.OneShot || ctx.Err() != nil || errors.Is(failure, checkpoint.ErrFenced) {
		return verdict.Disposition == classify.Fatal
	}
	ctx, cancel := context.WithTimeout(ctx, r.settings.storeTimeout)
	defer cancel()
	disposition, err := usercode.Await(ctx, usercode.Func{Name: "the disposition function"},
		func() (classify.Disposition, error) { return decide(failure, verdict), nil }, nil)
	if err == nil {
		return disposition == classify.Fatal
	}
	if !errors.Is(err, context.Canceled) {
		r.log.Error("the disposition function gave no answer, so the failure's own verdict holds", "error", err.Error())
	}
	return verdict.Disposition == classify.Fatal
}

// settledFault marks a failure whose cause is known, so that no search follows: a record that has
// been found at fault, or the dead-letter handler's own trouble with Kafka.
type settledFault struct{ error }

func (s settledFault) Unwrap() error { return s.error }

// refusalOf returns what err says about the records that were sent.
func refusalOf(err error) refusal.Kind {
	if _, settled := errors.AsType[settledFault](err); settled {
		return refusal.None
	}
	return refusal.Of(err)
}
