package classify_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStandardLibraryValues(t *testing.T) {
	path := func(err error) error { return &fs.PathError{Op: "open", Path: "key.pem", Err: err} }
	_, missing := os.ReadFile(filepath.Join(t.TempDir(), "missing"))
	check(t, nil, []fixture{
		{"canceled", context.Canceled, oursUnknown, "canceled"},
		{"our deadline", context.DeadlineExceeded, oursUnknown, "deadline_exceeded"},
		{"a socket's deadline", os.ErrDeadlineExceeded, readRetry, "timeout"},
		{"refused", syscall.ECONNREFUSED, readRetry, "connection_refused"},
		{"reset", dial(os.NewSyscallError("read", syscall.ECONNRESET)), readRetry, "connection_reset"},
		{"broken pipe", syscall.EPIPE, readRetry, "connection_reset"},
		{"timed out", syscall.ETIMEDOUT, readRetry, "timeout"},
		{"an Errno is not the network", syscall.EINVAL, oursUnknown, "unknown"},
		{"no such host", dial(&net.DNSError{IsNotFound: true}), readRetry, "dns"},
		{"listen", &net.OpError{Op: "listen", Err: syscall.EADDRINUSE}, oursUnknown, "unknown"},
		{"no descriptors", dial(syscall.EMFILE), oursUnknown, "too_many_files"},
		{"disk full", path(syscall.ENOSPC), oursUnknown, "disk_full"},
		{"disk broken", path(syscall.EIO), oursUnknown, "io_error"},
		{"missing file", missing, oursFatal, "file_not_found"},
		{"unreadable file", path(syscall.EACCES), oursFatal, "file_permission"},
		{"end of a file", io.EOF, oursUnknown, "unknown"},
		{"end of a connection", dial(wrap(io.ErrUnexpectedEOF)), readRetry, "eof"},
		{"wrong host name", x509.HostnameError{}, readFatal, "tls_certificate"},
		{"expired", x509.CertificateInvalidError{}, readFatal, "tls_certificate"},
		{"no roots", &tls.CertificateVerificationError{Err: x509.SystemRootsError{}}, oursFatal, "tls_no_roots"},
	})
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestRealConnections(t *testing.T) {
	silent := listen(t).Addr().String()
	connect := func(ctx context.Context, d net.Dialer) error {
		_, err := d.DialContext(ctx, "tcp", silent)
		return err
	}
	get := func(scheme string, c *http.Client) error {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, scheme+"://"+silent, nil)
		require.NoError(t, err)
		_, err = c.Do(req) //nolint:bodyclose // there is never a response
		return err
	}
	canceled, cancel := context.WithCancel(t.Context())
	cancel()

	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", silent)
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	_, closed := conn.Read(make([]byte, 1))

	const short = 20 * time.Millisecond
	check(t, nil, []fixture{
		{"dial timeout", connect(t.Context(), net.Dialer{Deadline: time.Unix(1, 0)}), readRetry, "timeout"},
		{"dial canceled", connect(canceled, net.Dialer{}), oursUnknown, "canceled"},
		{"we closed it", closed, oursUnknown, "socket_closed"},
		{"client timeout", get("http", &http.Client{Transport: &http.Transport{}, Timeout: short}), readRetry, "timeout"},
		{"handshake timeout", get("https", &http.Client{Transport: &http.Transport{TLSHandshakeTimeout: short}}), readRetry, "timeout"},
	})
}

// exchange runs a TLS client against serve, and returns the client's error.
// The server's socket stays open, since a reset could overtake its alert.
func exchange(t *testing.T, client *tls.Config, serve func(net.Conn)) error {
	t.Helper()
	l := listen(t)
	raw, err := new(net.Dialer).DialContext(t.Context(), "tcp", l.Addr().String())
	require.NoError(t, err)
	peer, err := l.Accept()
	require.NoError(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		serve(peer)
	}()
	_, err = tls.Client(raw, client).Read(make([]byte, 1))
	require.NoError(t, raw.Close())
	<-done
	require.NoError(t, peer.Close())
	return err
}

func TestRealTLS(t *testing.T) {
	issuer := httptest.NewUnstartedServer(nil)
	issuer.Config.ErrorLog = log.New(io.Discard, "", 0)
	issuer.StartTLS()
	issuer.Close()
	certificates, roots := issuer.TLS.Certificates, x509.NewCertPool()
	roots.AddCert(issuer.Certificate())

	client := func(roots *x509.CertPool, version uint16, own ...tls.Certificate) *tls.Config {
		return &tls.Config{ServerName: "127.0.0.1", RootCAs: roots, MinVersion: tls.VersionTLS12, MaxVersion: version, Certificates: own}
	}
	mutual := func(conn net.Conn) {
		_ = tls.Server(conn, &tls.Config{
			MinVersion: tls.VersionTLS12, Certificates: certificates,
			ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(),
		}).HandshakeContext(t.Context())
	}
	reply := func(bytes string) func(net.Conn) {
		return func(conn net.Conn) { _, _ = io.WriteString(conn, bytes) }
	}
	const fatalAlert = "\x15\x03\x03\x00\x02\x02"
	modern := client(roots, tls.VersionTLS13)
	check(t, nil, []fixture{
		{"no client certificate", exchange(t, modern, mutual), authn, "tls_alert_116"},
		{"the same under TLS 1.2", exchange(t, client(roots, tls.VersionTLS12), mutual), readUnknown, "tls_alert_other"},
		{"an untrusted client", exchange(t, client(roots, tls.VersionTLS13, certificates...), mutual), authn, "tls_alert_48"},
		{"an untrusted server", exchange(t, client(x509.NewCertPool(), tls.VersionTLS13), mutual), readFatal, "tls_certificate"},
		{"bad_certificate", exchange(t, modern, reply(fatalAlert+"\x2a")), authn, "tls_alert_42"},
		{"access_denied", exchange(t, modern, reply(fatalAlert+"\x31")), authz, "tls_alert_49"},
		{"a plaintext server", exchange(t, modern, reply("HTTP/1.1 400 Bad Request\r\n")), readFatal, "tls_not_spoken"},
	})
}
