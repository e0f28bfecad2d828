//go:build unix

package connect

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/youmark/pkcs8"
	pkcs12 "software.sslmate.com/src/go-pkcs12"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/testlog"
)

func newAuthority(t *testing.T) *kafkatest.Authority {
	authority, err := kafkatest.NewAuthority()
	require.NoError(t, err)
	return authority
}

// mutualTLSBroker shows the server's certificate, and demands one that the client's authority has signed.
func mutualTLSBroker(t *testing.T, server, client *kafkatest.Authority) string {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(&tls.Config{
		Certificates: []tls.Certificate{server.Leaf}, ClientCAs: client.Roots, ClientAuth: tls.RequireAndVerifyClientCert,
	}))
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	return broker.ListenAddrs()[0]
}

func TestEveryKindOfStoreConnects(t *testing.T) {
	t.Chdir(t.TempDir())
	a := newAuthority(t)
	block, _ := pem.Decode(a.RootPEM)
	root, err := x509.ParseCertificate(block.Bytes)
	require.NoError(t, err)
	trust, trustErr := pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{root}, "trust-pw")
	keys, keysErr := pkcs12.Modern.Encode(a.Leaf.PrivateKey, a.Leaf.Leaf, []*x509.Certificate{root}, "keys-pw")
	sealed, sealErr := pkcs8.MarshalPrivateKey(a.Leaf.PrivateKey, []byte("key-pw"), nil)
	require.NoError(t, errors.Join(trustErr, keysErr, sealErr))
	sealed = pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: sealed})
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Leaf.Leaf.Raw})
	for name, content := range map[string][]byte{"trust.p12": trust, "keys.p12": keys, "ca.pem": a.RootPEM, "leaf.pem": a.LeafPEM, "sealed.pem": slices.Concat(sealed, leaf)} {
		writeFile(t, name, content)
	}
	require.NoError(t, os.MkdirAll("authorities/..data", 0o700))
	writeFile(t, "authorities/README", "not a certificate")
	writeFile(t, "authorities/other.pem", newAuthority(t).RootPEM)
	require.NoError(t, os.Symlink("../ca.pem", "authorities/5a1b2c3d.0"))
	unrelated := newAuthority(t).Leaf.Leaf
	both, err := pkcs12.Modern.Encode(a.Leaf.PrivateKey, root, []*x509.Certificate{unrelated, a.Leaf.Leaf, root}, "pw")
	require.NoError(t, err)
	writeFile(t, "both.p12", both)
	pair, err := decodeKeyStore(both, "pw")
	require.NoError(t, err)
	assert.Equal(t, [][]byte{a.Leaf.Leaf.Raw, root.Raw}, pair.Certificate)
	inline := func(text []byte) string {
		return strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", " \\\n  ") + "\n"
	}

	common := "security.protocol=SSL\nbootstrap.servers=" + mutualTLSBroker(t, a, a) + "\n"
	for name, text := range map[string]string{
		"PKCS#12":                             "ssl.truststore.location=trust.p12\nssl.truststore.password=trust-pw\nssl.keystore.location=keys.p12\nssl.keystore.password=keys-pw",
		"PEM":                                 "ssl.truststore.type=PEM\nssl.truststore.location=ca.pem\nssl.keystore.type=PEM\nssl.keystore.location=leaf.pem",
		"encrypted PEM":                       "ssl.truststore.location=ca.pem\nssl.keystore.location=sealed.pem\nssl.key.password=key-pw",
		"inline PEM":                          "ssl.truststore.certificates=" + inline(a.RootPEM) + "ssl.keystore.certificate.chain=" + inline(leaf) + "ssl.keystore.key=" + inline(sealed) + "ssl.key.password=key-pw",
		"one store, with the authority first": "ssl.truststore.location=both.p12\nssl.truststore.password=pw\nssl.keystore.location=both.p12\nssl.keystore.password=pw",
		"a folder of authorities":             "ssl.ca.location=authorities\nssl.keystore.location=leaf.pem",
		"librdkafka":                          "ssl.ca.location=ca.pem\nssl.certificate.location=leaf.pem\nssl.key.location=leaf.pem",
	} {
		c, err := clusterFrom(t, common+text)
		require.NoError(t, err, name)
		_, err = c.Identify(t.Context())
		assert.NoError(t, err, name)
		assert.Empty(t, c.warnings, name)
	}
	_, err = clusterFrom(t, common+"ssl.keystore.location=keys.p12\nssl.keystore.password=wrong")
	assert.ErrorContains(t, err, "ssl.keystore.password")
}

func TestWithoutTheNameCheckTheChainIsStillVerified(t *testing.T) {
	t.Chdir(t.TempDir())
	a := newAuthority(t)
	address := mutualTLSBroker(t, a, a)
	writeFile(t, "leaf.pem", a.LeafPEM)
	handshake := func(roots []byte, extra string) error {
		writeFile(t, "ca.pem", roots)
		c, err := clusterFrom(t, "security.protocol=SSL\nssl.truststore.location=ca.pem\nssl.keystore.location=leaf.pem\n"+extra, "--brokers", address)
		require.NoError(t, err)
		config := c.SaramaConfig().Net.TLS.Config
		config.ServerName = "another.name"
		conn, err := (&tls.Dialer{Config: config}).DialContext(t.Context(), "tcp", address)
		if err == nil {
			_ = conn.Close()
		}
		return err
	}
	assert.ErrorContains(t, handshake(a.RootPEM, ""), "another.name")
	assert.NoError(t, handshake(a.RootPEM, "ssl.endpoint.identification.algorithm="))
	assert.ErrorContains(t, handshake(newAuthority(t).RootPEM, "ssl.endpoint.identification.algorithm="), "unknown authority")
}

func TestClientCertificateIsReadForEachConnection(t *testing.T) {
	t.Chdir(t.TempDir())
	server, renewed := newAuthority(t), newAuthority(t)
	writeFile(t, "ca.pem", server.RootPEM)
	writeFile(t, "leaf.pem", server.LeafPEM)
	c, err := clusterFrom(t, "", strings.Fields("--tls-ca ca.pem --tls-cert leaf.pem --tls-key leaf.pem --brokers "+mutualTLSBroker(t, server, renewed))...)
	require.NoError(t, err)
	var log testlog.Log
	c.LogTo(log.Logger())
	client, err := c.Client()
	require.NoError(t, err)
	defer client.Close()
	require.Error(t, client.Ping(t.Context()))
	assert.False(t, c.JustRotated())

	writeFile(t, "leaf.pem", renewed.LeafPEM)
	require.NoError(t, client.Ping(t.Context()))
	assert.True(t, c.JustRotated())

	writeFile(t, "leaf.pem", renewed.LeafPEM[:100])
	_, err = c.Identify(t.Context())
	assert.NoError(t, err, "half a file leaves the last good one in use")
	assert.Len(t, log.With("keeping the earlier settings"), 1)
}

func TestBrokerAtAnIPAddressMustHaveItInItsCertificate(t *testing.T) {
	t.Chdir(t.TempDir())
	a := newAuthority(t)
	writeFile(t, "ca.pem", a.RootPEM)
	c, err := clusterFrom(t, "", "--tls-ca", "ca.pem", "--brokers", "127.0.0.1:9092")
	require.NoError(t, err)
	verify := func(name string) error {
		return c.tlsConfig().VerifyConnection(tls.ConnectionState{ServerName: name, PeerCertificates: []*x509.Certificate{a.Leaf.Leaf}})
	}
	assert.NoError(t, verify("127.0.0.1"))
	assert.ErrorContains(t, verify("127.0.0.2"), "not 127.0.0.2")
	assert.ErrorContains(t, verify(""), "name is unknown")
}
