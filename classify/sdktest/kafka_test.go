package sdktest

import (
	"errors"
	"testing"

	"github.com/IBM/sarama"
	"github.com/eapache/go-resiliency/breaker"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pawl/pawl/classify"
)

// loginRefused returns the address of a broker that answers every login with
// code 58 and message.
func loginRefused(t *testing.T, message string) string {
	t.Helper()
	const saslHandshake, apiVersions, saslAuthenticate = 17, 18, 36
	broker := sarama.NewMockBrokerAddr(t, 1, "127.0.0.1:0")
	t.Cleanup(broker.Close)
	broker.SetHandlerByMap(map[string]sarama.MockResponse{
		"ApiVersionsRequest": sarama.NewMockApiVersionsResponse(t).SetApiKeys([]sarama.ApiVersionsResponseKey{
			{ApiKey: saslHandshake, MaxVersion: 1}, {ApiKey: apiVersions, MaxVersion: 2}, {ApiKey: saslAuthenticate},
		}),
		"SaslHandshakeRequest": sarama.NewMockSaslHandshakeResponse(t).
			SetEnabledMechanisms([]string{sarama.SASLTypePlaintext, sarama.SASLTypeOAuth}),
		"SaslAuthenticateRequest": sarama.NewMockWrapper(&sarama.SaslAuthenticateResponse{
			Err: sarama.ErrSASLAuthenticationFailed, ErrorMessage: &message,
		}),
	})
	return broker.Addr()
}

type failingTokens struct{ err error }

func (f failingTokens) Token() (*sarama.AccessToken, error) { return nil, f.err }

func dialSarama(addr string, tokens sarama.AccessTokenProvider) error {
	config := sarama.NewConfig()
	config.Version = sarama.V1_0_0_0
	config.Metadata.Retry.Max = 0
	config.Net.SASL.Enable = true
	config.Net.SASL.User, config.Net.SASL.Password = "id", "secret"
	if tokens != nil {
		config.Net.SASL.Mechanism, config.Net.SASL.TokenProvider = sarama.SASLTypeOAuth, tokens
	}
	_, err := sarama.NewClient([]string{addr}, config)
	return err
}

func pingFranz(t *testing.T, addr string) error {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.MaxVersions(kversion.V2_0_0()), kgo.SASL(plain.Auth{User: "id", Pass: "secret"}.AsMechanism()))
	require.NoError(t, err)
	defer client.Close()
	return client.Ping(t.Context())
}

func TestKafkaLogin(t *testing.T) {
	for _, tc := range []struct{ message, want, code string }{
		{"Authentication failed: Invalid username or password", authn, "kafka_58"},
		{"[7d0ab893]: Access denied", unspecified, "kafka_58_access_denied"},
		{"[446c81dc]: Session too short", oursRetry, "kafka_58_reauthentication"},
		{"[446c81dc]: Too many connects", readRetry, "kafka_58_throttled"},
	} {
		addr := loginRefused(t, tc.message)
		expect(t, dialSarama(addr, nil), tc.want, tc.code)
		expect(t, pingFranz(t, addr), tc.want, tc.code)
	}
	tokenRefused := clientCredentials(t, answer(t, 401, `{"error":"invalid_client"}`))
	expect(t, dialSarama(loginRefused(t, ""), failingTokens{tokenRefused}), authn, "oauth_invalid_client")
}

func TestKafkaConnections(t *testing.T) {
	down, hangingUp := refusing(t), greet(t, nil)
	assert.Equal(t, down, expect(t, dialSarama(down, nil), readRetry, "connection_refused").Target)
	assert.Equal(t, down, expect(t, pingFranz(t, down), readRetry, "connection_refused").Target)
	expect(t, dialSarama(hangingUp, nil), readRetry, "eof")
	expect(t, pingFranz(t, hangingUp), readUnknown, "kafka_first_read_eof")
}

func TestKafkaSentinels(t *testing.T) {
	expect(t, breaker.ErrBreakerOpen, oursUnknown, "kafka_breaker_open")
	expect(t, kgo.ErrRecordTimeout, readRetry, "kafka_record_timeout")
	expect(t, kgo.ErrRecordRetries, readRetry, "kafka_retries_exhausted")
	expect(t, kgo.ErrMaxBuffered, oursRetry, "kafka_buffer_full")
	expect(t, kgo.ErrClientClosed, oursFatal, "kafka_client_closed")
	expect(t, &kgo.ErrDecompressTooLarge{}, oursFatal, "kafka_fetch_too_large")
}

func TestBothClientsAgreeOnEveryCode(t *testing.T) {
	for code := int16(-1); code <= int16(sarama.ErrControllerIDNotRegistered); code++ {
		if err, ok := errors.AsType[*kerr.Error](kerr.ErrorForCode(code)); ok {
			v := classify.Classify(err)
			assert.Equal(t, classify.Classify(sarama.KError(code)).String(), v.String())
			if err.Retriable {
				assert.Equal(t, classify.Retriable, v.Disposition, err.Message)
			}
		}
	}
}
