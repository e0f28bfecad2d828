package franz

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// logReader is the client's logger. No hook tells what the brokers say about a
// topic or a batch while franz-go retries; only its log does. If a later franz-go
// rewords these lines, a stall loses its cause and ends at the delivery timeout.
// Nothing is ever acknowledged from here.
//
// The log is also the only word of a failure that comes before franz-go goes on.
type logReader struct {
	watcher *watcher
	halt    func()
	theirs  kgo.Logger // or nil

	// attention is how many more produce responses to read. They are logged only
	// at debug level, which is too costly to keep on while all is well.
	attention atomic.Int32
}

const (
	logTopicNotLoaded     = "new topic metadata wait failed, retrying wait"
	logPartitionNotLoaded = "produce partition load error"
	logProduceResponse    = "produced"
	logBatchFailed        = "batch in a produce request failed"
	logTopicFailed        = "new topic metadata wait failed, done retrying"
	logRequestFailed      = "unable to issue a produce request"
	logFlushing           = "flushing"
	logFlushed            = "flushed"

	attentionSpan = 64
)

func (l *logReader) theirLevel() kgo.LogLevel {
	if l.theirs == nil {
		return kgo.LogLevelNone
	}
	return l.theirs.Level()
}

func (l *logReader) Level() kgo.LogLevel {
	if l.attention.Load() > 0 {
		return kgo.LogLevelDebug
	}
	return max(kgo.LogLevelInfo, l.theirLevel())
}

func (l *logReader) Log(level kgo.LogLevel, msg string, keyvals ...any) {
	if msg == logFlushing || msg == logFlushed { // the sender's own doing, and no sign of a retry
		return
	}
	if level <= kgo.LogLevelInfo && failsRecords(msg, keyvals) {
		l.halt()
	}
	if level <= l.theirLevel() {
		l.theirs.Log(level, msg, keyvals...)
	}
	if level <= kgo.LogLevelInfo { // every retry leads to such a line
		l.attention.Store(attentionSpan)
	}
	switch {
	case msg == logProduceResponse:
		summary, _ := field[string](keyvals, "to")
		if err := retryIn(summary); err != nil {
			l.attention.Store(attentionSpan)
			l.watcher.retrying(err)
		} else if l.attention.Load() > 0 {
			l.attention.Add(-1)
		}
	case msg == logTopicNotLoaded, strings.HasPrefix(msg, logPartitionNotLoaded):
		topic, _ := field[string](keyvals, "topic")
		partition, ok := field[int32](keyvals, "partition")
		if !ok {
			partition = -1
		}
		if err, ok := field[error](keyvals, "err"); ok && !failsRecords(msg, keyvals) {
			l.watcher.note(topic, partition, err)
		}
	}
}

// failsRecords reports whether franz-go is about to fail the records that a line is about.
func failsRecords(msg string, keyvals []any) bool {
	willFail, _ := field[bool](keyvals, "will_fail")
	return willFail || msg == logBatchFailed || strings.HasPrefix(msg, logTopicFailed) || strings.HasPrefix(msg, logRequestFailed)
}

func field[T any](keyvals []any, key string) (value T, ok bool) {
	for i := 0; i+1 < len(keyvals); i += 2 {
		if keyvals[i] == key {
			value, ok = keyvals[i+1].(T)
			break
		}
	}
	return value, ok
}

// retryPattern reads a summary such as
// "orders[0{5=>9}, 1{retrying@-1,4(NOT_ENOUGH_REPLICAS: Messages are ...)}]".
var retryPattern = regexp.MustCompile(`([\w.-]+)\[(?:[^\[\]]*, )?(\d+)\{retrying@-?\d+,\d+\((\w+):`)

// retryIn returns the reason for a retry in the summary of a produce response, if any.
func retryIn(summary string) error {
	if !strings.Contains(summary, "retrying@") {
		return nil
	}
	match := retryPattern.FindStringSubmatch(summary)
	if match == nil {
		return nil
	}
	code, ok := codesByName()[match[3]]
	if !ok {
		return nil
	}
	return fmt.Errorf("the leader of topic %q partition %s asks for a retry: %w", match[1], match[2], code)
}

var codesByName = sync.OnceValue(func() map[string]*kerr.Error {
	codes := map[string]*kerr.Error{}
	for number := int16(1); number < 256; number++ {
		code := kerr.TypedErrorForCode(number)
		codes[code.Message] = code
	}
	return codes
})
