// Package probe finds out why a first connection failed. A broker hangs up on a client
// that has the wrong port or security settings, just as one that is restarting does.
package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/wire"
	"github.com/pawl/pawl/internal/fault"
)

// timeout bounds all the questions together.
const timeout = 3 * time.Second

// Client is how a client connects. Its probes send no credential but a TLS certificate.
type Client struct {
	// Open connects as the client does, beneath any TLS. Nil means a net.Dialer.
	Open dialer.DialFunc
	// TLS is nil for plain text.
	TLS  *tls.Config
	SASL bool
}

// finding is a reason why an address can never work.
type finding struct {
	code  string
	cause error // completes a sentence that starts with the address
}

// explained is a connection's failure together with a finding's cause.
type explained struct {
	error
	cause error
}

func (e explained) Unwrap() error        { return e.error }
func (e explained) Is(target error) bool { return errors.Is(e.cause, target) }

// Explain returns err, the failure of a first connection to brokers, with its cause if
// the brokers show one. The result is FATAL only if no address can ever work: one that
// is merely down may be the right one.
func (c Client) Explain(ctx context.Context, brokers []string, err error) error {
	const unsupportedVersion = "kafka_35" // as a controller says of a broker's requests
	if v := classify.Classify(err); err == nil || ctx.Err() != nil || v.Disposition == classify.Fatal && v.Code != unsupportedVersion {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	findings := make([]finding, len(brokers))
	var probes sync.WaitGroup
	for i, address := range brokers {
		probes.Go(func() { findings[i] = c.examine(ctx, address) })
	}
	probes.Wait()

	first, hopeless := -1, true
	for i, f := range findings {
		if f.code == "" {
			hopeless = false
		} else if first < 0 {
			first = i
		}
	}
	if first < 0 {
		return err
	}
	// The finding is matched by errors.Is only, so that it has no say in err's verdict.
	err = explained{fmt.Errorf("%w; %s %s", err, brokers[first], findings[first].cause.Error()), findings[first].cause}
	if !hopeless {
		return err
	}
	return fault.Pin(err, classify.Verdict{Disposition: classify.Fatal, Code: findings[first].code, Target: brokers[first]})
}

// examine returns a finding only on an answer that a broker in trouble never gives.
func (c Client) examine(ctx context.Context, address string) finding {
	var takesRecords bool
	versions := func(conn net.Conn) (err error) {
		takesRecords, err = wire.TakesRecords(conn)
		return err
	}
	// This goes first, since a broker may take a TLS hello for the start of a huge request, and wait.
	if c.TLS != nil && c.ask(ctx, address, nil, versions) == nil {
		return finding{"tls_not_spoken", errors.New("does not use TLS: turn TLS off, or use the brokers' TLS port")}
	}
	switch err := c.ask(ctx, address, c.TLS, versions); {
	case err == nil && !takesRecords:
		return finding{"not_a_broker", errors.New("takes no records, so it is probably a controller's port: use a broker's")}
	case err == nil && !c.SASL:
		return c.examineLogin(ctx, address)
	case err == nil:
	case c.TLS == nil && c.speaksTLS(ctx, address):
		return finding{"tls_required", fault.ErrNeedsTLS}
	case errors.Is(err, wire.ErrMalformed):
		return finding{"not_a_broker", errors.New("does not speak Kafka's protocol: check the address")}
	}
	return finding{}
}

// examineLogin finds a listener that wants the login that the client lacks.
func (c Client) examineLogin(ctx context.Context, address string) finding {
	if c.ask(ctx, address, c.TLS, func(conn net.Conn) error { _, err := wire.ClusterID(conn); return err }) == nil {
		return finding{}
	}
	var mechanisms []string
	err := c.ask(ctx, address, c.TLS, func(conn net.Conn) (err error) {
		mechanisms, err = wire.Mechanisms(conn)
		return err
	})
	if err != nil || len(mechanisms) == 0 {
		return finding{}
	}
	return finding{"sasl_required", fmt.Errorf("%w, with one of %q", fault.ErrNeedsSASL, strings.Join(mechanisms, ", "))}
}

// speaksTLS trusts no certificate. To be shown one, or to get an alert, is proof enough.
func (c Client) speaksTLS(ctx context.Context, address string) bool {
	err := c.ask(ctx, address, &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}, func(net.Conn) error { return nil })
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "remote error"
	}
	_, shown := errors.AsType[*tls.CertificateVerificationError](err)
	return shown
}

// ask runs question on a new connection, which ends with ctx.
func (c Client) ask(ctx context.Context, address string, secure *tls.Config, question func(net.Conn) error) error {
	open := c.Open
	if open == nil {
		open = new(net.Dialer).DialContext
	}
	if secure != nil {
		open = dialer.WithTLS(open, secure, timeout)
	}
	conn, err := (&dialer.Dialer{Life: ctx, Open: open}).Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // the answer is all that counts
	return question(conn)
}
