// Package ordered runs slow work concurrently, and delivers its results in the order
// in which it was submitted.
package ordered

import (
	"context"
	"errors"
	"sync"

	"github.com/pawl/pawl/internal/usercode"
)

// MaxWorkers is the size of the largest pool.
const MaxWorkers = 100_000

// tasksPerWorker is how far work may run ahead of delivery. The slack keeps the workers
// busy while the oldest task is slow, or while tasks wait for their key.
const tasksPerWorker = 4

var errLate = errors.New("a task was submitted after its source had returned")

// Pool is a number of workers, which any number of queues can share. It has no
// goroutine while it has no task.
type Pool struct {
	code    usercode.Func
	workers chan struct{} // holds a token for each task that is running
	backlog chan struct{} // holds a token for each undelivered task, beyond one for each queue

	mu sync.Mutex
	// newest has, for each key with unfinished work, the task that was submitted last.
	newest map[string]*task
}

// NewPool returns a pool of the given size, from 1 to MaxWorkers. name says what the
// work is, for the error that reports a panic.
func NewPool(workers int, name string) *Pool {
	return &Pool{
		code:    usercode.Func{Name: name},
		workers: make(chan struct{}, workers),
		backlog: make(chan struct{}, workers*tasksPerWorker),
		newest:  map[string]*task{},
	}
}

// Queue is one sequence of tasks.
type Queue struct {
	pool *Pool
	ctx  context.Context
	// own is room for one task outside the pool's backlog, so that a queue which is stuck
	// and has filled the backlog does not stop the others.
	own chan struct{}

	mu   sync.Mutex
	tail chan *task // takes the next task that is submitted; nil once there can be none
}

type task struct {
	deliver func(error) error
	room    chan struct{} // has its token
	next    chan *task    // gets the queue's next task, or is closed

	key string
	// released is done when the next task of its key may start, and finished once the errors are set.
	released, finished sync.WaitGroup
	err, dropped       error // the work's own, and why it may have been cut short
}

// Run calls submit with a new queue, and returns when no task of that queue is running.
// Nil means that submit returned nil and that every task was delivered.
//
// The first delivery that fails ends the context of submit and of the later tasks, and its
// error is returned. If submit fails, the tasks that it had submitted are still delivered.
// When ctx ends, the tasks that had finished are delivered, up to the first that had not.
func (p *Pool) Run(ctx context.Context, submit func(context.Context, *Queue) error) error {
	q := &Queue{pool: p, own: make(chan struct{}, 1), tail: make(chan *task, 1)}
	var stop context.CancelCauseFunc
	q.ctx, stop = context.WithCancelCause(ctx)
	var failure error
	var delivering sync.WaitGroup
	first := q.tail
	delivering.Go(func() { failure = q.deliverAll(first, stop) })
	finish := func() {
		q.mu.Lock()
		if q.tail != nil {
			close(q.tail)
		}
		q.tail = nil
		q.mu.Unlock()
		delivering.Wait()
	}
	defer finish() // if submit panics
	defer stop(nil)

	err := submit(q.ctx, q)
	finish()
	// A task that was dropped because ctx ended must not hide a failure of submit.
	if failure != nil && (err == nil || !errors.Is(failure, context.Cause(ctx))) {
		return failure
	}
	return err
}

// deliverAll has one goroutine for all tasks, since a delivery needs a deep stack, which is costly to grow.
func (q *Queue) deliverAll(first chan *task, stop context.CancelCauseFunc) (failure error) {
	for t := <-first; t != nil; t = <-t.next {
		if t.finished.Wait(); failure == nil {
			if failure = t.dropped; failure == nil {
				failure = t.deliver(t.err)
			}
			if failure != nil {
				stop(failure)
			}
		}
		if t.err != nil {
			q.pool.release(t) // only its delivery has shown whether the failure stops the queue
		}
		<-t.room
	}
	return failure
}

// Submit adds a task, and waits while the backlog is full. work runs on a worker, after the
// earlier work with the same key has returned; a nil key waits for nothing. deliver then gets
// its error, after every earlier task of the queue has been delivered. Work that fails holds its
// key until then, so the key's next task runs only if deliver has got past the failure.
func (q *Queue) Submit(key []byte, work func(context.Context) error, deliver func(error) error) error {
	room, err := q.waitForRoom()
	if err != nil {
		return err
	}
	t := &task{deliver: deliver, room: room, next: make(chan *task, 1), key: string(key)}
	t.released.Add(1)
	t.finished.Add(1)
	var sameKey *task
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.tail == nil {
		<-room
		return errLate
	}
	if key != nil {
		sameKey = q.pool.take(t)
	}
	q.tail <- t
	q.tail = t.next

	q.pool.code.Go(func() error {
		if sameKey != nil {
			sameKey.released.Wait()
		}
		q.pool.workers <- struct{}{}
		if q.ctx.Err() != nil {
			return nil //nolint:nilerr // the task is dropped below
		}
		return work(q.ctx)
	}, func(err error) {
		t.err, t.dropped = err, context.Cause(q.ctx) // work that was cut short may have returned half a result
		if <-q.pool.workers; err == nil {
			q.pool.release(t)
		}
		t.finished.Done()
	})
	return nil
}

// waitForRoom returns the channel in which it has put the task's token.
func (q *Queue) waitForRoom() (chan struct{}, error) {
	if q.ctx.Err() != nil {
		return nil, context.Cause(q.ctx)
	}
	select {
	case q.own <- struct{}{}:
		return q.own, nil
	case q.pool.backlog <- struct{}{}:
		return q.pool.backlog, nil
	case <-q.ctx.Done():
		return nil, context.Cause(q.ctx)
	}
}

// take makes t the newest task of its key, and returns the one that it must wait for, if any.
func (p *Pool) take(t *task) (before *task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before, p.newest[t.key] = p.newest[t.key], t
	return before
}

func (p *Pool) release(t *task) {
	t.released.Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.newest[t.key] == t {
		delete(p.newest, t.key)
	}
}
