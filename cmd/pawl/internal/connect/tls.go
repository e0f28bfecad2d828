package connect

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
)

// readTLS reads the settings for one kind of server. The flags f win over p.
func (s *secretFiles) readTLS(f *Flags, p *clientProperties) (_ *tls.Config, err error) {
	if err := p.refuse("ssl.cipher.suites", "ssl.engine.factory.class", "ssl.provider", "security.providers", "ssl.crl.location"); err != nil {
		return nil, err
	}
	p.get("ssl.truststore.type", "ssl.keystore.type") // a store's content tells its type
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: f.server}
	switch versions := p.get("ssl.enabled.protocols", "ssl.protocol"); {
	case versions == "" || versions == "TLS" || strings.Contains(versions, "TLSv1.2"):
	case !strings.Contains(versions, "TLSv1.3"):
		return nil, p.errorf("ssl.enabled.protocols or ssl.protocol allows neither TLSv1.2 nor TLSv1.3, and pawl has no other")
	case p.get("ssl.enabled.protocols") != "": // ssl.protocol=TLSv1.3 alone allows 1.2 as well
		config.MinVersion = tls.VersionTLS13
	}
	if config.RootCAs, err = s.readAuthorities(f, p); err != nil {
		return nil, err
	}
	if config.Certificates, err = s.readClientCertificate(f, p); err != nil {
		return nil, err
	}
	const nameCheck = "ssl.endpoint.identification.algorithm"
	_, set := p.values[nameCheck]
	if algorithm := p.get(nameCheck); set && config.ServerName == "" && (algorithm == "" || strings.EqualFold(algorithm, "none")) {
		config.InsecureSkipVerify = true // see withCurrentCertificates, which still verifies the chain
	}
	return config, nil
}

// readServerTLS is readTLS for a server that is no broker.
func (s *secretFiles) readServerTLS(p *clientProperties) (*tls.Config, error) {
	config, err := s.readTLS(new(Flags), p)
	if err == nil && config.InsecureSkipVerify { // only the name goes unchecked
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyServer(config, state) }
	}
	return config, err
}

// withCurrentCertificates returns a copy of config that reads the authorities and the client's
// certificate again for each connection. crypto/tls has no hook for the authorities, so its check
// is replaced by the same check of our own. Connect with a dialer.Dialer, which supplies the name.
func (c *Cluster) withCurrentCertificates(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error { return verifyServer(c.currentSecurity().tls, state) }
	if len(config.Certificates) > 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if current := c.currentSecurity().tls.Certificates; len(current) > 0 {
				return &current[0], nil
			}
			return &config.Certificates[0], nil
		}
	}
	return config
}

// verifyServer checks a server's certificate chain against the authorities of config, and also
// its name unless config.InsecureSkipVerify is set.
func verifyServer(config *tls.Config, state tls.ConnectionState) error {
	options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
	if !config.InsecureSkipVerify {
		if options.DNSName = state.ServerName; options.DNSName == "" {
			return errors.New("the broker's name is unknown, so its certificate cannot be checked")
		}
	}
	for _, certificate := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := state.PeerCertificates[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
	}
	return nil
}

// systemAuthorities is librdkafka's word for them in ssl.ca.location.
const systemAuthorities = "probe"

// readAuthorities returns nil for the system's.
func (s *secretFiles) readAuthorities(f *Flags, p *clientProperties) (_ *x509.CertPool, err error) {
	path, origin := f.caFile, f.flag("tls-ca")
	store, password := inlinePEM(p.get("ssl.truststore.certificates", "ssl.ca.pem")), p.get("ssl.truststore.password")
	if location := p.get("ssl.truststore.location", "ssl.ca.location"); path == "" && location != systemAuthorities {
		path, origin = location, p.origin+": the trust store"
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return s.readAuthorityFolder(path, origin)
	}
	if path != "" {
		if store, err = s.readStore(path); err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
	} else if len(store) == 0 {
		return nil, nil
	}
	pool := x509.NewCertPool()
	if isPEM(store) || f.caFile != "" {
		if !pool.AppendCertsFromPEM(store) {
			return nil, fmt.Errorf("%s: %s holds no PEM certificate", origin, cmp.Or(path, "it"))
		}
		return pool, nil
	}
	certificates, err := decodeTrustStore(store, password)
	if err != nil {
		return nil, fmt.Errorf("%s is not PEM, and cannot be opened as PKCS#12 with ssl.truststore.password: %w", origin, err)
	}
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}

// readAuthorityFolder passes over whatever in a folder is no PEM certificate, as OpenSSL does.
func (s *secretFiles) readAuthorityFolder(folder, origin string) (*x509.CertPool, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	pool, found := x509.NewCertPool(), false
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if text, err := s.readStore(path); err == nil && pool.AppendCertsFromPEM(text) {
			found = true
		}
	}
	if !found {
		return nil, fmt.Errorf("%s: no file in the folder %s has a PEM certificate that pawl can read", origin, folder)
	}
	return pool, nil
}

// readClientCertificate returns none or one.
func (s *secretFiles) readClientCertificate(f *Flags, p *clientProperties) (_ []tls.Certificate, err error) {
	if (f.certFile == "") != (f.keyFile == "") {
		return nil, fmt.Errorf("%s and %s go together", f.flag("tls-cert"), f.flag("tls-key"))
	}
	origin := p.origin + ": the key store"
	chain, key := inlinePEM(p.get("ssl.keystore.certificate.chain", "ssl.certificate.pem")), inlinePEM(p.get("ssl.keystore.key", "ssl.key.pem"))
	chainPath, keyPath := p.get("ssl.keystore.location", "ssl.certificate.location"), p.get("ssl.keystore.location", "ssl.key.location")
	storePassword, keyPassword := p.get("ssl.keystore.password"), p.get("ssl.key.password")
	if f.certFile != "" {
		origin, chainPath, keyPath = f.flag("tls-cert")+", "+f.flag("tls-key"), f.certFile, f.keyFile
	}
	if chainPath != "" {
		chain, err = s.readStore(chainPath)
	}
	if keyPath != "" && err == nil {
		if key, err = s.readStore(keyPath); err != nil {
			err = fmt.Errorf("the key: %w", err)
		}
	}
	var pair tls.Certificate
	switch {
	case err != nil:
	case len(chain)+len(key) == 0 && chainPath+keyPath == "":
		return nil, nil
	case chainPath != "" && !isPEM(chain) && f.certFile == "":
		pair, err = decodeKeyStore(chain, storePassword)
	default:
		if key, err = decryptKey(key, keyPassword); err == nil {
			pair, err = tls.X509KeyPair(chain, key)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	return []tls.Certificate{pair}, nil
}

func (s *secretFiles) readStore(path string) ([]byte, error) {
	store, err := s.read(path)
	if bytes.HasPrefix(store, []byte{0xfe, 0xed, 0xfe, 0xed}) {
		return nil, fmt.Errorf("%s is in Java's JKS format, which pawl cannot read; convert it with "+
			"keytool -importkeystore -srckeystore %[1]q -destkeystore store.p12 -deststoretype PKCS12", path)
	}
	return bytes.TrimPrefix(store, []byte("\ufeff")), err
}

func isPEM(store []byte) bool { return bytes.Contains(store, []byte("-----BEGIN")) }

var pemBoundary = regexp.MustCompile(`-----(BEGIN|END) [A-Z0-9 ]+-----`)

// inlinePEM puts back the line breaks that a property's continued lines have lost.
func inlinePEM(value string) []byte { return []byte(pemBoundary.ReplaceAllString(value, "\n$0\n")) }

// decryptKey returns the PEM text's encrypted PKCS#8 key in clear, or the text if it has none.
func decryptKey(text []byte, password string) ([]byte, error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "ENCRYPTED PRIVATE KEY" {
			continue
		}
		key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password))
		if err != nil {
			return nil, errors.New("the key is encrypted, and ssl.key.password in a properties file must open it (pawl reads PBES2 encryption only)")
		}
		der, err := x509.MarshalPKCS8PrivateKey(key)
		return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
	}
	return text, nil
}
