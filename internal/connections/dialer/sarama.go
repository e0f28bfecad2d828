package dialer

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"

	"github.com/IBM/sarama"
)

// Tether puts a dialer with this life beneath the connections and the token provider of cfg, which must be
// the caller's own copy. The dialer takes over TLS, since it has to see the protocol.
func Tether(life context.Context, cfg *sarama.Config) *Dialer {
	n := &cfg.Net
	d := &Dialer{Life: life, Timeout: n.DialTimeout, SASL: n.SASL.Enable}
	d.Open = (&net.Dialer{Timeout: n.DialTimeout, KeepAlive: n.KeepAlive, LocalAddr: n.LocalAddr}).DialContext
	if theirs := n.Proxy.Dialer; n.Proxy.Enable {
		d.Open = func(_ context.Context, network, address string) (net.Conn, error) {
			return theirs.Dial(network, address)
		}
		if cancellable, ok := theirs.(contextDialer); ok {
			d.Open = cancellable.DialContext
		}
	}
	if n.TLS.Enable {
		d.TLS = cmp.Or(n.TLS.Config, &tls.Config{MinVersion: tls.VersionTLS12})
	}
	n.Proxy.Enable, n.Proxy.Dialer, n.TLS.Enable, n.TLS.Config = true, d, false, nil
	if theirs := n.SASL.TokenProvider; theirs != nil {
		n.SASL.TokenProvider = tokenFunc(func() (*sarama.AccessToken, error) { return Credentials(d, theirs.Token) })
	}
	if theirs := n.SASL.SCRAMClientGeneratorFunc; theirs != nil {
		n.SASL.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{generate: theirs} }
	}
	return d
}

// scramClient turns a panic of the user's client, which sarama calls on its own goroutine, into a failed login.
type scramClient struct {
	generate func() sarama.SCRAMClient
	theirs   sarama.SCRAMClient
	done     bool
}

func (c *scramClient) Begin(user, password, authzID string) (err error) {
	defer UserCode.Catch(&err)
	c.theirs = c.generate()
	return c.theirs.Begin(user, password, authzID)
}

func (c *scramClient) Step(challenge string) (response string, err error) {
	defer UserCode.Catch(&err)
	response, err = c.theirs.Step(challenge)
	c.done = err == nil && c.theirs.Done()
	return response, err
}

func (c *scramClient) Done() bool { return c.done }

type contextDialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

type tokenFunc func() (*sarama.AccessToken, error)

func (f tokenFunc) Token() (*sarama.AccessToken, error) { return f() }
