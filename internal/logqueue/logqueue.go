// Package logqueue keeps a log writer that blocks, such as a full pipe, from holding up
// the code that logs.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/usercode"
)

const (
	// patience is how long a call waits for its line to be written. With a healthy
	// writer, a line is therefore in the log when the call returns.
	patience = 50 * time.Millisecond
	// capacity is how many lines are kept for a writer that is behind. Later ones are counted.
	capacity = 256
)

// Wrap returns a logger that writes to l, in order, on a goroutine that lives only while
// lines are waiting. A call waits 50 ms at most, and not at all while an earlier line is
// overdue. A logger that is wrapped already is returned as it is.
func Wrap(l *slog.Logger) *slog.Logger {
	if _, ok := l.Handler().(handler); ok {
		return l
	}
	return slog.New(handler{l.Handler(), &queue{root: l.Handler()}})
}

// Flush waits until l, which came from Wrap, has written its lines, or for limit.
func Flush(l *slog.Logger, limit time.Duration) {
	h, ok := l.Handler().(handler)
	if !ok {
		return
	}
	h.queue.mu.Lock()
	idle := h.queue.idle
	h.queue.mu.Unlock()
	if idle != nil {
		await(idle, limit)
	}
}

func await(done <-chan struct{}, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

type handler struct {
	slog.Handler
	queue *queue
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.queue}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.queue}
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	l := line{context.WithoutCancel(ctx), h.Handler, r.Clone(), make(chan struct{})}
	if h.queue.add(l) && !await(l.written, patience) {
		h.queue.mu.Lock()
		h.queue.overdue = h.queue.idle != nil
		h.queue.mu.Unlock()
	}
	return nil
}

type line struct {
	ctx     context.Context
	handler slog.Handler
	record  slog.Record
	written chan struct{}
}

type queue struct {
	root slog.Handler // hears how many lines were dropped

	mu      sync.Mutex
	lines   []line
	dropped int
	overdue bool          // a call has given up on its line, and the writer has not caught up
	idle    chan struct{} // closes when the writing goroutine ends; nil while there is none
}

// add queues l, and reports whether it is worth waiting for.
func (q *queue) add(l line) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) == capacity {
		q.dropped++
		return false
	}
	q.lines = append(q.lines, l)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.write()
	}
	return !q.overdue
}

func (q *queue) write() {
	for l, ok := q.next(); ok; l, ok = q.next() {
		// There is nowhere to report a logger's error or panic.
		_ = usercode.Func{Name: "the logger"}.Call(func() error { return l.handler.Handle(l.ctx, l.record) })
		close(l.written)
	}
}

func (q *queue) next() (line, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case len(q.lines) > 0:
		l := q.lines[0]
		q.lines = q.lines[1:]
		return l, true
	case q.dropped > 0:
		r := slog.NewRecord(time.Now(), slog.LevelWarn, "dropped log lines while the log writer was blocked", 0)
		r.Add("count", q.dropped)
		q.dropped = 0
		return line{context.Background(), q.root, r, make(chan struct{})}, true
	}
	close(q.idle)
	q.lines, q.idle, q.overdue = nil, nil, false
	return line{}, false
}
