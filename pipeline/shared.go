package pipeline

import (
	"context"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/producer"
)

// verifiedFor is how long a dial shows standbys that the next would work.
const verifiedFor = 5 * time.Second

// SharedSender lets streams share one client: its connections, its batches and its buffer. Set it as
// [Stream.Shared]. It dials when its first stream starts and closes the client when its last one ends,
// so it needs no Close. Under a light load it holds a record back for up to 20 ms, so that the streams
// share requests too.
//
// Each stream has barriers and a latch of its own, through [producer.Sender.Share]. So a refused record
// or a stalled topic costs only the streams that it belongs to. A sender that is not from Dial, such as a
// mock, cannot be shared, and each stream then dials its own.
type SharedSender struct {
	dial Dialer

	mu      sync.Mutex // guards present, and the users of every connection
	present *connection
}

// NewSharedSender returns a SharedSender that calls dial, possibly several times at once. The
// context of a call lasts as long as the sender that it returns.
func NewSharedSender(dial Dialer) *SharedSender { return &SharedSender{dial: dial} }

// connection is one call of a SharedSender's Dialer. Its root sends nothing, and keeps the client open.
type connection struct {
	shared *SharedSender
	opts   []producer.Option
	users  int
	end    context.CancelFunc
	closed chan struct{} // closed after end, once root is

	dialled chan struct{} // closed once the next two are set
	root    *producer.Sender
	err     error

	verifying  chan struct{} // full while verify runs; guards the next two
	verifiedAt time.Time
	verified   error
}

// join returns the present connection, and dials one if there is none that works. With verify, it also
// makes sure that a dial has worked a moment ago. Unless it fails, the caller must leave.
func (s *SharedSender) join(ctx context.Context, settings *settings, verify bool) (*connection, error) {
	s.mu.Lock()
	if s.present == nil || s.present.over() {
		s.present = s.connect(ctx, settings)
	}
	c := s.present
	c.users++
	s.mu.Unlock()

	var err error
	select {
	case <-c.dialled:
		if err = c.err; err == nil && verify {
			err = c.verify(ctx)
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		c.leave()
		return nil, err
	}
	return c, nil
}

func (s *SharedSender) connect(ctx context.Context, settings *settings) *connection {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	c := &connection{
		shared: s, end: end, dialled: make(chan struct{}), closed: make(chan struct{}), verifying: make(chan struct{}, 1),
		opts: []producer.Option{producer.WithLogger(settings.logger), producer.WithClassifier(settings.classifier)},
	}
	go func() {
		defer close(c.closed)
		// A Dial that hangs must not outlast the streams' own patience, since others keep joining.
		waiting, cancel := context.WithTimeout(life, lifecycle.DialTimeout)
		c.root, c.err = callDial(life, waiting, s.dial, c.opts)
		cancel()
		c.verifiedAt = time.Now()
		if close(c.dialled); c.err == nil {
			<-life.Done()
			cutSender(c.root)
		}
	}()
	return c
}

// over needs the lock.
func (c *connection) over() bool {
	select {
	case <-c.dialled:
		return c.users == 0 || c.err != nil || c.root.Err() != nil
	default:
		return c.users == 0
	}
}

func (c *connection) leave() {
	c.shared.mu.Lock()
	c.users--
	last := c.users == 0
	c.shared.mu.Unlock()
	if last {
		c.end()
		<-c.closed
	}
}

// verify dials another sender, and closes it. Many standbys ask at once, and share the answer.
func (c *connection) verify(ctx context.Context) error {
	select {
	case c.verifying <- struct{}{}:
		defer func() { <-c.verifying }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if time.Since(c.verifiedAt) >= verifiedFor {
		probe, err := callDial(ctx, ctx, c.shared.dial, c.opts)
		if err == nil {
			cutSender(probe)
		} else if ctx.Err() != nil {
			return err
		}
		c.verifiedAt, c.verified = time.Now(), err
	}
	return c.verified
}
