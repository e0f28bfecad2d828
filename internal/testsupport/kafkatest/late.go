//go:build unix

package kafkatest

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// hold is one call of HoldWrites.
type hold struct {
	first func()

	mu    sync.Mutex
	links []*lateLink
}

// HoldWrites makes the Proxied listeners keep each Produce request, as a bad network
// might. The client sees its connection cut. held closes at the first. release ends the
// fault and delivers the requests, and returns how many connections the brokers have answered on.
func (c *Cluster) HoldWrites() (held <-chan struct{}, release func() int) {
	first := make(chan struct{})
	h := &hold{first: sync.OnceFunc(func() { close(first) })}
	c.setHold(h)
	return first, sync.OnceValue(func() int {
		c.setHold(nil)
		return h.deliver()
	})
}

// DelayWrites is HoldWrites for a moment only, so that clients go on meanwhile. The requests that it has
// caught arrive when deliver is called.
func (c *Cluster) DelayWrites(catchFor time.Duration) (deliver func() int) {
	_, release := c.HoldWrites()
	time.Sleep(catchFor)
	c.setHold(nil)
	return release
}

func (c *Cluster) setHold(h *hold) {
	for _, p := range c.proxies {
		p.hold.Store(h)
	}
}

func (h *hold) deliver() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	var count atomic.Int64
	var delivering sync.WaitGroup // a broker may be frozen
	for _, l := range h.links {
		delivering.Go(func() {
			if l.deliver() {
				count.Add(1)
			}
		})
	}
	delivering.Wait()
	return int(count.Load())
}

// lateLink passes a client's requests to a broker, until one is held.
type lateLink struct {
	proxy  *proxy
	broker *net.TCPConn

	mu      sync.Mutex
	partial []byte // the start of the next request, until its API key is there or, if it is held, all of it
	left    int    // bytes of the present request that have yet to pass
	hold    *hold  // set once partial is a whole request that is held
}

// Write fails once it has a request to hold, which cuts the client's connection.
func (l *lateLink) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	const keyEnd = 6
	for l.partial = append(l.partial, p...); len(l.partial) > 0; {
		if l.left == 0 {
			if len(l.partial) < keyEnd {
				break
			}
			size := 4 + int(binary.BigEndian.Uint32(l.partial))
			if h := l.proxy.hold.Load(); h != nil && binary.BigEndian.Uint16(l.partial[4:]) == 0 {
				if len(l.partial) < size {
					break
				}
				l.hold, l.partial = h, l.partial[:size]
				return 0, io.ErrClosedPipe
			}
			l.left = size
		}
		n, err := l.broker.Write(l.partial[:min(l.left, len(l.partial))])
		if l.left, l.partial = l.left-n, l.partial[n:]; err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// keep hands the broker's connection to the hold, if it has a request for that.
func (l *lateLink) keep() bool {
	_ = l.broker.SetDeadline(time.Now()) // which ends the copying
	l.mu.Lock()
	h := l.hold
	l.mu.Unlock()
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if l.proxy.hold.Load() != h {
		return false // it was released meanwhile
	}
	h.links = append(h.links, l)
	h.first()
	return true
}

func (l *lateLink) deliver() (answered bool) {
	defer func() { _ = l.broker.Close() }()
	_ = l.broker.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := l.broker.Write(l.partial); err != nil {
		return false
	}
	_, err := l.broker.Read(make([]byte, 1))
	return err == nil
}
