package connect

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// securityKeys are the keys that decide whether a connection is encrypted, whom it trusts and who logs in.
var securityKeys = strings.Fields(`security.protocol
	sasl.mechanism sasl.mechanisms sasl.jaas.config sasl.username sasl.password
	sasl.oauthbearer.token.endpoint.url sasl.oauthbearer.scope sasl.oauthbearer.extensions
	sasl.oauthbearer.client.id sasl.oauthbearer.client.credentials.client.id
	sasl.oauthbearer.client.secret sasl.oauthbearer.client.credentials.client.secret
	ssl.truststore.location ssl.truststore.password ssl.truststore.certificates ssl.ca.location ssl.ca.pem
	ssl.keystore.location ssl.keystore.password ssl.keystore.certificate.chain ssl.keystore.key
	ssl.certificate.location ssl.certificate.pem ssl.key.location ssl.key.pem ssl.key.password
	ssl.enabled.protocols ssl.protocol ssl.cipher.suites ssl.crl.location`)

var (
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
	// A password may really begin with a quote, and these values cannot.
	neverQuoted = regexp.MustCompile(`^(bootstrap\.servers|security\.protocol|compression\.type|sasl\.(mechanisms?|jaas\.config)|ssl\.\w+\.location)$`)
	// Kafka Connect, Spring, Flink and container images put these before a client's keys.
	keyPrefix = regexp.MustCompile(`^(spring|connect|kafka|cfg|producer|consumer|admin|override|properties)+`)
)

// mostTypos is how far a key may be from a security key, and still be taken for a try at it.
const mostTypos = 2

// checkSpelling refuses a key that is nearly a security key, unless the file has that one too.
// Ignoring it, as Java does, could send records or a password in clear. It also refuses quotes that
// would become part of a value.
func (p *clientProperties) checkSpelling() error {
	for _, key := range slices.Sorted(maps.Keys(p.values)) {
		if neverQuoted.MatchString(key) && strings.IndexAny(p.values[key], `"'`) == 0 {
			return p.errorf("%s: a properties file takes no quotes around a value; remove them", key)
		}
		if key == "export" { // a shell's "export NAME=VALUE"
			key, _, _ = strings.Cut(p.values[key], "=")
		}
		meant := nearestSecurityKey(key)
		if _, present := p.values[meant]; meant != "" && !present {
			return p.errorf("the key %q would be ignored; write %s, or remove it", key, meant)
		}
	}
	return nil
}

// nearestSecurityKey disregards case, punctuation and well-known prefixes. It returns "" if none is near.
func nearestSecurityKey(key string) (nearest string) {
	if slices.Contains(securityKeys, key) {
		return key
	}
	name := keyPrefix.ReplaceAllString(notInName.ReplaceAllString(strings.ToLower(key), ""), "")
	least := mostTypos + 1
	for _, known := range securityKeys {
		plain := strings.ReplaceAll(known, ".", "")
		if len(name) > len(plain)+mostTypos {
			continue // and a huge key costs no time
		}
		if distance := levenshtein.ComputeDistance(name, plain); distance < least {
			nearest, least = known, distance
		}
	}
	return nearest
}
