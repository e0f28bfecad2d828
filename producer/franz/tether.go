package franz

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/pawl/pawl/internal/connections/dialer"
)

// adoptNetwork gives d the caller's dialer or TLS, which it replaces and has to call. Options are opaque,
// and a client that is made only to read them all would run the caller's hooks. But franz-go refuses a
// dialer beside TLS, which shows the options that set either. A client with just that one is harmless.
func adoptNetwork(d *dialer.Dialer, theirs []kgo.Opt) error {
	for _, opt := range theirs {
		isDialer, isTLS := kgo.ValidateOpts(opt, kgo.DialTLS()) != nil, kgo.ValidateOpts(opt, kgo.Dialer(d.DialContext)) != nil
		if isDialer == isTLS { // it is neither, or not valid by itself
			continue
		}
		c, err := kgo.NewClient(opt, kgo.DisableClientMetrics())
		if err != nil {
			return refusal("%w", err)
		}
		if c.Close(); isTLS {
			d.TLS = setting[*tls.Config](c, kgo.DialTLSConfig)
		} else {
			d.Open = setting[func(context.Context, string, string) (net.Conn, error)](c, kgo.Dialer)
		}
	}
	if d.TLS != nil && d.Open != nil {
		return refusal("cannot set both Dialer and DialTLSConfig")
	}
	return nil
}

// adoptLogin completes d from the options of c, which has yet to connect. No option replaces a
// mechanism, so they are wrapped in the list that the client shows.
func adoptLogin(d *dialer.Dialer, c *kgo.Client) {
	mechanisms := setting[[]sasl.Mechanism](c, kgo.SASL)
	d.Timeout, d.SASL = setting[time.Duration](c, kgo.DialTimeout), len(mechanisms) > 0
	for i, m := range mechanisms {
		mechanisms[i] = &mechanism{m, d}
	}
}

// mechanism ends a login with its dialer's life, even if the caller's code ignores its context.
type mechanism struct {
	sasl.Mechanism
	dialer *dialer.Dialer
}

func (m *mechanism) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	type opening struct {
		session sasl.Session
		message []byte
	}
	o, err := dialer.Credentials(m.dialer, func() (o opening, err error) {
		o.session, o.message, err = m.Mechanism.Authenticate(ctx, host)
		return o, err
	})
	return o.session, o.message, err
}

func (m *mechanism) Close() {
	if closing, ok := m.Mechanism.(sasl.ClosingMechanism); ok {
		closing.Close()
	}
}
