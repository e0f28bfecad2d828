package sdktest

import (
	"net/http"
	"testing"

	"github.com/apache/pulsar-client-go/oauth2"
	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/rest"
)

func TestPulsarAdmin(t *testing.T) {
	get := func(url string) error {
		client := rest.Client{ServiceURL: url, HTTPClient: &http.Client{}}
		return client.GetWithContext(t.Context(), "/admin/v2/tenants", new([]string))
	}
	const reason = `{"reason":"no"}`
	expect(t, get(answer(t, 401, reason)), authn, "http_401")
	expect(t, get(answer(t, 403, htmlPage)), authz, "http_403")
	expect(t, get(answer(t, 404, reason)), readFatal, "http_404")
	expect(t, get(answer(t, 412, reason)), oursFatal, "http_412")
	expect(t, get(answer(t, 503, reason)), readRetry, "http_503")
	expect(t, get("http://"+refusing(t)), readRetry, "connection_refused")
}

func TestPulsarOAuth(t *testing.T) {
	_, err := oauth2.NewTokenRetriever(&http.Client{}).ExchangeClientCredentials(oauth2.ClientCredentialsExchangeRequest{
		TokenEndpoint: answer(t, 401, `{"error":"invalid_client"}`), ClientID: "id", ClientSecret: "secret",
	})
	expect(t, err, authn, "oauth_invalid_client")
}

func TestPulsarClient(t *testing.T) {
	_, err := pulsar.NewClient(pulsar.ClientOptions{Logger: log.DefaultNopLogger()})
	expect(t, err, oursFatal, "pulsar_configuration")
	_, err = pulsar.NewClient(pulsar.ClientOptions{URL: "pulsar://" + refusing(t), Authentication: "no provider", Logger: log.DefaultNopLogger()})
	expect(t, err, oursFatal, "pulsar_configuration")

	expect(t, pulsar.ErrSendTimeout, readRetry, "pulsar_timeout")
	expect(t, pulsar.ErrContextExpired, oursUnknown, "canceled")
	expect(t, pulsar.ErrMessageTooLarge, oursFatal, "pulsar_message_too_big")
	expect(t, pulsar.ErrTopicNotfound, readFatal, "pulsar_TopicNotFound")
	expect(t, pulsar.ErrTopicTerminated, readFatal, "pulsar_TopicTerminatedError")
	expect(t, pulsar.ErrSendQueueIsFull, oursUnknown, "unknown")
}
