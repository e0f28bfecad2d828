package dialer

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// WithTLS returns a DialFunc that shakes hands, within timeout, on what open returns.
// Unless cfg names a server, that is the address's host. cfg.VerifyConnection is told that
// name even if it is an IP address, which crypto/tls leaves out.
func WithTLS(open DialFunc, cfg *tls.Config, timeout time.Duration) DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		own := cfg.Clone()
		if own.ServerName == "" {
			own.ServerName, _, _ = net.SplitHostPort(address) // open reports a bad address
		}
		if cfg.VerifyConnection != nil {
			own.VerifyConnection = func(state tls.ConnectionState) error {
				state.ServerName = own.ServerName
				return cfg.VerifyConnection(state)
			}
		}
		raw, err := open(ctx, network, address)
		if err != nil {
			return nil, err
		}
		secured := tls.Client(raw, own)
		_ = raw.SetDeadline(time.Now().Add(timeout)) // a proxy's connection may have no deadlines
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, err
		}
		_ = raw.SetDeadline(time.Time{})
		return secured, nil
	}
}
