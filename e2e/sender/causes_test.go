package sender

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/producer"
)

// promptly is how soon a cause that no retry can mend must latch.
const promptly = 2 * time.Second

var withLogin = []kfake.Opt{kfake.EnableSASL(), kfake.Superuser("PLAIN", user, password)}

// requireRefusal checks that call fails promptly with an AUTH code, on one line
// and with no secret.
func (f *fixture) requireRefusal(code *kerr.Error, label string, call func() error) {
	f.t.Helper()
	var err error
	f.within(promptly, func() { err = call() })
	requireFailure(f.t, err, classify.Auth, classify.Fatal, label)
	assert.True(f.t, f.engine.has(err, code), "%v", err)
	for _, unwanted := range []string{password, "breaker", "\n"} {
		assert.NotContains(f.t, err.Error(), unwanted)
	}
	assert.NotContains(f.t, f.logged(), password)
}

func (f *fixture) dialError(c client) error {
	s, err := f.tryDial(f.ctx, c)
	require.Nil(f.t, s)
	return err
}

func TestWrongPasswordIsAuth(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		f.refuseLogins()
		f.requireRefusal(kerr.SaslAuthenticationFailed, "kafka_58", func() error { return f.dialError(client{password: password}) })
	}, withLogin...)
}

func TestMechanismThatIsOffIsAuth(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		f.requireRefusal(kerr.UnsupportedSaslMechanism, "kafka_33", func() error {
			return f.dialError(client{token: func() (string, error) { return password, nil }})
		})
	}, withLogin...)
}

func TestDeniedProducerIDIsAuth(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed, Count: -1})
		f.requireRefusal(kerr.ClusterAuthorizationFailed, "kafka_31", func() error { return f.dialError(client{}) })
	})
}

func TestLoginRefusedOnReconnectIsAuth(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{password: password})
		f.deliver(s, single, 0, 10)
		arrived, _ := f.hold(0)
		f.send(s, single, 10, 11)
		f.await("a record is in flight", arrived)
		f.refuseLogins()
		_, before := f.sockets()
		f.cut()
		f.requireRefusal(kerr.SaslAuthenticationFailed, "kafka_58", func() error { return s.SnapshotState(f.ctx) })
		_, after := f.sockets()
		assert.LessOrEqual(t, after-before, 12, "few attempts")
	}, withLogin...)
}

func TestLoginRefusedByTheLeaderAloneIsAuth(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		s := f.dial(client{password: password})
		f.deliver(s, topic, 0, 30)
		f.refuseLogins()
		f.ports[0].cut() // the other brokers keep their sessions, and serve metadata
		f.requireRefusal(kerr.SaslAuthenticationFailed, "kafka_58", func() error { return f.attempt(s, numbered(single, 0)) })
	}, withLogin...)
}

func TestACLRevokedMidRunIsAuth(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, single, 0, 10)
		denials := f.Fault(kfake.Fault{Topic: single, Err: kerr.TopicAuthorizationFailed, Count: -1})
		f.requireRefusal(kerr.TopicAuthorizationFailed, "kafka_29", func() error { return f.attempt(s, numbered(single, 10)) })
		assert.LessOrEqual(t, denials.Hits(), 3, "few attempts")
	})
}

// franz-go will not fail a batch of unknown fate, and would wait for metadata for ever.
func TestACLRevokedWhileABatchIsInDoubtIsAuth(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, single, 0, 10)
		doubt := f.refuse(single, kerr.RequestTimedOut, 1)
		f.refuse(single, kerr.NotLeaderForPartition, -1)
		f.send(s, single, 10, 11)
		require.NoError(t, doubt.Wait(f.ctx, 1))
		f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: single, Err: kerr.TopicAuthorizationFailed, Count: -1})
		f.requireRefusal(kerr.TopicAuthorizationFailed, "kafka_29", func() error { return s.SnapshotState(f.ctx) })
	})
}

// flood sends 100 records and returns what the barrier after them says.
func (f *fixture) flood(s *producer.NonTransactionalSender, topic string) error {
	for i := range 99 {
		_ = s.Send(f.ctx, numbered(topic, i)) // the barrier has any error too
	}
	return f.attempt(s, numbered(topic, 99))
}

func TestForbiddenTopicIsAuth(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		s := f.dial(client{})
		f.Fault(kfake.Fault{Topic: topic, Err: kerr.TopicAuthorizationFailed, Count: -1})
		f.requireRefusal(kerr.TopicAuthorizationFailed, "kafka_29", func() error { return f.flood(s, topic) })
	})
}

func TestMissingTopicLatchesAfterItsGrace(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		misspelt, deleted := f.dial(client{}), f.dial(client{})
		f.deliver(deleted, single, 0, 10)
		require.NoError(t, f.DeleteTopic(single))
		f.Fault(kfake.Fault{Topic: single, Keys: []kmsg.Key{kmsg.Metadata}, Err: kerr.UnknownTopicOrPartition, Count: -1})

		start := time.Now()
		f.send(deleted, single, 10, 11)
		for name, err := range map[string]error{"ordres": f.flood(misspelt, "ordres"), single: deleted.SnapshotState(f.ctx)} {
			failure := requireFailure(t, err, classify.SourceRead, classify.Retriable, "kafka_3")
			assert.Equal(t, name, failure.Topic)
			assert.True(t, f.engine.has(err, kerr.UnknownTopicOrPartition))
			assert.ErrorContains(t, err, "create it")
			assert.Nil(t, f.TopicInfo(name), "the sender asked for the topic to be created")
		}
		assert.WithinRange(t, time.Now(), start.Add(kafkaconn.MissingTopicTimeout), start.Add(kafkaconn.MissingTopicTimeout+2*slack))
	}, kfake.AllowAutoTopicCreation())
}

func TestClosedPortFailsDialAtOnce(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.within(promptly, func() {
			_, err := f.engine.dial(f.ctx, []string{closedPort(t), closedPort(t)}, client{})
			requireFailure(t, err, classify.SourceRead, classify.Retriable, "connection_refused")
			assert.NotContains(t, err.Error(), "\n")
		})
	})
}

func TestBrokerThatHangsUpFailsDialAsRetriable(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.set(mute)
		v := classify.Classify(f.dialError(client{}))
		assert.Equal(t, classify.SourceRead, v.Category)
		assert.Equal(t, classify.Retriable, v.Disposition, "%v", v.Err)
	})
}

func TestTokenProviderErrorsAreJudgedByTheCallersRules(t *testing.T) {
	errBusy, errExpired := errors.New("the identity provider is busy"), errors.New("the refresh token has expired")
	rules := classify.New(classify.WithSourceRule(func(err error, _ classify.Evidence) (classify.Verdict, bool) {
		return classify.Verdict{Category: classify.Auth, Disposition: classify.Fatal, Code: "expired"}, err == errExpired //nolint:errorlint // a rule sees each cause
	}))
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.acceptTokens()
		var answer atomic.Pointer[error]
		answer.Store(new(error))
		s := f.dial(client{token: func() (string, error) { return "token", *answer.Load() }}, producer.WithClassifier(rules))
		f.deliver(s, topic, 0, 10)

		answer.Store(&errBusy)
		f.cut()
		f.send(s, topic, 10, 20)
		f.eventually("the sender has waited a while for a token", func() bool {
			require.NoError(t, s.Err())
			st := s.Stats()
			return st.OldestPendingAge > outage && errors.Is(st.LastCause, errBusy)
		})
		answer.Store(&errExpired)
		f.within(promptly, func() { requireFailure(t, s.SnapshotState(f.ctx), classify.Auth, classify.Fatal, "expired") })
	})
}

// selfSigned returns a certificate for the loopback address, and a client's trust in it.
func selfSigned(t *testing.T) (*tls.Certificate, *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, &tls.Config{RootCAs: roots}
}

func TestUnknownCertificateIsFatal(t *testing.T) {
	t.Parallel()
	known, trusting := selfSigned(t)
	unknown, wary := selfSigned(t)
	for _, e := range []kafkaEngine{saramaEngine, franzEngine} {
		t.Run(e.name, func(t *testing.T) {
			var impostor atomic.Value // the address that shows the unknown certificate
			f := on(t, e, kfake.TLS(&tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				if impostor.Load() == hello.Conn.LocalAddr().String() {
					return unknown, nil
				}
				return known, nil
			}}))
			f.within(promptly, func() {
				requireFailure(t, f.dialError(client{tls: wary}), classify.SourceRead, classify.Fatal, "tls_certificate")
			})

			s := f.dial(client{tls: trusting})
			f.deliver(s, topic, 0, 30)
			impostor.Store(f.ports[0].Addr().String())
			f.ports[0].cut()
			f.within(promptly, func() {
				requireFailure(t, f.attempt(s, numbered(single, 0)), classify.SourceRead, classify.Fatal, "tls_certificate")
			})
		})
	}
}
