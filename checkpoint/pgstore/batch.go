package pgstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/usercode"
)

const (
	// maxBatch is the most calls that share a statement.
	maxBatch = 1000
	// turnLimit is how long a statement keeps the next one waiting. So a locked row or a dead
	// connection delays the calls of other statements by no more than this.
	turnLimit = 100 * time.Millisecond
)

var driverCode = usercode.Func{Name: "the database driver", FatalAs: "store_panicked"}

// batcher lets concurrent calls of one kind share a statement, as a database's group commit does.
// Statements take turns. A call that finds the turn free runs at once, on its own goroutine and
// under its own context. The calls that arrive meanwhile go together in the next turn.
type batcher[Request, Answer any] struct {
	alone func(context.Context, Request) (Answer, error)
	// together returns answers by the index of their requests. Its error goes to every caller.
	// A request that gets neither must have had no effect, and its caller then runs it alone.
	together func(context.Context, []Request) (map[int]Answer, error)

	mu      sync.Mutex
	taken   bool                      // a statement has the turn
	waiting []*batch[Request, Answer] // oldest first
}

// batch is the calls that share one statement. Its goroutine ends with that statement, which is
// cancelled once no caller waits for it.
type batch[Request, Answer any] struct {
	ctx    context.Context
	cancel context.CancelFunc

	// Under the batcher's lock. No request is added once the batch has its turn.
	requests []Request
	callers  int

	done    chan struct{} // closed once the next two are set
	answers map[int]Answer
	err     error
}

// do answers r. If ctx ends first, r may still take effect, so it must share no memory with the caller.
func (b *batcher[Request, Answer]) do(ctx context.Context, r Request) (Answer, error) {
	var none Answer
	if err := ctx.Err(); err != nil {
		return none, err
	}
	shared, i := b.join(ctx, r)
	if shared == nil {
		defer b.holdTurn()()
		return b.alone(ctx, r)
	}
	select {
	case <-shared.done:
	case <-ctx.Done():
		b.leave(shared)
		return none, ctx.Err()
	}
	if shared.err != nil {
		return none, shared.err
	}
	if answer, ok := shared.answers[i]; ok {
		return answer, nil
	}
	return b.alone(ctx, r) // without the turn, since it may wait for a lock
}

// join returns the batch that r is in, and its index there. Nil means that the caller has the turn.
func (b *batcher[Request, Answer]) join(ctx context.Context, r Request) (*batch[Request, Answer], int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.taken {
		b.taken = true
		return nil, 0
	}
	if n := len(b.waiting); n == 0 || len(b.waiting[n-1].requests) == maxBatch {
		fresh := &batch[Request, Answer]{done: make(chan struct{})}
		fresh.ctx, fresh.cancel = context.WithCancel(context.WithoutCancel(ctx))
		b.waiting = append(b.waiting, fresh)
	}
	last := b.waiting[len(b.waiting)-1]
	last.requests = append(last.requests, r)
	last.callers++
	return last, len(last.requests) - 1
}

func (b *batcher[Request, Answer]) leave(shared *batch[Request, Answer]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if shared.callers--; shared.callers == 0 {
		shared.cancel()
		b.waiting = slices.DeleteFunc(b.waiting, func(other *batch[Request, Answer]) bool { return other == shared })
	}
}

// holdTurn passes the turn on when release is called, or after turnLimit if that is sooner.
func (b *batcher[Request, Answer]) holdTurn() (release func()) {
	limit := time.AfterFunc(turnLimit, b.passTurn)
	return func() {
		if limit.Stop() {
			b.passTurn()
		}
	}
}

func (b *batcher[Request, Answer]) passTurn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.taken = len(b.waiting) > 0; !b.taken {
		return
	}
	next := b.waiting[0]
	b.waiting = slices.Delete(b.waiting, 0, 1)
	release := b.holdTurn()
	driverCode.Go(func() (err error) {
		next.answers, err = b.together(next.ctx, next.requests)
		return err
	}, func(err error) {
		release()
		next.cancel()
		next.err = err
		close(next.done)
	})
}
