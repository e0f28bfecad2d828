package franz

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/probe"
)

// tether makes a client's connections and logins end with the sender's life, even if the caller's
// code ignores its context. The connections go behind the sender's gate.
type tether struct {
	dialer dialer.Dialer
	probe  probe.Client // has the caller's dialer or TLS
}

// newTether finds the caller's dialer or TLS, which ours has to replace and to call. Options are opaque,
// and a client that is made only to read them all would run the caller's hooks. But franz-go refuses a
// dialer beside TLS, which shows the options that set either. A client with just that one is harmless.
func newTether(life context.Context, gate *dialer.Gate, theirs []kgo.Opt) (*tether, error) {
	t := &tether{dialer: dialer.Dialer{Life: life, Gate: gate}}
	anyDialer := kgo.Dialer(t.dialer.DialContext)
	for _, opt := range theirs {
		isDialer, isTLS := kgo.ValidateOpts(opt, kgo.DialTLS()) != nil, kgo.ValidateOpts(opt, anyDialer) != nil
		if isDialer == isTLS { // it is neither, or not valid by itself
			continue
		}
		c, err := kgo.NewClient(opt, kgo.DisableClientMetrics())
		if err != nil {
			return t, refusal("%w", err)
		}
		if c.Close(); isTLS {
			t.probe.TLS = setting[*tls.Config](c, kgo.DialTLSConfig)
		} else {
			t.probe.Open = setting[func(context.Context, string, string) (net.Conn, error)](c, kgo.Dialer)
		}
	}
	if t.probe.TLS != nil && t.probe.Open != nil {
		return t, refusal("cannot set both Dialer and DialTLSConfig")
	}
	return t, nil
}

func (t *tether) options() []kgo.Opt {
	return []kgo.Opt{kgo.WithContext(t.dialer.Life), kgo.DialTLSConfig(nil), kgo.Dialer(t.dialer.DialContext)}
}

// bind completes the tether from the options of c, which has yet to connect.
func (t *tether) bind(c *kgo.Client) {
	timeout := setting[time.Duration](c, kgo.DialTimeout)
	if t.dialer.Open = t.probe.Open; t.dialer.Open == nil {
		t.dialer.Open = (&net.Dialer{Timeout: timeout}).DialContext
	}
	if t.probe.TLS != nil {
		t.dialer.Open = dialer.WithTLS(t.dialer.Open, t.probe.TLS, timeout)
	}
	// No option replaces a mechanism, so they are wrapped in the list that the client shows.
	mechanisms, credentials := setting[[]sasl.Mechanism](c, kgo.SASL), &dialer.Credentials{MaxPause: timeout / 2}
	for i, m := range mechanisms {
		mechanisms[i], t.probe.SASL = &mechanism{m, t.dialer.Life, credentials}, true
	}
}

type mechanism struct {
	sasl.Mechanism
	life        context.Context
	credentials *dialer.Credentials
}

func (m *mechanism) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	type opening struct {
		session sasl.Session
		message []byte
	}
	o, err := dialer.Fetch(m.life, m.credentials, func() (o opening, err error) {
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
