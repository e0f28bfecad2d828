//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/pawl/pawl/internal/wait"
)

// proxy forwards TCP connections to one listener of one broker. While the broker
// is down, it accepts and then hangs up.
type proxy struct {
	listener *net.TCPListener
	target   string
	stop     context.CancelFunc
	wg       sync.WaitGroup
	rate     atomic.Int64 // bytes a second towards the broker, or 0 for any

	hold atomic.Pointer[hold] // set while Produce requests are held

	mu     sync.Mutex
	links  map[*net.TCPConn]context.CancelFunc // by the client's connection
	freeAt time.Time                           // when the link will have carried what it was given
}

func startProxy(target string) (*proxy, error) {
	l, err := listenLoopback(0)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &proxy{listener: l, target: target, stop: stop, links: map[*net.TCPConn]context.CancelFunc{}}
	p.wg.Go(func() {
		for {
			client, err := l.AcceptTCP()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.forward(ctx, client) })
		}
	})
	return p, nil
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

// forward copies both ways until either side ends or the link is cut.
func (p *proxy) forward(ctx context.Context, client *net.TCPConn) {
	ctx, end := context.WithCancel(ctx)
	p.mu.Lock()
	p.links[client] = end
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		delete(p.links, client)
		p.mu.Unlock()
		end()
		_ = client.Close()
	}()

	broker, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.MustParseAddrPort(p.target))
	if err != nil {
		return
	}
	late := &lateLink{proxy: p, broker: broker}
	defer func() {
		if !late.keep() {
			_ = broker.Close()
		}
	}()
	pump := func(to *net.TCPConn, through io.Writer, from io.Reader) {
		if _, err := io.Copy(through, from); errors.Is(err, syscall.ECONNRESET) {
			_ = to.SetLinger(0) // pass the reset on, as a network would
		}
		end()
	}
	p.wg.Go(func() { pump(broker, late, limited{ctx, p, client}) })
	p.wg.Go(func() { pump(client, client, broker) })
	<-ctx.Done()
}

// limited reads from a client at its proxy's rate.
type limited struct {
	ctx    context.Context
	proxy  *proxy
	client io.Reader
}

func (l limited) Read(b []byte) (int, error) {
	n, err := l.client.Read(b)
	if p, rate := l.proxy, l.proxy.rate.Load(); rate > 0 {
		p.mu.Lock()
		delay := max(time.Until(p.freeAt), 0) + time.Duration(n)*time.Second/time.Duration(rate)
		p.freeAt = time.Now().Add(delay)
		p.mu.Unlock()
		wait.Sleep(l.ctx, delay)
	}
	return n, err
}

// cut resets the open connections, and returns their number.
func (p *proxy) cut() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	for client, end := range p.links {
		_ = client.SetLinger(0)
		_ = client.Close()
		end()
	}
	n := len(p.links)
	clear(p.links)
	return n
}

func (p *proxy) close() {
	_ = p.listener.Close()
	p.stop()
	p.wg.Wait()
}
