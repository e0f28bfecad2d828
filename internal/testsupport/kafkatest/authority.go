//go:build unix

package kafkatest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"time"
)

const commonName = "kafkatest"

// Authority is a throwaway CA with one certificate, good for a client and for a
// server on 127.0.0.1.
type Authority struct {
	// Roots holds the CA alone, and RootPEM is its file form.
	Roots   *x509.CertPool
	RootPEM []byte
	// Leaf is the certificate, and LeafPEM is its file form, key included.
	Leaf    tls.Certificate
	LeafPEM []byte
}

// NewAuthority returns an Authority that no cluster trusts.
func NewAuthority() (*Authority, error) {
	root, rootKey, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "CA " + rand.Text()},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil, nil)
	if err != nil {
		return nil, err
	}
	leaf, key, err := issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: commonName},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, root, rootKey)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	a := &Authority{
		Roots:   x509.NewCertPool(),
		RootPEM: encode("CERTIFICATE", root.Raw),
		Leaf:    tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf},
		LeafPEM: slices.Concat(encode("PRIVATE KEY", keyDER), encode("CERTIFICATE", leaf.Raw)),
	}
	a.Roots.AddCert(root)
	return a, nil
}

// issue signs template with a parent, or with its own new key if parent is nil.
func issue(template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, parentKey)
	if err != nil {
		return nil, nil, err
	}
	cert, err := x509.ParseCertificate(der)
	return cert, key, err
}

// Authority returns the CA that a started cluster trusts and is signed by.
func (c *Cluster) Authority() *Authority { return c.authority }

// TLSConfig returns a new client config that a started cluster's TLS listener
// accepts. Its client may do anything.
func (c *Cluster) TLSConfig() *tls.Config {
	return &tls.Config{RootCAs: c.authority.Roots, Certificates: []tls.Certificate{c.authority.Leaf}, MinVersion: tls.VersionTLS12}
}
