//go:build unix

package group

import (
	"bytes"
	"crypto/tls"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

type scramClient struct{ *scram.ClientConversation }

func (c *scramClient) Begin(user, password, authzID string) error {
	client, err := scram.SHA512.NewClient(user, password, authzID)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}

// securedWorld asks for a client's certificate and for SCRAM. It returns a member that has both.
func securedWorld(t *testing.T) (*world, spec) {
	authority, err := kafkatest.NewAuthority()
	require.NoError(t, err)
	mutual := &tls.Config{
		Certificates: []tls.Certificate{authority.Leaf}, RootCAs: authority.Roots,
		ClientCAs: authority.Roots, ClientAuth: tls.RequireAndVerifyClientCert,
	}
	w := newWorld(t, kfake.TLS(mutual), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "user", "password"))
	w.login = []kgo.Opt{kgo.DialTLSConfig(mutual), kgo.SASL(franzscram.Auth{User: "user", Pass: "password"}.AsSha512Mechanism())}
	s := spec{sender: producer.NewConfig(), tune: func(c *sarama.Config) {
		c.Net.TLS.Enable, c.Net.TLS.Config = true, mutual
		login := &c.Net.SASL
		login.Enable, login.Mechanism, login.User, login.Password = true, sarama.SASLTypeSCRAMSHA512, "user", "password"
		login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return new(scramClient) }
	}}
	s.tune(s.sender)
	return w, s
}

func TestMemberReadsOverMutualTLSAndSCRAM(t *testing.T) {
	w, s := securedWorld(t)
	w.write(3)
	m := w.join(s)
	m.untilCommitted(all(3))
	m.stop()
	assert.Equal(t, values(0, 3), w.found(output))
	assert.Empty(t, w.GroupInfo(groupID).Members, "it has left")
}

func TestMemberRefusesABrokerThatItDoesNotTrust(t *testing.T) {
	w, s := securedWorld(t)
	stranger, err := kafkatest.NewAuthority()
	require.NoError(t, err)
	s.source = []group.Option{group.WithCredentials(func(c *sarama.Config) { c.Net.TLS.Config = &tls.Config{RootCAs: stranger.Roots} })}
	w.join(s).fails(pawl.CodeSourceFailed, "tls_certificate", classify.Fatal)
}

// tokens stands in for a token service and for the brokers' OAUTHBEARER, which kfake lacks.
type tokens struct {
	current atomic.Pointer[string] // nil while the service is down
	logins  atomic.Int32
}

func (p *tokens) Token() (*sarama.AccessToken, error) {
	if token := p.current.Load(); token != nil {
		return &sarama.AccessToken{Token: *token}, nil
	}
	return nil, errors.New("the token service is down")
}

// tokenWorld returns a member that has read one message from each partition, with the token "valid".
func tokenWorld(t *testing.T) (*member, *tokens) {
	w, p := newWorld(t), new(tokens)
	p.current.Store(new("valid"))
	w.ControlKey(kmsg.SASLHandshake.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		return r.ResponseKind(), nil, true
	})
	w.ControlKey(kmsg.SASLAuthenticate.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		p.logins.Add(1)
		response := r.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		if !bytes.Contains(r.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes, []byte("auth=Bearer valid")) {
			response.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		return response, nil, true
	})
	w.write(1)
	m := w.join(spec{tune: func(c *sarama.Config) {
		c.Net.SASL.Enable, c.Net.SASL.Mechanism, c.Net.SASL.TokenProvider = true, sarama.SASLTypeOAuth, p
	}})
	m.untilCommitted(all(1))
	return m, p
}

// expire hangs up on the next request of this kind, as Kafka does when a connection's login has expired.
func (w *world) expire(key kmsg.Key) {
	w.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errors.New("expired"), true })
}

func TestMemberLogsInAgainWithoutLosingItsSession(t *testing.T) {
	m, p := tokenWorld(t)
	for i, key := range []kmsg.Key{kmsg.Heartbeat, kmsg.Fetch, kmsg.OffsetCommit} {
		logins := p.logins.Load()
		m.expire(key)
		m.write(1)
		m.untilCommitted(all(int64(i + 2)))
		m.until("it had logged in again", func() bool { return p.logins.Load() > logins })
	}
	m.stop()
	assert.Len(t, m.log.With("joined the group"), 1)
	assert.Equal(t, values(0, 4), m.found(output))
}

func TestMemberOutlastsATokenServiceThatIsDown(t *testing.T) {
	m, p := tokenWorld(t)
	p.current.Store(nil)
	m.expire(kmsg.Fetch)
	m.untilLogged("the token service is down", 1)
	p.current.Store(new("valid"))
	m.write(1)
	m.untilCommitted(all(2))
	m.stop()
}

func TestMemberStopsWhenItsNextTokenIsRefused(t *testing.T) {
	m, p := tokenWorld(t)
	p.current.Store(new("revoked"))
	m.expire(kmsg.Fetch)
	m.fails(pawl.CodeSourceFailed, "kafka_58", classify.Fatal)
	assert.NotContains(t, m.err.Error(), "revoked")
}
