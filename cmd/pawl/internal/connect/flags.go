package connect

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

// Flags are the flags that lead to one cluster. A command with two
// clusters registers them twice, under different prefixes.
type Flags struct {
	Brokers []string

	prefix     string
	changed    func(name string) bool
	properties string

	tls                               bool
	caFile, certFile, keyFile, server string

	mechanism, user, passwordFile            string
	tokenURL, scope, tokenFile, tokenCommand string
}

// Register adds the flags. With the prefix "to-" they are --to-brokers and so
// on, and the password's variable is PAWL_TO_SASL_PASSWORD.
func (f *Flags) Register(cmd *cobra.Command, prefix string) {
	flags := cmd.Flags()
	f.prefix, f.changed = prefix, flags.Changed
	flags.StringSliceVar(&f.Brokers, prefix+"brokers", nil, "seed brokers, as `HOST:PORT,...`")
	flags.StringVar(&f.properties, prefix+"client-properties", "", "read servers, TLS, SASL and compression from this Kafka client.properties `FILE`; flags win")
	flags.BoolVar(&f.tls, prefix+"tls", false, "connect with TLS (any other "+f.flag("tls-")+" flag implies it)")
	flags.StringVar(&f.caFile, prefix+"tls-ca", "", "PEM `FILE` of the authorities to trust, in place of the system's")
	flags.StringVar(&f.certFile, prefix+"tls-cert", "", "PEM `FILE` of the client certificate, for mutual TLS")
	flags.StringVar(&f.keyFile, prefix+"tls-key", "", "PEM `FILE` of the client certificate's key")
	flags.StringVar(&f.server, prefix+"tls-server-name", "", "`NAME` to expect in the brokers' certificates, in place of their hosts")
	flags.StringVar(&f.mechanism, prefix+"sasl-mechanism", "", "`NAME` of the SASL mechanism: "+mechanisms)
	flags.StringVar(&f.user, prefix+"sasl-user", "", "SASL user `NAME`, or the OAuth client's id")
	flags.StringVar(&f.passwordFile, prefix+"sasl-password-file", "", "`FILE` that holds the SASL password, or the OAuth client's secret (default $"+f.passwordVariable()+")")
	flags.StringVar(&f.tokenURL, prefix+"sasl-token-url", "", "get OAUTHBEARER tokens from this client-credentials endpoint's `URL`")
	flags.StringVar(&f.scope, prefix+"sasl-scope", "", "`SCOPE` to ask the token endpoint for")
	flags.StringVar(&f.tokenFile, prefix+"sasl-token-file", "", "read OAUTHBEARER tokens from this `FILE`")
	flags.StringVar(&f.tokenCommand, prefix+"sasl-token-command", "", "take OAUTHBEARER tokens from the output of this `COMMAND`, which is run without a shell")
	cmd.MarkFlagsMutuallyExclusive(prefix+"sasl-token-url", prefix+"sasl-token-file", prefix+"sasl-token-command")
}

func (f *Flags) flag(name string) string { return "--" + f.prefix + name }

func (f *Flags) passwordVariable() string {
	return "PAWL_" + strings.ToUpper(strings.ReplaceAll(f.prefix, "-", "_")) + "SASL_PASSWORD"
}

// Given reports whether any of the flags is set.
func (f *Flags) Given() bool {
	return len(f.Brokers) > 0 || f.properties != "" || f.wantsTLS() || f.wantsSASL()
}

func (f *Flags) wantsTLS() bool { return f.tls || f.caFile+f.certFile+f.keyFile+f.server != "" }

func (f *Flags) wantsToken() bool { return f.tokenURL+f.tokenFile+f.tokenCommand != "" }

func (f *Flags) wantsSASL() bool {
	return f.mechanism+f.user+f.passwordFile+f.scope != "" || f.wantsToken()
}

// Cluster checks the flags and reads the files that they name. It connects to nothing.
func (f *Flags) Cluster() (*Cluster, error) {
	c := &Cluster{files: newSecretFiles(f)}
	p, err := c.files.readProperties()
	if err == nil {
		c.clientID, c.Compression = p.get("client.id"), strings.ToLower(p.get("compression.type", "compression.codec"))
		c.Brokers, err = f.brokers(p)
	}
	if err == nil {
		c.security, err = c.files.readSecurity(p)
	}
	if err == nil {
		err = f.check(c, p)
	}
	if err != nil {
		return nil, exit.Usagef("%w", err)
	}
	c.warnings = p.warnings()
	return c, nil
}

func (f *Flags) check(c *Cluster, p *clientProperties) error {
	if _, known := Codecs[c.Compression]; !known && c.Compression != "" {
		return p.errorf("compression.type must be %s", CodecNames)
	}
	chosen := c.security.tls != nil || f.changed(f.prefix+"tls") || strings.EqualFold(p.get("security.protocol"), "SASL_PLAINTEXT")
	if name := c.security.sasl.mechanismName(); (name == saslPlain || name == saslOAuth) && !chosen && slices.ContainsFunc(c.Brokers, isRemote) {
		return fmt.Errorf("%s would send the secret in clear; give %s, or %[2]s=false if the network is safe", name, f.flag("tls"))
	}
	if err := c.SaramaConfig().Validate(); err != nil {
		return p.errorf("%w", err)
	}
	return nil
}

func isRemote(broker string) bool {
	host, _, _ := net.SplitHostPort(broker)
	return host != "localhost" && !net.ParseIP(host).IsLoopback()
}

// listenerName is what Kafka's own clients allow before an address, as in SASL_SSL://.
var listenerName = regexp.MustCompile(`^\w+://`)

func (f *Flags) brokers(p *clientProperties) (brokers []string, _ error) {
	given, origin := f.Brokers, f.flag("brokers")
	if len(given) == 0 {
		origin = p.origin + ": bootstrap.servers"
		for server := range strings.FieldsFuncSeq(p.get("bootstrap.servers", "metadata.broker.list"), func(r rune) bool { return r == ',' || r == ' ' }) {
			given = append(given, listenerName.ReplaceAllString(server, ""))
		}
	}
	switch {
	case len(given) == 0 && f.properties != "":
		return nil, fmt.Errorf("%s is required, since %s has no bootstrap.servers", f.flag("brokers"), f.properties)
	case len(given) == 0:
		return nil, fmt.Errorf("%s is required", f.flag("brokers"))
	}
	for i, broker := range given {
		broker = strings.TrimSpace(broker)
		host, port, err := net.SplitHostPort(broker)
		if n, _ := strconv.Atoi(port); err != nil || host == "" || strings.ContainsAny(host, "@/") || n < 1 || n > 65535 {
			// The text is not repeated: a URL may hold a password.
			return nil, fmt.Errorf("%s: address %d is not of the form HOST:PORT, such as localhost:9092", origin, i+1)
		}
		brokers = append(brokers, broker)
	}
	return brokers, nil
}
