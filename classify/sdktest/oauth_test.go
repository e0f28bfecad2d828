package sdktest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/oauth2/jwt"
)

func clientCredentials(t *testing.T, url string) error {
	t.Helper()
	_, err := (&clientcredentials.Config{ClientID: "id", ClientSecret: "secret", TokenURL: url}).Token(t.Context())
	return err
}

func TestOAuth(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	assertion := func(url string) error {
		config := jwt.Config{Email: "id", PrivateKey: x509.MarshalPKCS1PrivateKey(key), TokenURL: url}
		_, err := config.TokenSource(t.Context()).Token()
		return err
	}

	for _, tc := range []struct {
		status           int
		body, want, code string
	}{
		{401, ``, authn, "http_401"},
		{403, htmlPage, authz, "http_403"},
		{503, ``, readRetry, "http_503"},
		{400, `{"error":"invalid_client"}`, authn, "oauth_invalid_client"},
		{400, `{"error":"invalid_grant"}`, authn, "oauth_invalid_grant"},
		{400, `{"error":"unauthorized_client"}`, authz, "oauth_unauthorized_client"},
		{400, `{"error":"invalid_scope"}`, authz, "oauth_invalid_scope"},
		{400, `{"error":"access_denied"}`, authz, "oauth_access_denied"},
		{400, `{"error":"invalid_request"}`, oursFatal, "oauth_invalid_request"},
		{400, `{"error":"unsupported_grant_type"}`, oursFatal, "http_400"},
		{400, `{"error":"invalid_grant","error_description":"Invalid JWT: Token must be a short-lived token"}`, oursUnknown, "oauth_clock_skew"},
	} {
		url := answer(t, tc.status, tc.body)
		v := expect(t, clientCredentials(t, url), tc.want, tc.code)
		assert.Equal(t, strings.TrimPrefix(url, "http://"), v.Target)
		expect(t, assertion(url), tc.want, tc.code)
	}

	expect(t, clientCredentials(t, answer(t, 200, `{"error":"invalid_client"}`)), authn, "oauth_invalid_client")
	expect(t, clientCredentials(t, "http://"+refusing(t)), readRetry, "connection_refused")
	expect(t, assertion("http://"+refusing(t)), readRetry, "oauth_unreachable")
	expect(t, &oauth2.RetrieveError{ErrorCode: "novel"}, oursUnknown, "unknown")
}
