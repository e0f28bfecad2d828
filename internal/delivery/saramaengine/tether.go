package saramaengine

import (
	"context"
	"net"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/usercode"
)

// Tether makes everything that cfg's client waits for end with life: its
// connections and its token provider. report hears of connections that fail.
// cfg must be the caller's own copy.
func Tether(life context.Context, cfg *sarama.Config, report func(error)) {
	// A custom dialer replaces these three settings, so ours has to apply them.
	open := (&net.Dialer{Timeout: cfg.Net.DialTimeout, KeepAlive: cfg.Net.KeepAlive, LocalAddr: cfg.Net.LocalAddr}).DialContext
	if theirs := cfg.Net.Proxy.Dialer; cfg.Net.Proxy.Enable {
		open = func(_ context.Context, network, address string) (net.Conn, error) {
			return theirs.Dial(network, address)
		}
		if d, ok := theirs.(contextDialer); ok {
			open = d.DialContext
		}
	}
	cfg.Net.Proxy.Enable = true
	cfg.Net.Proxy.Dialer = &dialer.Dialer{Life: life, Open: open, Report: report}
	if theirs := cfg.Net.SASL.TokenProvider; theirs != nil {
		cfg.Net.SASL.TokenProvider = tokenFunc(func() (*sarama.AccessToken, error) {
			return usercode.Await(life, dialer.UserCode, theirs.Token, nil)
		})
	}
}

type contextDialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

type tokenFunc func() (*sarama.AccessToken, error)

func (f tokenFunc) Token() (*sarama.AccessToken, error) { return f() }
