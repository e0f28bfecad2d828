package sdktest

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/rest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
)

var registryReplies = []struct {
	status           int
	body, want, code string
}{
	{401, `{"error_code":401,"message":"Unauthorized"}`, authn, "http_401"},
	{401, `{"error_code":40101,"message":"Unauthorized"}`, authn, "http_401"},
	{403, `{"error_code":40301,"message":"User is denied operation"}`, authz, "http_403"},
	{404, `{"error_code":40403,"message":"Schema not found"}`, readFatal, "http_404"},
	{422, `{"error_code":42201,"message":"Invalid schema"}`, oursFatal, "http_422"},
	{429, `{"error_code":429,"message":"Too many requests"}`, readRetry, "http_429"},
	{503, `{"error_code":50302,"message":"Unavailable"}`, readRetry, "http_503"},
}

func TestFranzRegistry(t *testing.T) {
	fetch := func(url string, timeout time.Duration) error {
		client, err := sr.NewClient(sr.URLs(url), sr.BasicAuth("id", "secret"), sr.HTTPClient(&http.Client{Timeout: timeout}))
		require.NoError(t, err)
		_, err = client.SchemaByID(t.Context(), 1)
		return err
	}
	for _, tc := range registryReplies {
		url := answer(t, tc.status, tc.body)
		v := expect(t, fetch(url, 0), tc.want, tc.code)
		assert.Equal(t, url, "http://"+v.Target)
	}
	expect(t, fetch(answer(t, 403, htmlPage), 0), authz, "http_403")
	expect(t, fetch("http://"+silent(t), 50*time.Millisecond), readRetry, "timeout")
	expect(t, fetch("http://"+refusing(t), 0), readRetry, "connection_refused")
	expect(t, fetch(answer(t, 200, "\x00\x01 bad bytes"), 0), oursUnknown, "unknown")
}

// Confluent's client needs cgo, so this decodes the bodies as that client does.
func TestConfluentRegistry(t *testing.T) {
	decode := func(body string) error {
		var failure rest.Error
		if err := json.Unmarshal([]byte(body), &failure); err != nil {
			return err
		}
		return &failure
	}
	for _, tc := range registryReplies {
		expect(t, decode(tc.body), tc.want, tc.code)
	}
	expect(t, decode(`{"message":"no code"}`), oursUnknown, "unknown")
	expect(t, decode(htmlPage), oursUnknown, "unknown")
}
