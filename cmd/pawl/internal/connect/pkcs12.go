package connect

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	pkcs12 "software.sslmate.com/src/go-pkcs12"
)

// decodeTrustStore returns every certificate of a PKCS#12 store, which may be a key store too.
func decodeTrustStore(store []byte, password string) ([]*x509.Certificate, error) {
	certificates, err := pkcs12.DecodeTrustStore(store, password)
	if err != nil {
		if _, first, rest, keyErr := pkcs12.DecodeChain(store, password); keyErr == nil {
			return append(rest, first), nil
		}
	}
	return certificates, err
}

// decodeKeyStore returns a PKCS#12 store's key with its chain. The certificates come in any order,
// and may include authorities that have nothing to do with the key.
func decodeKeyStore(store []byte, password string) (tls.Certificate, error) {
	key, first, rest, err := pkcs12.DecodeChain(store, password)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("it is not PEM, and cannot be opened as PKCS#12 with ssl.keystore.password: %w", err)
	}
	unused := append([]*x509.Certificate{first}, rest...)
	take := func(fits func(*x509.Certificate) bool) (found *x509.Certificate) {
		if i := slices.IndexFunc(unused, fits); i >= 0 {
			found = unused[i]
			unused = slices.DeleteFunc(unused, found.Equal)
		}
		return found
	}
	pair := tls.Certificate{PrivateKey: key}
	if signer, ok := key.(crypto.Signer); ok {
		pair.Leaf = take(func(c *x509.Certificate) bool {
			public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
			return ok && public.Equal(signer.Public())
		})
	}
	if pair.Leaf == nil {
		return tls.Certificate{}, errors.New("none of its certificates belongs to its key")
	}
	for link := pair.Leaf; link != nil; {
		pair.Certificate = append(pair.Certificate, link.Raw)
		link = take(func(issuer *x509.Certificate) bool { return issued(issuer, link) })
	}
	return pair, nil
}

// issued goes by names and key ids. Checking the signatures is up to the broker.
func issued(issuer, c *x509.Certificate) bool {
	return bytes.Equal(issuer.RawSubject, c.RawIssuer) &&
		(len(issuer.SubjectKeyId) == 0 || len(c.AuthorityKeyId) == 0 || bytes.Equal(issuer.SubjectKeyId, c.AuthorityKeyId))
}
