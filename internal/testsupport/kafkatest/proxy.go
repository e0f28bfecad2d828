//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
)

// proxy forwards TCP connections to one listener of one broker. While the broker
// is down, it accepts and then hangs up.
type proxy struct {
	listener *net.TCPListener
	target   string
	stop     context.CancelFunc
	wg       sync.WaitGroup

	mu    sync.Mutex
	links map[*net.TCPConn]context.CancelFunc // by the client's connection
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
	defer func() { _ = broker.Close() }()
	pump := func(to, from *net.TCPConn) {
		if _, err := io.Copy(to, from); errors.Is(err, syscall.ECONNRESET) {
			_ = to.SetLinger(0) // pass the reset on, as a network would
		}
		end()
	}
	p.wg.Go(func() { pump(broker, client) })
	p.wg.Go(func() { pump(client, broker) })
	<-ctx.Done()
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
