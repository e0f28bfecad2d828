package dialer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
)

// probeTimeout bounds all the questions of Explain together.
const probeTimeout = 3 * time.Second

// finding is a reason why an address can never work.
type finding struct {
	code  string
	cause error // completes a sentence that starts with the address
}

// explained is a connection's failure together with a finding's cause. The cause is matched by
// errors.Is only, so that it has no say in the failure's verdict.
type explained struct {
	error
	cause error
}

func (e explained) Unwrap() error        { return e.error }
func (e explained) Is(target error) bool { return errors.Is(e.cause, target) }

// Explain returns err, the failure of a first connection to brokers, with its cause if the brokers show
// one. A broker hangs up on a client that has the wrong port or security settings, just as one that is
// restarting does. The result is FATAL only if no address can ever work: one that is merely down may be
// the right one. Explain needs no Life, and sends no credential but a TLS certificate.
func (d *Dialer) Explain(ctx context.Context, brokers []string, err error) error {
	const unsupportedVersion = "kafka_35" // as a controller says of a broker's requests
	if v := classify.Classify(err); err == nil || ctx.Err() != nil || v.Disposition == classify.Fatal && v.Code != unsupportedVersion {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	findings := make([]*finding, len(brokers))
	var probes sync.WaitGroup
	for i, address := range brokers {
		probes.Go(func() { findings[i] = d.examine(ctx, address) })
	}
	probes.Wait()

	i := slices.IndexFunc(findings, func(f *finding) bool { return f != nil })
	if i < 0 {
		return err
	}
	err = explained{fmt.Errorf("%w; %s %s", err, brokers[i], findings[i].cause.Error()), findings[i].cause}
	if slices.Contains(findings, nil) {
		return err
	}
	return fault.Pin(err, classify.Verdict{Disposition: classify.Fatal, Code: findings[i].code, Target: brokers[i]})
}

// examine returns a finding only on an answer that a broker in trouble never gives, and otherwise nil.
func (d *Dialer) examine(ctx context.Context, address string) *finding {
	with := func(cfg *tls.Config) *Dialer {
		return &Dialer{Life: ctx, Open: d.Open, TLS: cfg, Timeout: probeTimeout}
	}
	// This goes first, since a broker may take a TLS hello for the start of a huge request, and wait.
	isBroker, err := ask(with(nil), address, takesRecords)
	if d.TLS != nil {
		if err == nil {
			return &finding{"tls_not_spoken", errors.New("does not use TLS: turn TLS off, or use the brokers' TLS port")}
		}
		isBroker, err = ask(with(d.TLS), address, takesRecords)
	}
	switch {
	case err == nil && !isBroker:
		return &finding{"not_a_broker", errors.New("takes no records, so it is probably a controller's port: use a broker's")}
	case err == nil && !d.SASL:
		if _, err := ask(with(d.TLS), address, clusterID); err == nil {
			return nil
		}
		if offered, err := ask(with(d.TLS), address, saslMechanisms); err == nil && len(offered) > 0 {
			return &finding{"sasl_required", fmt.Errorf("%w, with one of %q", fault.ErrNeedsSASL, strings.Join(offered, ", "))}
		}
	case err != nil && d.TLS == nil && speaksTLS(with(&tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}), address):
		return &finding{"tls_required", fault.ErrNeedsTLS}
	case errors.Is(err, errMalformed):
		return &finding{"not_a_broker", errors.New("does not speak Kafka's protocol: check the address")}
	}
	return nil
}

// speaksTLS takes a dialer that trusts no certificate. To be shown one, or to get an alert, is proof enough.
func speaksTLS(d *Dialer, address string) bool {
	_, err := ask(d, address, takesRecords)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "remote error"
	}
	_, shown := errors.AsType[*tls.CertificateVerificationError](err)
	return shown
}

// ask puts question on a new connection.
func ask[T any](d *Dialer, address string, question func(io.ReadWriter) (T, error)) (answer T, err error) {
	conn, err := d.Dial("tcp", address)
	if err != nil {
		return answer, err
	}
	defer conn.Close() //nolint:errcheck // the answer is all that counts
	return question(conn)
}
