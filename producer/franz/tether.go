package franz

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/probe"
	"github.com/pawl/pawl/internal/delivery/engine"
)

// tetherConnections returns the options that make the client and its connections
// end with life, even if the caller's dialer ignores its context.
// They go behind the sender's gate.
func tetherConnections(life context.Context, cfg *config, s *engine.Settings) []kgo.Opt {
	s.Destination.Compresses = setting[kgo.Compressor](cfg, kgo.WithCompressor) != nil
	s.Destination.Rewrites = slices.ContainsFunc(setting[[]kgo.Hook](cfg, kgo.WithHooks), func(h kgo.Hook) bool {
		_, ok := h.(kgo.HookProduceRecordBuffered)
		return ok
	})
	tethered := &dialer.Dialer{
		Life:   life,
		Gate:   s.Destination.Gate,
		Open:   setting[func(context.Context, string, string) (net.Conn, error)](cfg, kgo.Dialer),
		Report: func(error) {}, // the watcher's hooks hear more, and know the broker
	}
	s.Destination.Probe = &probe.Client{Open: tethered.Open, SASL: len(setting[[]sasl.Mechanism](cfg, kgo.SASL)) > 0}
	if secure := setting[*tls.Config](cfg, kgo.DialTLSConfig); secure != nil { // the caller then has no dialer
		s.Destination.Probe.Open, s.Destination.Probe.TLS = nil, secure
		timeout := setting[time.Duration](cfg, kgo.DialTimeout)
		tethered.Open = dialer.WithTLS((&net.Dialer{Timeout: timeout}).DialContext, secure, timeout)
	}
	silent := new(silences)
	return []kgo.Opt{
		kgo.WithContext(life),
		kgo.WithHooks(silent),
		kgo.DialTLSConfig(nil), // Open does the TLS, and franz-go refuses to have both
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			if err := silent.recent(address); err != nil {
				return nil, err
			}
			conn, err := tethered.DialContext(ctx, network, address)
			return conn, retried(err)
		}),
	}
}

// tetherSASL returns the caller's mechanisms, made to end with life. Mechanisms
// can only be added, and franz-go takes the first that fits, so this option goes
// before the caller's.
func tetherSASL(life context.Context, cfg *config) kgo.Opt {
	var tethered []sasl.Mechanism
	credentials := &dialer.Credentials{MaxPause: setting[time.Duration](cfg, kgo.DialTimeout) / 2}
	for _, m := range setting[[]sasl.Mechanism](cfg, kgo.SASL) {
		tethered = append(tethered, mechanism{m, life, credentials})
	}
	return kgo.SASL(tethered...)
}

type mechanism struct {
	sasl.Mechanism
	life        context.Context
	credentials *dialer.Credentials
}

func (m mechanism) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	type opening struct {
		session sasl.Session
		message []byte
	}
	o, err := dialer.Fetch(m.life, m.credentials, func() (o opening, err error) {
		o.session, o.message, err = m.Mechanism.Authenticate(ctx, host)
		return o, err
	})
	return o.session, o.message, retried(err)
}

// temporary is an error that franz-go retries.
type temporary struct{ error }

func (t temporary) Unwrap() error { return t.error }
func (temporary) Temporary() bool { return true }

// retried keeps franz-go from failing records over an error that it does not know,
// from a proxy or a token provider. The watcher latches those that are FATAL.
func retried(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); err == nil || ok && op.Op == "dial" {
		return err
	}
	return temporary{err}
}
