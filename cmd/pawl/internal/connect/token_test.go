//go:build unix

package connect

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
)

func tokenOf(c *Cluster) (string, error) {
	token, err := c.SaramaConfig().Net.SASL.TokenProvider.Token()
	return token.Token, err
}

func TestTokenEndpoint(t *testing.T) {
	t.Chdir(t.TempDir())
	var issued atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch id, secret, _ := r.BasicAuth(); {
		case r.URL.Path == "/down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case id != "app" || !strings.HasPrefix(secret, "good") || r.FormValue("scope") != "kafka":
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, r.FormValue("client_secret"))
		default:
			fmt.Fprintf(w, `{"access_token":"token%d","expires_in":3600}`, issued.Add(1))
		}
	}))
	defer endpoint.Close()
	properties := func(path, secret string) string {
		return "bootstrap.servers=127.0.0.1:1\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n" +
			"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler\n" +
			"sasl.oauthbearer.token.endpoint.url=" + endpoint.URL + path + "\n" +
			`sasl.jaas.config=OAuthBearerLoginModule required clientId="app" scope="kafka" extension_pool="p1" clientSecret="` + secret + `";`
	}
	c, err := clusterFrom(t, properties("/", "good1"))
	require.NoError(t, err)
	for range 2 {
		token, err := c.SaramaConfig().Net.SASL.TokenProvider.Token()
		require.NoError(t, err)
		assert.Equal(t, &sarama.AccessToken{Token: "token1", Extensions: map[string]string{"pool": "p1"}}, token)
	}
	writeFile(t, "client.properties", properties("/", "good2"))
	token, err := tokenOf(c)
	require.NoError(t, err)
	assert.Equal(t, "token2", token)

	for text, want := range map[string]classify.Disposition{properties("/", "s3cret"): classify.Fatal, properties("/down", "s3cret"): classify.Retriable} {
		writeFile(t, "client.properties", text)
		_, err = tokenOf(c)
		require.Error(t, err)
		assert.Equal(t, want, classify.Classify(err).Disposition, err)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestTokenEndpointHasTLSSettingsOfItsOwn(t *testing.T) {
	t.Chdir(t.TempDir())
	a := newAuthority(t)
	writeFile(t, "ca.pem", a.RootPEM)
	writeFile(t, "other.pem", newAuthority(t).RootPEM)
	writeFile(t, "leaf.pem", a.LeafPEM)
	endpoint := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"certificates%d"}`, len(r.TLS.PeerCertificates))
	}))
	endpoint.Config.ErrorLog = log.New(io.Discard, "", 0)
	endpoint.TLS = &tls.Config{Certificates: []tls.Certificate{a.Leaf}, ClientCAs: a.Roots, ClientAuth: tls.VerifyClientCertIfGiven}
	endpoint.StartTLS()
	defer endpoint.Close()

	const java = `sasl.jaas.config=OAuthBearerLoginModule required clientId="app" clientSecret="pw" extension_logicalCluster="lkc-1" extension_pool="a=b" `
	const librdkafka = "sasl.oauthbearer.client.id=app\nsasl.oauthbearer.client.secret=pw\nsasl.oauthbearer.extensions=logicalCluster=lkc-1, pool=a=b\n"
	for text, want := range map[string]string{
		java + `ssl.truststore.location="ca.pem";`:                                             "certificates0",
		java + `ssl.truststore.location="ca.pem" ssl.keystore.location="leaf.pem";`:            "certificates1",
		java + `ssl.truststore.location="other.pem" ssl.endpoint.identification.algorithm="";`: "",
		java + ";\nssl.truststore.location=ca.pem":                                             "",
		librdkafka + "https.ca.location=ca.pem":                                                "certificates0",
	} {
		c, err := clusterFrom(t, "bootstrap.servers=127.0.0.1:1\nsecurity.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"+
			"sasl.oauthbearer.token.endpoint.url="+endpoint.URL+"\n"+text)
		require.NoError(t, err, text)
		assert.Empty(t, c.warnings, text)
		token, err := c.SaramaConfig().Net.SASL.TokenProvider.Token()
		if want == "" {
			assert.ErrorContains(t, err, "unknown authority", text)
			continue
		}
		require.NoError(t, err, text)
		assert.Equal(t, &sarama.AccessToken{Token: want, Extensions: map[string]string{"logicalCluster": "lkc-1", "pool": "a=b"}}, token, text)
	}
}

func TestTokenCommand(t *testing.T) {
	for command, want := range map[string]string{
		`echo " a.b-c "`:                  "a.b-c",
		`sh -c 'echo s3cret >&2; exit 1'`: "RETRIABLE",
		`echo "Your token is s3cret"`:     "FATAL",
		`yes a`:                           "FATAL",
		`echo a | tr a b`:                 "write sh -c",
		`no-such-token-program`:           "not found",
	} {
		c, err := clusterFrom(t, "", "--brokers", "127.0.0.1:1", "--sasl-token-command", command)
		if err != nil {
			assert.ErrorContains(t, err, want, command)
			continue
		}
		got, err := tokenOf(c)
		if err != nil {
			got = classify.Classify(err).Disposition.String()
			assert.NotContains(t, err.Error(), "s3cret")
		}
		assert.Equal(t, want, got, command)
	}
}

func TestPipeIsReadOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	go func() { assert.NoError(t, os.WriteFile(path, []byte("once\n"), 0o600)) }()
	c, err := clusterFrom(t, "", "--brokers", "127.0.0.1:1", "--sasl-token-file", path)
	require.NoError(t, err)
	token, err := tokenOf(c)
	require.NoError(t, err)
	assert.Equal(t, "once", token)
}
