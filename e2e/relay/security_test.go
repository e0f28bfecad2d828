//go:build unix

package relay

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const password = "pä,ss=w0rd\u00a0" // SASLprep would change it, and Kafka applies none

// selfSigned writes NAME.pem and NAME.key, for loopback and for broker.test.
func (w *workspace) selfSigned(name string) (tls.Certificate, *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(w, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"broker.test"},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(w, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(w, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	w.write(name+".pem", string(certificate))
	w.write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certificate)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, pool
}

func TestTLS(t *testing.T) {
	t.Parallel()
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			w := newWorkspace(t)
			w.addOrders(file, 1, 10)
			server, _ := w.selfSigned("server")
			_, clients := w.selfSigned("client")
			oneWay := newBroker(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{server}}))
			mutual := newBroker(t, kfake.ClusterID("mutual"),
				kfake.TLS(&tls.Config{Certificates: []tls.Certificate{server}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients}))
			relay := func(status int, b broker, flags ...string) string {
				return w.run(status, b.relay(file, append(flags, "--engine", engine, "--verify", "--max-restarts", "0")...)...)
			}

			assert.Contains(t, relay(3, oneWay), "--tls")
			assert.Contains(t, relay(3, oneWay, "--tls-ca", "client.pem"), "unknown authority")
			assert.Contains(t, relay(3, oneWay, "--tls-ca", "server.pem", "--tls-server-name", "other.test"), "not other.test")
			relay(3, mutual, "--tls-ca", "server.pem")
			assert.Zero(t, oneWay.count()+mutual.count())

			relay(0, oneWay, "--tls-ca", "server.pem", "--tls-server-name", "broker.test")
			relay(0, mutual, "--tls-ca", "server.pem", "--tls-cert", "client.pem", "--tls-key", "client.key", "--stream", "mutual")
			assert.Equal(t, 10, oneWay.count())
			assert.Equal(t, 10, mutual.count())
		})
	}
}

func TestSASL(t *testing.T) {
	t.Parallel()
	for _, engine := range engines {
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
			t.Run(engine+"/"+mechanism, func(t *testing.T) {
				w, b := newWorkspace(t), newBroker(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "relay", password))
				args := b.relay(file, "--engine", engine, "--sasl-mechanism", mechanism, "--sasl-user", "relay", "--verify")
				w.addOrders(file, 1, 10)
				w.env = []string{"PAWL_SASL_PASSWORD=" + password}
				output := w.run(0, args...)

				w.addOrders(file, 11, 20)
				w.env = []string{"PAWL_SASL_PASSWORD=the file wins"}
				w.write("password", password+"\r\n")
				output += w.run(0, append(args, "--sasl-password-file", "password")...)
				assert.Equal(t, 20, b.count())

				// kfake hangs up on a wrong password, where Kafka answers like this.
				b.ControlKey(int16(kmsg.SASLAuthenticate), func(request kmsg.Request) (kmsg.Response, error, bool) {
					b.KeepControl()
					reply := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
					reply.ErrorCode = kerr.SaslAuthenticationFailed.Code
					return reply, nil, true
				})
				output += w.run(3, append(args, "--sasl-password-file", "password")...)
				assert.Contains(t, output, "category=AUTH")
				assert.NotContains(t, output, "restart")
				assert.NotContains(t, output, "w0rd")
			})
		}
	}
}
