package connector

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
)

func readDatabase(s section) *pgx.ConnConfig {
	problems := len(s.problems)
	for _, key := range []string{"hostname", "user", "dbname"} {
		if s.text(key, "") == "" {
			s.refuse(key, "it is required, unless --postgres is given")
		}
	}
	query := url.Values{"sslmode": {s.choice("sslmode", "prefer", "disable", "allow", "require", "verify-ca", "verify-full")}}
	// With JDBC, unlike libpq, the authorities count only where the mode says so.
	if path := s.text("sslrootcert", ""); path != "" && strings.HasPrefix(query.Get("sslmode"), "verify") {
		query.Set("sslrootcert", path)
	}
	var hosts []string
	for _, host := range s.list("hostname", "") {
		if _, _, err := net.SplitHostPort(host); err != nil {
			host = net.JoinHostPort(strings.Trim(host, "[]"), s.text("port", "5432"))
		}
		hosts = append(hosts, host)
	}
	address := url.URL{Scheme: "postgres", User: url.User(s.text("user", "")), Host: strings.Join(hosts, ","), Path: "/" + s.text("dbname", ""), RawQuery: query.Encode()}
	if s.has("password") {
		address.User = url.UserPassword(s.text("user", ""), s.raw("password"))
	}
	certificates := readClientCertificate(s)
	if s.text("port", ""); len(s.problems) > problems {
		return nil
	}
	config, err := state.ParseDatabaseURL("with its port and files", address.String())
	if err != nil {
		s.refuse("hostname", "%v", err)
		return nil
	}
	settings := []*tls.Config{config.TLSConfig}
	for _, fallback := range config.Fallbacks {
		settings = append(settings, fallback.TLSConfig)
	}
	for _, setting := range settings {
		if setting != nil && certificates != nil {
			setting.Certificates = certificates
		}
	}
	return config
}

// readClientCertificate takes the key as JDBC does: as PKCS#8 in DER or PEM, or with its certificate as PKCS#12.
func readClientCertificate(s section) []tls.Certificate {
	certificate, key, password := s.text("sslcert", ""), s.text("sslkey", ""), s.raw("sslpassword")
	if certificate == "" && key == "" {
		return nil
	}
	values := map[string]string{"ssl.certificate.location": certificate, "ssl.key.location": key, "ssl.key.password": password}
	if strings.HasSuffix(key, ".p12") || strings.HasSuffix(key, ".pfx") {
		values = map[string]string{"ssl.keystore.location": key, "ssl.keystore.password": password}
	} else if der, err := os.ReadFile(key); err == nil && !bytes.Contains(der, []byte("-----BEGIN")) {
		block := &pem.Block{Type: "PRIVATE KEY", Bytes: der}
		if _, err := x509.ParsePKCS8PrivateKey(der); err != nil {
			block.Type = "ENCRYPTED PRIVATE KEY"
		}
		values["ssl.key.location"], values["ssl.key.pem"] = "", string(pem.EncodeToMemory(block))
	}
	config, _, err := connect.ReadTLS("with database.sslcert", values)
	if err != nil {
		s.refuse("sslkey", "%v", err)
		return nil
	}
	return config.Certificates
}
