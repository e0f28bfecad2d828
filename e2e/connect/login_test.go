//go:build e2e && unix

package connect

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

// unsignedToken is a JWT for the cluster's superuser, as Kafka's validator for tests takes it.
func unsignedToken(lifetime time.Duration) string {
	encode, now := base64.RawURLEncoding.EncodeToString, time.Now()
	claims := fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%d}`, kafkatest.PlainUser, now.Add(-time.Hour).Unix(), now.Add(lifetime).Unix())
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

func TestLogins(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	cluster, err := kafkatest.Start(ctx, kafkatest.Config{Brokers: 1, Properties: map[string]string{
		"listener.name.sasl.sasl.enabled.mechanisms":      "OAUTHBEARER",
		"listener.name.sasl.oauthbearer.sasl.jaas.config": `org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
	}})
	require.NoError(t, err)
	defer cluster.Close()
	require.NoError(t, cluster.CreateTopic(ctx, kafkatest.Topic{Name: "lines"}))

	pawl, dir := pawltest.Build(ctx, t), t.TempDir()
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	streams := 0
	relay := func(input string, args ...string) *pawltest.Process {
		streams++
		return pawl.Start([]string{"PATH=" + os.Getenv("PATH"), "PAWL_SASL_PASSWORD=s3cret"},
			append([]string{"relay", input, "--topic", "lines", "--stream", fmt.Sprint("s", streams), "--max-restarts", "0"}, args...)...)
	}
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if id, secret, _ := r.BasicAuth(); id != "app" || secret != "s3cret" {
			http.Error(w, `{"error":"invalid_client"}`, http.StatusUnauthorized)
			return
		}
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, unsignedToken(time.Hour))
	}))
	defer endpoint.Close()
	input, token := write("input", "a\nb\n"), write("token", unsignedToken(time.Hour)+"\n")
	brokers := cluster.Addrs(kafkatest.SASL)[0]

	for _, engine := range []string{"sarama", "franz"} {
		common := []string{"--brokers", brokers, "--engine", engine}
		for _, login := range [][]string{
			{"--sasl-token-file", token},
			{"--sasl-token-command", "cat " + token},
			{"--sasl-token-url", endpoint.URL, "--sasl-user", "app"},
		} {
			relay(input, slices.Concat(common, login, []string{"--verify"})...).Exits(0)
		}
		for cause, login := range map[string][]string{
			"invalid_client":  {"--sasl-token-url", endpoint.URL, "--sasl-user", "stranger"},
			"(?i)authenticat": {"--sasl-token-file", write("expired", unsignedToken(-time.Minute))},
		} {
			refused := relay(input, slices.Concat(common, login, []string{"--max-restarts", "-1"})...)
			refused.Exits(3)
			assert.Regexp(t, cause, refused.Output(), engine)
		}
	}

	// The stores are made by the tools that Kafka's users have.
	authority := cluster.Authority()
	write("ca.pem", string(authority.RootPEM))
	write("leaf.pem", string(authority.LeafPEM))
	for _, line := range []string{
		"keytool -importcert -noprompt -file ca.pem -keystore trust.p12 -storetype PKCS12 -storepass trust-pw",
		"openssl pkcs12 -export -in leaf.pem -out openssl.p12 -passout pass:keys-pw",
		"keytool -importkeystore -noprompt -srckeystore openssl.p12 -srcstorepass keys-pw -destkeystore keys.p12 -deststorepass keys-pw",
	} {
		words := strings.Fields(line)
		tool := exec.CommandContext(ctx, words[0], words[1:]...)
		tool.Dir = dir
		out, err := tool.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	relay(input, "--verify", "--client-properties", write("client.properties", fmt.Sprintf(`bootstrap.servers=%s
security.protocol=SSL
ssl.truststore.location=%[2]s/trust.p12
ssl.truststore.password=trust-pw
ssl.keystore.location=%[2]s/keys.p12
ssl.keystore.password=keys-pw
compression.type=zstd
`, cluster.Addrs(kafkatest.TLS)[0], dir))).Exits(0)
}
