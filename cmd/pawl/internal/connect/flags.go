package connect

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

// Flags are the flags that lead to one cluster. A command with two
// clusters registers them twice, under different prefixes.
type Flags struct {
	prefix  string
	Brokers []string

	tls                               bool
	caFile, certFile, keyFile, server string

	mechanism, user, passwordFile string
}

// Register adds the flags. With the prefix "to-" they are --to-brokers and so
// on, and the password's variable is PAWL_TO_SASL_PASSWORD.
func (f *Flags) Register(cmd *cobra.Command, prefix string) {
	f.prefix = prefix
	flags := cmd.Flags()
	flags.StringSliceVar(&f.Brokers, prefix+"brokers", nil, "seed brokers, as `HOST:PORT,...`")
	flags.BoolVar(&f.tls, prefix+"tls", false, "connect with TLS (any other "+f.flag("tls-")+" flag implies it)")
	flags.StringVar(&f.caFile, prefix+"tls-ca", "", "PEM `FILE` of the authorities to trust, in place of the system's")
	flags.StringVar(&f.certFile, prefix+"tls-cert", "", "PEM `FILE` of the client certificate, for mutual TLS")
	flags.StringVar(&f.keyFile, prefix+"tls-key", "", "PEM `FILE` of the client certificate's key")
	flags.StringVar(&f.server, prefix+"tls-server-name", "", "`NAME` to expect in the brokers' certificates, in place of their hosts")
	flags.StringVar(&f.mechanism, prefix+"sasl-mechanism", "", "`NAME` of the SASL mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	flags.StringVar(&f.user, prefix+"sasl-user", "", "SASL user `NAME`")
	flags.StringVar(&f.passwordFile, prefix+"sasl-password-file", "", "`FILE` that holds the SASL password (default $"+f.passwordVariable()+")")
}

func (f *Flags) flag(name string) string { return "--" + f.prefix + name }

func (f *Flags) passwordVariable() string {
	return "PAWL_" + strings.ToUpper(strings.ReplaceAll(f.prefix, "-", "_")) + "SASL_PASSWORD"
}

// Given reports whether any of the flags is set.
func (f *Flags) Given() bool {
	return len(f.Brokers) > 0 || f.wantsTLS() || f.wantsSASL()
}

func (f *Flags) wantsTLS() bool {
	return f.tls || f.caFile+f.certFile+f.keyFile+f.server != ""
}

func (f *Flags) wantsSASL() bool { return f.mechanism+f.user+f.passwordFile != "" }

// Cluster checks the flags and reads the files that they name. It connects to nothing.
func (f *Flags) Cluster() (*Cluster, error) {
	if len(f.Brokers) == 0 {
		return nil, exit.Usagef("%s is required", f.flag("brokers"))
	}
	c := &Cluster{}
	for i, broker := range f.Brokers {
		broker = strings.TrimSpace(broker)
		host, port, err := net.SplitHostPort(broker)
		if n, _ := strconv.Atoi(port); err != nil || host == "" || strings.ContainsAny(host, "@/") || n < 1 || n > 65535 {
			// The text is not repeated: a URL may hold a password.
			return nil, exit.Usagef("%s: address %d is not of the form HOST:PORT, such as localhost:9092", f.flag("brokers"), i+1)
		}
		c.Brokers = append(c.Brokers, broker)
	}
	var err error
	if f.wantsTLS() {
		if c.tls, err = f.tlsConfig(); err != nil {
			return nil, err
		}
	}
	if f.wantsSASL() {
		if c.sasl, err = f.credentials(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (f *Flags) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: f.server}
	if f.caFile != "" {
		pem, err := os.ReadFile(f.caFile)
		if err != nil {
			return nil, exit.Usagef("%s: %w", f.flag("tls-ca"), err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, exit.Usagef("%s: %s holds no PEM certificate", f.flag("tls-ca"), f.caFile)
		}
	}
	if (f.certFile == "") != (f.keyFile == "") {
		return nil, exit.Usagef("%s and %s go together", f.flag("tls-cert"), f.flag("tls-key"))
	}
	if f.certFile != "" {
		pair, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
		if err != nil {
			return nil, exit.Usagef("%s, %s: %w", f.flag("tls-cert"), f.flag("tls-key"), err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (f *Flags) credentials() (*credentials, error) {
	c := &credentials{mechanism: strings.ToUpper(f.mechanism), user: f.user, password: os.Getenv(f.passwordVariable())}
	if c.mechanism != saslPlain && c.mechanism != saslSCRAM256 && c.mechanism != saslSCRAM512 {
		return nil, exit.Usagef("%s must be %s, %s or %s", f.flag("sasl-mechanism"), saslPlain, saslSCRAM256, saslSCRAM512)
	}
	if c.user == "" {
		return nil, exit.Usagef("%s is required with %s", f.flag("sasl-user"), f.flag("sasl-mechanism"))
	}
	if f.passwordFile != "" {
		text, err := os.ReadFile(f.passwordFile)
		if err != nil {
			return nil, exit.Usagef("%s: %w", f.flag("sasl-password-file"), err)
		}
		c.password = strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n")
	}
	if c.password == "" {
		return nil, exit.Usagef("the SASL password is empty: set %s, or give a file with %s", f.passwordVariable(), f.flag("sasl-password-file"))
	}
	return c, nil
}
