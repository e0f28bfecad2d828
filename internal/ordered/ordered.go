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
	stop context.CancelCauseFunc
	// own is room for one task outside the pool's backlog, so that a queue which is stuck
	// and has filled the backlog does not stop the others.
	own chan struct{}

	mu      sync.Mutex
	last    *task // the one submitted last
	running sync.WaitGroup
}

type task struct {
	released chan struct{} // closed when the next task of its key may start
	ended    chan struct{} // closed when it is delivered or dropped
	// err is set before ended is closed. It is nil if this task and all before it are delivered.
	err error
}

// Run calls submit with a new queue, and returns when no task of that queue is running.
// Nil means that submit returned nil and that every task was delivered.
//
// The first delivery that fails ends the context of submit and of the later tasks, and its
// error is returned. If submit fails, the tasks that it had submitted are still delivered.
// When ctx ends, the tasks that had finished are delivered, up to the first that had not.
func (p *Pool) Run(ctx context.Context, submit func(context.Context, *Queue) error) error {
	q := &Queue{pool: p, own: make(chan struct{}, 1)}
	q.ctx, q.stop = context.WithCancelCause(ctx)
	defer q.running.Wait()
	defer q.stop(nil)
	err := submit(q.ctx, q)
	q.running.Wait()
	// A task that was dropped because ctx ended must not hide a failure of submit.
	if last := q.last; last != nil && last.err != nil && (err == nil || !errors.Is(last.err, context.Cause(ctx))) {
		return last.err
	}
	return err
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
	t := &task{released: make(chan struct{}), ended: make(chan struct{})}
	q.mu.Lock()
	previous := q.last
	q.last = t
	sameKey, releaseKey := q.pool.takeKey(key, t)
	q.running.Add(1)
	q.mu.Unlock()

	q.pool.code.Go(func() error {
		if sameKey != nil {
			<-sameKey.released
		}
		q.pool.workers <- struct{}{}
		if q.ctx.Err() != nil {
			return nil //nolint:nilerr // the task is dropped below
		}
		return work(q.ctx)
	}, func(workErr error) {
		defer q.running.Done()
		// Work that was cut short may have returned half a result.
		t.err = context.Cause(q.ctx)
		<-q.pool.workers
		if workErr == nil {
			releaseKey()
		} else {
			defer releaseKey() // only its delivery shows whether the failure stops the queue
		}

		if previous != nil {
			if <-previous.ended; previous.err != nil {
				t.err = previous.err
			}
		}
		if t.err == nil {
			if t.err = deliver(workErr); t.err != nil {
				q.stop(t.err)
			}
		}
		close(t.ended)
		<-room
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

// takeKey makes t the newest task of key, and returns the one that it must wait for, if any.
func (p *Pool) takeKey(key []byte, t *task) (before *task, release func()) {
	if key == nil {
		return nil, func() {}
	}
	name := string(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	before, p.newest[name] = p.newest[name], t
	return before, func() {
		close(t.released)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.newest[name] == t {
			delete(p.newest, name)
		}
	}
}
