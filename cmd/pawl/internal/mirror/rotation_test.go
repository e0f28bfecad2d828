//go:build unix

package mirror

import (
	"bytes"
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/testlog"
)

// cuttableListener can close the connections that it has accepted.
type cuttableListener struct {
	net.Listener
	accepted sync.Map
}

func (l *cuttableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted.Store(conn, nil)
	}
	return conn, err
}

func (l *cuttableListener) cut() {
	for conn := range l.accepted.Range {
		_ = conn.(net.Conn).Close()
	}
}

func TestMirrorFollowsARotatedLogin(t *testing.T) {
	for _, c := range []struct{ mechanism, engine string }{{"PLAIN", "sarama"}, {"SCRAM-SHA-256", "sarama"}, {"SCRAM-SHA-512", "franz"}} {
		t.Run(c.mechanism, func(t *testing.T) {
			t.Parallel()
			var listener cuttableListener
			broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "a", "b"), kfake.EnableSASL(),
				kfake.Superuser(c.mechanism, "old-user", "old-user"), kfake.Superuser(c.mechanism, "new-user", "new-user"), kfake.Superuser("PLAIN", "test", "test"),
				kfake.ListenFn(func(network, address string) (_ net.Listener, err error) {
					listener.Listener, err = new(net.ListenConfig).Listen(t.Context(), network, address)
					return &listener, err
				}))
			require.NoError(t, err)
			defer broker.Close()
			cluster := mirrorCluster{broker, broker.ListenAddrs()[0]}
			properties := filepath.Join(t.TempDir(), "client.properties")
			logInAs := func(user string) {
				text := "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=" + c.mechanism + "\nsasl.username=" + user + "\nsasl.password=" + user
				require.NoError(t, os.WriteFile(properties, []byte(text), 0o600))
			}
			write := func() {
				writer := cluster.client(t, kgo.SASL(plain.Auth{User: "test", Pass: "test"}.AsMechanism()))
				require.NoError(t, writer.ProduceSync(t.Context(), kgo.StringRecord("1")).FirstErr())
			}
			rotate := sync.OnceFunc(func() {
				logInAs("new-user")
				broker.ControlKey(kmsg.SASLAuthenticate.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
					broker.KeepControl()
					refusal := r.ResponseKind().(*kmsg.SASLAuthenticateResponse)
					refusal.ErrorCode = kerr.SaslAuthenticationFailed.Code
					return refusal, nil, bytes.Contains(r.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes, []byte("old-user"))
				})
				listener.cut()
				write()
			})

			logInAs("old-user")
			write()
			_, output := cluster.mirrorUntil(t, "--from-topic a --topic b --session-timeout 6s --client-properties "+properties+" --engine "+c.engine, func(*testlog.Log) bool {
				if cluster.committed() == 1 {
					rotate()
				}
				return cluster.committed() == 2
			})
			assert.EqualValues(t, 2, cluster.committed(), output)
			if c.mechanism != "PLAIN" { // sarama has no way to give a client a new PLAIN password
				assert.NotContains(t, output, "restart")
			}
		})
	}
}

func TestMirrorFollowsANewAuthorityWithoutARestart(t *testing.T) {
	for _, engine := range []string{"sarama", "franz"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			var authority atomic.Pointer[kafkatest.Authority]
			caFile := filepath.Join(t.TempDir(), "ca.pem")
			replaceAuthority := func() {
				next, err := kafkatest.NewAuthority()
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(caFile, next.RootPEM, 0o600))
				authority.Store(next)
			}
			var listener cuttableListener
			broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "a", "b"),
				kfake.ListenFn(func(network, address string) (_ net.Listener, err error) {
					listener.Listener, err = new(net.ListenConfig).Listen(t.Context(), network, address)
					return tls.NewListener(&listener, &tls.Config{
						GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &authority.Load().Leaf, nil },
					}), err
				}))
			require.NoError(t, err)
			defer broker.Close()
			cluster := mirrorCluster{broker, broker.ListenAddrs()[0]}
			rotateAndWrite := func() {
				replaceAuthority()
				listener.cut()
				writer := cluster.client(t, kgo.DialTLSConfig(&tls.Config{RootCAs: authority.Load().Roots}))
				require.NoError(t, writer.ProduceSync(t.Context(), kgo.StringRecord("1")).FirstErr())
			}
			rotateAndWrite()
			again := sync.OnceFunc(rotateAndWrite)
			_, output := cluster.mirrorUntil(t, "--from-topic a --topic b --max-restarts 0 --tls-ca "+caFile+" --engine "+engine, func(*testlog.Log) bool {
				if cluster.committed() == 1 {
					again()
				}
				return cluster.committed() == 2
			})
			assert.EqualValues(t, 2, cluster.committed(), output)
		})
	}
}
