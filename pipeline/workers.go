package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/ordered"
	"github.com/pawl/pawl/producer"
)

// Task is the slow work that turns one piece of a source's input into records.
type Task struct {
	// Key names what the work is about, such as a row's primary key. Tasks with the same
	// key run one at a time, in order, and none runs after one that has failed. A task with a
	// nil key waits for no other.
	Key []byte
	// Run makes the records. It runs on a worker, must not use the Output, and must return
	// soon after ctx ends. A [*RejectError] makes the input a dead letter. Any other error,
	// or a panic, ends [Output.RunWorkers] once the tasks before this one are sent.
	Run func(ctx context.Context) ([]producer.Record, error)
	// Position is marked after the records are sent. If it is empty, nothing is marked.
	Position string
	// At is reported if the input or one of its records proves to be bad.
	At Locator
}

// RejectError is what a [Task] returns for input that can never become a good record. Its
// fields go to [Output.Reject].
type RejectError struct {
	Record producer.Record // what there is of the input
	Err    error           // the reason, which must hold no key or value
}

func (e *RejectError) Error() string { return fmt.Sprintf("the input was rejected: %v", e.Err) }
func (e *RejectError) Unwrap() error { return e.Err }

// Workers takes the tasks of one call of [Output.RunWorkers].
type Workers struct {
	out   *Output
	queue *ordered.Queue
	// sendCtx has the values of RunWorkers' context, such as its span, and ends with the drain:
	// a stop must not come between two records of one task.
	sendCtx context.Context
}

// RunWorkers calls read, which submits the input as tasks. Up to n tasks run at once, and
// their records are sent, and their positions marked, in the order of submission. So each
// key in Kafka ends on its last value, however long each task takes. read must not call
// Send or Mark itself, since that would overtake the tasks.
//
// RunWorkers returns when read has returned and no task is running. Nil means that every
// task was sent. Otherwise the source should return the error. A task's failure also ends
// the context that read was given.
//
// When ctx ends, the first unfinished task and all after it are dropped, and the next run
// reads their input again. For input that cannot be read again, pass [Output.DrainContext]
// as ctx, and have read watch the source's own context.
func (o *Output) RunWorkers(ctx context.Context, n int, read func(ctx context.Context, w *Workers) error) error {
	if n < 1 || n > ordered.MaxWorkers {
		return fault.Fatal("invalid_option", fmt.Errorf("RunWorkers: the number of workers must be between 1 and %d", ordered.MaxWorkers))
	}
	sendCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(o.drainCtx, cancel)()
	return ordered.NewPool(n, "a task").Run(ctx, func(ctx context.Context, queue *ordered.Queue) error {
		return read(ctx, &Workers{out: o, queue: queue, sendCtx: sendCtx})
	})
}

// Submit adds a task. It blocks while about four tasks for each worker are waiting to run
// or to be sent, which bounds the memory. It fails once the context that read was given has
// ended, and read should then return its error.
func (w *Workers) Submit(t Task) error {
	if t.Run == nil {
		return fault.Fatal("invalid_option", errors.New("a task's Run is nil"))
	}
	var records []producer.Record
	return w.queue.Submit(t.Key, func(ctx context.Context) (err error) {
		records, err = t.Run(ctx)
		return err
	}, func(err error) error { return w.send(t, records, err) })
}

func (w *Workers) send(t Task, records []producer.Record, err error) error {
	ctx := w.sendCtx
	if rejected, ok := errors.AsType[*RejectError](err); ok {
		records, err = nil, w.out.Reject(ctx, rejected.Record, t.At, rejected.Err)
	} else if err != nil && t.At != (Locator{}) {
		err = fmt.Errorf("%v: %w", t.At, err)
	}
	for i := 0; i < len(records) && err == nil; i++ {
		err = w.out.SendAt(ctx, records[i], t.At)
	}
	if err != nil || t.Position == "" {
		return err
	}
	return w.out.Mark(t.Position)
}
