package saramaclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/probe"
)

// Tether makes everything that cfg's client waits for end with life: its
// connections and its token provider. cfg must be the caller's own copy.
func Tether(life context.Context, cfg *sarama.Config) { tether(life, cfg) }

func tether(life context.Context, cfg *sarama.Config) *dialer.Dialer {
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
	tethered := &dialer.Dialer{Life: life, Open: open}
	cfg.Net.Proxy.Enable, cfg.Net.Proxy.Dialer = true, tethered
	if theirs := cfg.Net.SASL.TokenProvider; theirs != nil {
		credentials := &dialer.Credentials{MaxPause: cfg.Net.DialTimeout / 2}
		cfg.Net.SASL.TokenProvider = tokenFunc(func() (*sarama.AccessToken, error) {
			return dialer.Fetch(life, credentials, theirs.Token)
		})
	}
	return tethered
}

// attach is Tether for a sender's client, which also goes behind the sender's gate.
func attach(life context.Context, cfg *sarama.Config, gate *dialer.Gate) probe.Client {
	tethered := tether(life, cfg)
	tethered.Gate = gate
	p := probe.Client{Open: tethered.Open, SASL: cfg.Net.SASL.Enable}
	if cfg.Net.TLS.Enable { // the gate must see the protocol
		p.TLS = cmp.Or(cfg.Net.TLS.Config, &tls.Config{MinVersion: tls.VersionTLS12})
		tethered.Open = dialer.WithTLS(tethered.Open, p.TLS, cfg.Net.DialTimeout)
		cfg.Net.TLS.Enable, cfg.Net.TLS.Config = false, nil
	}
	return p
}

type contextDialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

type tokenFunc func() (*sarama.AccessToken, error)

func (f tokenFunc) Token() (*sarama.AccessToken, error) { return f() }
