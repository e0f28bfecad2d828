//go:build e2e && unix

package kafka

import (
	"crypto/tls"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

// newUser returns the client of a new SCRAM user, who may do nothing yet.
func newUser(t *testing.T, c *kafkatest.Cluster) clientConfig {
	t.Helper()
	client := clientConfig{addrs: c.Addrs(kafkatest.SASL), mechanism: sarama.SASLTypeSCRAMSHA256, user: uniqueName(), password: uniqueName()}
	require.NoError(t, c.AddUser(testContext(t), client.user, client.password))
	return client
}

// actAs makes the jobs log in as a user, and returns an ACL for each job's topic.
func (js jobs) actAs(user clientConfig, op kmsg.ACLOperation) []kafkatest.ACL {
	var acls []kafkatest.ACL
	for _, j := range js {
		j.client = user
		acls = append(acls, kafkatest.TopicACL(user.user, op, j.topic))
	}
	return acls
}

func TestRefusedConnection(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	stranger, err := kafkatest.NewAuthority()
	require.NoError(t, err)
	plain := clientConfig{addrs: c.Addrs(kafkatest.SASL), mechanism: sarama.SASLTypePlaintext, user: kafkatest.PlainUser, password: kafkatest.PlainPassword}
	scram := newUser(t, c)
	mutual := clientConfig{addrs: c.Addrs(kafkatest.TLS), tls: c.TLSConfig()}

	const wrongPassword = "not-the-password"
	mistype := func(c *clientConfig) { c.password = wrongPassword }
	present := func(cert *tls.Certificate) func(*clientConfig) {
		return func(c *clientConfig) {
			// Left to choose, Go withholds a certificate from a CA that the server did not name.
			c.tls.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
		}
	}
	for _, tc := range []struct {
		name  string
		good  clientConfig
		spoil func(*clientConfig)
		want  failure
	}{
		{"wrong PLAIN password", plain, mistype, loginRefused(kerr.SaslAuthenticationFailed)},
		{"wrong SCRAM password", scram, mistype, loginRefused(kerr.SaslAuthenticationFailed)},
		{"mechanism not enabled", scram, func(c *clientConfig) { c.mechanism = sarama.SASLTypeSCRAMSHA512 }, loginRefused(kerr.UnsupportedSaslMechanism)},
		{"unknown CA", mutual, func(c *clientConfig) { c.tls.RootCAs = stranger.Roots }, failure{category: classify.SourceRead, disposition: classify.Fatal}},
		{"rejected client certificate", mutual, present(&stranger.Leaf), loginRefused(nil)},
		{"no client certificate", mutual, present(&tls.Certificate{}), loginRefused(nil)},
	} {
		t.Run(tc.name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, e kafkaEngine) {
				j := newJob(t, c, e, newTopic(t, c, kafkatest.Topic{}), 100)
				require.NoError(t, c.Grant(j.ctx, kafkatest.TopicACL(scram.user, kmsg.ACLOperationWrite, j.topic)))
				j.client = tc.good
				j.client.tls = tc.good.tls.Clone()
				tc.spoil(&j.client)

				err := j.run()
				tc.want.check(t, e, err)
				assert.NotContains(t, err.Error(), wrongPassword)
				assert.Zero(t, j.checkpoint())
				assert.Zero(t, j.keptThePromise().Found)

				j.client = tc.good
				j.resume()
			})
		})
	}
}

func TestUserDeletedMidRun(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	user, js := newUser(t, c), newJobs(t, c, kafkatest.Topic{Partitions: 3})
	require.NoError(t, c.Grant(ctx, js.actAs(user, kmsg.ACLOperationWrite)...))
	js.start()

	require.NoError(t, c.DeleteUser(ctx, user.user))
	js.each((*job).advance) // Kafka checks a credential only when a connection opens
	c.CutConnections()
	js.fail(loginRefused(kerr.SaslAuthenticationFailed))
	js.each(func(j *job) { j.keptThePromise() })

	require.NoError(t, c.AddUser(ctx, user.user, user.password))
	js.each((*job).resume)
}

func TestWriteACLRevokedMidRun(t *testing.T) {
	t.Parallel()
	c, ctx := cluster(t), testContext(t)
	spec := kafkatest.Topic{Partitions: 3}
	user, js, carelessTopic := newUser(t, c), newJobs(t, c, spec), newTopic(t, c, spec)
	write := append(js.actAs(user, kmsg.ACLOperationWrite), kafkatest.TopicACL(user.user, kmsg.ACLOperationWrite, carelessTopic))
	require.NoError(t, c.Grant(ctx, append(js.actAs(user, kmsg.ACLOperationDescribe), write...)...))
	js.start()
	careless := startNaive(t, c, carelessTopic, user)

	require.NoError(t, c.Revoke(ctx, write...))
	js.fail(denied)
	js.each(func(j *job) { assert.Positive(t, j.keptThePromise().Pending.Count) })
	careless.stumble()
	careless.caught()

	require.NoError(t, c.Grant(ctx, write...))
	js.each((*job).resume)
}

// Write implies Describe, so a user loses Describe only along with Write. The
// refusal then also comes in the metadata, which is all that a restart gets to see.
func TestDescribeACLRevokedMidRun(t *testing.T) {
	t.Parallel()
	c, ctx := cluster(t), testContext(t)
	user, js := newUser(t, c), newJobs(t, c, kafkatest.Topic{Partitions: 3})
	write, describe := js.actAs(user, kmsg.ACLOperationWrite), js.actAs(user, kmsg.ACLOperationDescribe)
	require.NoError(t, c.Grant(ctx, append(write, describe...)...))
	js.start()

	require.NoError(t, c.Revoke(ctx, describe...))
	js.each((*job).advance)
	require.NoError(t, c.Revoke(ctx, write...))
	js.fail(denied)
	restartsFail := func(want failure) {
		for _, j := range js {
			stored := j.checkpoint()
			want.check(t, j.engine, j.run())
			assert.Equal(t, stored, j.checkpoint())
			j.keptThePromise()
		}
	}

	// A user who may write to no topic at all is not even given a producer ID.
	noProducerID := denied
	noProducerID.code = kerr.ClusterAuthorizationFailed
	restartsFail(noProducerID)
	require.NoError(t, c.Grant(ctx, kafkatest.TopicACL(user.user, kmsg.ACLOperationWrite, "another-topic")))
	restartsFail(denied)

	require.NoError(t, c.Grant(ctx, write...))
	js.each((*job).resume)
}
