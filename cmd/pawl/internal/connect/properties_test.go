package connect

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/pawl/pawl/internal/testsupport/testlog"
)

func writeFile[T string | []byte](t *testing.T, path string, content T) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// clusterFrom parses the flags, with the properties as a file in the working folder if there are any.
func clusterFrom(t *testing.T, properties string, args ...string) (*Cluster, error) {
	t.Helper()
	if properties != "" {
		writeFile(t, "client.properties", properties)
		args = append(args, "--client-properties", "client.properties")
	}
	var f Flags
	cmd := &cobra.Command{}
	f.Register(cmd, "")
	require.NoError(t, cmd.ParseFlags(args))
	return f.Cluster()
}

const usualProperties = `# Written by the platform team
bootstrap.servers = SASL_SSL://127.0.0.1:9092, 127.0.0.1:9093
security.protocol=sasl_ssl
sasl.mechanism: SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username = 'app' \
    password="s3cret é;=${x}\\"'\\\\";
compression.type=lz4
client.id=orders
schema.registry.url=ignored
acks=all
`

func TestPropertiesAsPeopleSaveThem(t *testing.T) {
	t.Chdir(t.TempDir())
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(usualProperties)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":                       usualProperties,
		"Windows":                     "\ufeff" + strings.ReplaceAll(usualProperties, "\n", "\r\n"),
		"UTF-16":                      utf16,
		"no final newline":            strings.TrimSpace(usualProperties),
		"no space before a backslash": strings.Replace(usualProperties, "'app' \\", "'app'\\", 1),
		"a comment at the end":        strings.Replace(usualProperties, "\";\n", "\"; // was password=\"old\";\n", 1),
		"comments inside":             strings.Replace(usualProperties, "'app' ", `'app' /* username="old" */ // username="older" \n`, 1),
		"Kafka Connect's":             usualProperties + "producer.security.protocol=SASL_SSL\nschema.registry.ssl.truststore.location=absent\n",
		"trailing spaces":             strings.NewReplacer("lz4\n", "lz4  \n", "512\n", "512\t\n").Replace(usualProperties),
	} {
		c, err := clusterFrom(t, text)
		require.NoError(t, err, name)
		config := c.SaramaConfig()
		login := config.Net.SASL
		assert.Equal(t, []string{"127.0.0.1:9092", "127.0.0.1:9093"}, c.Brokers, name)
		assert.Equal(t, []string{"SCRAM-SHA-512", "app", `s3cret é;=${x}"'\`, "lz4", "orders"},
			[]string{string(login.Mechanism), login.User, login.Password, c.Compression, config.ClientID}, name)
		assert.True(t, config.Net.TLS.Enable, name)
		assert.Empty(t, c.warnings, name)
	}
}

func TestFlagsWinOverProperties(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "password", "other\n")
	c, err := clusterFrom(t, usualProperties, strings.Fields("--brokers 127.0.0.1:1 --tls=false --sasl-mechanism plain --sasl-password-file password")...)
	require.NoError(t, err)
	net := c.SaramaConfig().Net
	assert.Equal(t, []string{"127.0.0.1:1", "PLAIN", "app", "other"}, append(c.Brokers, string(net.SASL.Mechanism), net.SASL.User, net.SASL.Password))
	assert.False(t, net.TLS.Enable)
}

func TestPropertiesWithoutEffectAreNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	c, err := clusterFrom(t, "bootstrap.servers=127.0.0.1:1\nacks=1\nenable.idempotence=false\nsasl.password=s3cret\nlinger.ms=5")
	require.NoError(t, err)
	var log testlog.Log
	c.LogTo(log.Logger())
	for _, key := range []string{"acks", "enable.idempotence", "sasl.password"} {
		assert.Len(t, log.With(key), 1, key)
	}
	assert.Empty(t, log.With("linger.ms"))
	assert.Empty(t, log.With("s3cret"))
}

func TestPropertiesThatCannotBeHonouredAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "trust.jks", []byte{0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2})
	const tls, sasl = "security.protocol=SSL\n", "security.protocol=SASL_SSL\n"
	const plain = sasl + "sasl.mechanism=PLAIN\n"
	for text, want := range map[string]string{
		"security.protocol=TLS":                                           "security.protocol must be",
		"Security.Protocol=SSL":                                           `"Security.Protocol" would be ignored; write security.protocol`,
		"security_protocol=SSL":                                           "write security.protocol",
		"security.protocl=SSL":                                            "write security.protocol",
		"secuirty.protocol=SSL":                                           "write security.protocol",
		"security.protocol\u00a0=SSL":                                     "write security.protocol",
		`"security.protocol": "SSL",`:                                     "write security.protocol",
		"producer.security.protocol=SSL":                                  "write security.protocol",
		"export KAFKA_SECURITY_PROTOCOL=SSL":                              "write security.protocol",
		tls + "ssl.trustore.location=s3cret":                              "write ssl.truststore.location",
		tls + "ssl.key.location=s3cret":                                   "the key: cannot open the file",
		tls + "ssl.ca.location=.":                                         "no file in the folder",
		tls + `ssl.keystore.location=-----BEGIN PRIVATE KEY-----\ns3cret`: "PEM text was given in place of",
		sasl + "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.extensions=a=s3cret\\u0001auth=x": "each must be NAME=VALUE",
		`bootstrap.servers="127.0.0.1:1"`:         "takes no quotes",
		"compression.type=zip":                    "compression.type must be",
		"config.providers=file":                   "config.providers",
		`ssl.key.password=s3cret\user`:            "not a properties file",
		"bootstrap.servers=me:s3cret@127.0.0.1:1": "bootstrap.servers: address 1",
		tls + "ssl.cipher.suites=TLS_AES_128":     "ssl.cipher.suites",
		tls + "ssl.enabled.protocols=TLSv1.1":     "ssl.enabled.protocols",
		tls + "ssl.truststore.location=trust.jks": "keytool -importkeystore",
		tls + "ssl.keystore.location=absent":      "the key store: cannot open the file",
		sasl:                                      "Kerberos",
		sasl + "sasl.mechanism=AWS_MSK_IAM":       "--sasl-token-command",
		sasl + "sasl.mechanism=OAUTHBEARER":       "needs --sasl-token-url",
		plain:                                     "names no user",

		plain + `sasl.jaas.config=Module required username="u" password="s3cret;`:               "sasl.jaas.config is not of the form",
		plain + `sasl.jaas.config=Module required username=u password=s3cret tokenauth="true";`: "delegation tokens",
		plain + "sasl.login.callback.handler.class=com.example.Vault":                           "sasl.login.callback.handler.class",
	} {
		_, err := clusterFrom(t, "bootstrap.servers=127.0.0.1:1\n"+text)
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
}

func TestSecretInPlaceOfAPathIsNotRepeated(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, secret := range []string{"s3cret", "MIIE/s3cret+" + strings.Repeat("A", 2000)} {
		for _, flags := range []string{
			"--client-properties", "--tls-ca", "--tls-key key --tls-cert", "--sasl-token-file", "--sasl-token-command",
			"--sasl-mechanism PLAIN --sasl-user u --sasl-password-file",
		} {
			_, err := clusterFrom(t, "", append(strings.Fields("--brokers 127.0.0.1:1 "+flags), secret)...)
			require.Error(t, err, flags)
			assert.NotContains(t, err.Error(), "s3cret", flags)
		}
	}
}

func TestHugeFileIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "huge", "")
	require.NoError(t, os.Truncate("huge", 600<<20))
	for _, flag := range []string{"--client-properties", "--tls-ca", "--sasl-token-file"} {
		_, err := clusterFrom(t, "", "--brokers", "127.0.0.1:1", flag, "huge")
		assert.ErrorContains(t, err, "huge has more than 4 MiB", flag)
	}
}

func TestRealKeysOfOtherClientsAreNotTakenForMistakes(t *testing.T) {
	for key := range strings.FieldsSeq(`ssl.keystore.type ssl.truststore.type ssl.provider ssl.providers security.providers
		ssl.engine.location ssl.ca.certificate.stores ssl.curves.list ssl.sigalgs.list ssl_ca ssl_key ssl_certificate
		https.ca.location https.ca.pem sasl.oauthbearer.config sasl.oauthbearer.method sasl.oauthbearer.scope.claim.name
		sasl.oauthbearer.jwks.endpoint.url sasl.kerberos.service.name group.protocol security.inter.broker.protocol`) {
		assert.Empty(t, nearestSecurityKey(key), key)
	}
}

func FuzzJAAS(f *testing.F) {
	f.Add(`a.b.PlainLoginModule required username='app' password="s\"3;";`)
	f.Add(`pass word="\`)
	f.Fuzz(func(t *testing.T, text string) {
		parse := func(line string) (map[string]string, error) {
			return (&clientProperties{values: map[string]string{"sasl.jaas.config": line}, used: map[string]bool{}}).jaas()
		}
		if _, err := parse(text); err != nil {
			_, constant := parse("?")
			assert.EqualError(t, err, constant.Error(), "the line holds a password, so an error must not quote it")
		}
		options, err := parse(`Module required password="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `";`)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"password": text}, options)
	})
}
