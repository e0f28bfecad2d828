// Package fault builds pawl's errors and gives its own failures their verdicts.
package fault

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
)

// Wrap returns err under code, with no topic.
func Wrap(code pawl.Code, err error) *pawl.Error {
	return &pawl.Error{Code: code, Partition: -1, Err: err}
}

// WithCode returns err itself if it is a *pawl.Error, and otherwise err under code.
func WithCode(code pawl.Code, err error) *pawl.Error {
	if e, ok := err.(*pawl.Error); ok && e != nil { //nolint:errorlint // a wrapper's text must not be lost
		return e
	}
	return Wrap(code, err)
}

// Pin returns err with the verdict v.
func Pin(err error, v classify.Verdict) error { return classify.WithVerdict(err, v) }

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

// ErrSendCancelled is in the chain of what SendCancelled returns. Matching the context's
// error cannot tell, since a dial that timed out matches context.DeadlineExceeded too.
var ErrSendCancelled = errors.New("a record was not sent, because its context ended")

// SendCancelled is the failure of a send whose context ended with ctxErr.
func SendCancelled(topic string, ctxErr error) *pawl.Error {
	err := Wrap(pawl.CodeProduceDataFailed, Pin(fmt.Errorf("%w: %w", ErrSendCancelled, ctxErr), classify.Verdict{Code: "send_cancelled"}))
	err.Topic = topic
	return err
}

// ErrAborted is in the chain of a sender's failure if it was closed with records pending.
var ErrAborted = errors.New("closed before Kafka had answered")

// IsAbort reports whether err is the end of a context, or its effect on a sender.
func IsAbort(err error) bool { return errors.Is(err, context.Canceled) || errors.Is(err, ErrAborted) }

// IsSendCancelled reports whether err came from SendCancelled.
func IsSendCancelled(err error) bool { return errors.Is(err, ErrSendCancelled) }

// IsHangUp reports whether err is a connection that ended without a word.
func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed)
}

// JudgeEOF is for an error that is known to come from a connection to a server. An EOF
// could be anyone's to the classifier c, which may be nil. Here it is a lost connection.
func JudgeEOF(c *classify.Classifier, err error) error {
	if IsHangUp(err) && c.Classify(err).Disposition == classify.Unknown {
		return Unavailable("eof", err)
	}
	return err
}
