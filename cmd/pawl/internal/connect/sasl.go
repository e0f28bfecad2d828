package connect

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"
)

const (
	saslPlain    = "PLAIN"
	saslSCRAM256 = "SCRAM-SHA-256"
	saslSCRAM512 = "SCRAM-SHA-512"
	saslOAuth    = "OAUTHBEARER"

	mechanisms = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER"
)

// credentials are what SASL logs in with.
type credentials struct {
	mechanism, user, password string
	// The rest is for OAUTHBEARER.
	tokens     tokenSource
	extensions map[string]string
}

func (c *credentials) mechanismName() string {
	if c == nil {
		return ""
	}
	return c.mechanism
}

func (s *secretFiles) readCredentials(p *clientProperties) (*credentials, error) {
	f := s.flags
	jaas, err := p.jaas()
	if err != nil {
		return nil, err
	}
	c := &credentials{
		mechanism: strings.ToUpper(cmp.Or(f.mechanism, p.get("sasl.mechanism", "sasl.mechanisms"))),
		user: cmp.Or(f.user, jaas["username"], jaas["clientId"],
			p.get("sasl.username", "sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id")),
		password: cmp.Or(os.Getenv(f.passwordVariable()), jaas["password"], jaas["clientSecret"],
			p.get("sasl.password", "sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret")),
	}
	if f.wantsToken() {
		if f.mechanism != "" && c.mechanism != saslOAuth {
			return nil, fmt.Errorf("the %s flags go with %s %s", f.flag("sasl-token-*"), f.flag("sasl-mechanism"), saslOAuth)
		}
		c.mechanism = saslOAuth
	}
	if err := s.checkMechanism(p, c.mechanism, jaas); err != nil {
		return nil, err
	}
	if f.passwordFile != "" {
		text, err := s.readText(f.passwordFile)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.flag("sasl-password-file"), err)
		}
		c.password = strings.TrimRight(text, "\r\n")
	}
	if c.mechanism == saslOAuth {
		if err := s.readTokenSource(p, c, jaas); err != nil || c.tokens.url == "" {
			return c, err
		}
	}
	switch {
	case c.user == "" && f.properties != "":
		return nil, p.errorf("sasl.jaas.config names no user or client id; add one, or give %s", f.flag("sasl-user"))
	case c.user == "":
		return nil, fmt.Errorf("%s is required with %s", f.flag("sasl-user"), c.mechanism)
	case c.password == "":
		return nil, fmt.Errorf("the SASL password is empty: set %s, or give a file with %s", f.passwordVariable(), f.flag("sasl-password-file"))
	}
	return c, nil
}

// checkMechanism refuses the logins that need Java code or a mechanism that pawl lacks.
func (s *secretFiles) checkMechanism(p *clientProperties, mechanism string, jaas map[string]string) error {
	f := s.flags
	known := slices.Contains([]string{saslPlain, saslSCRAM256, saslSCRAM512, saslOAuth}, mechanism)
	switch {
	case !known && (f.mechanism != "" || f.properties == ""):
		return fmt.Errorf("%s must be %s", f.flag("sasl-mechanism"), mechanisms)
	case mechanism == "AWS_MSK_IAM":
		return p.errorf("sasl.mechanism is AWS_MSK_IAM, which pawl lacks; MSK also takes IAM tokens, which %s can supply", f.flag("sasl-token-command"))
	case !known:
		return p.errorf("sasl.mechanism must be %s; pawl has no Kerberos (GSSAPI), which is Java's default", mechanisms)
	case f.mechanism != "" || f.wantsToken():
		return nil // the flags take the place of the file's way to log in
	case strings.EqualFold(jaas["tokenauth"], "true"):
		return p.errorf("sasl.jaas.config has tokenauth, and pawl does not support delegation tokens")
	}
	if handler := p.get("sasl.login.callback.handler.class"); strings.HasPrefix(handler, "org.apache.kafka.") && strings.HasSuffix(handler, ".OAuthBearerLoginCallbackHandler") {
		return p.refuse("sasl.client.callback.handler.class", "sasl.login.class")
	}
	return p.refuse("sasl.client.callback.handler.class", "sasl.login.class", "sasl.login.callback.handler.class")
}

func (c *Cluster) configureSaramaSASL(config *sarama.Config, first *credentials) {
	login := &config.Net.SASL
	login.Enable, login.Mechanism = true, sarama.SASLMechanism(first.mechanism)
	login.User, login.Password = first.user, first.password
	switch first.mechanism {
	case saslSCRAM256:
		login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{cluster: c, hash: scram.SHA256} }
	case saslSCRAM512:
		login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{cluster: c, hash: scram.SHA512} }
	case saslOAuth:
		login.TokenProvider = tokenProvider{c}
	}
}

func (c *Cluster) franzMechanism(name string) sasl.Mechanism {
	scramLogin := func(context.Context) (franzscram.Auth, error) {
		login := c.currentSecurity().sasl
		return franzscram.Auth{User: login.user, Pass: login.password}, nil
	}
	switch name {
	case saslSCRAM256:
		return franzscram.Sha256(scramLogin)
	case saslSCRAM512:
		return franzscram.Sha512(scramLogin)
	case saslOAuth:
		return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
			login := c.currentSecurity().sasl
			token, err := c.tokens.get(ctx, login.tokens)
			return oauth.Auth{Token: token, Extensions: login.extensions}, err
		})
	default:
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			login := c.currentSecurity().sasl
			return plain.Auth{User: login.user, Pass: login.password}, nil
		})
	}
}

// tokenProvider is a sarama.AccessTokenProvider.
type tokenProvider struct{ cluster *Cluster }

func (p tokenProvider) Token() (*sarama.AccessToken, error) {
	login := p.cluster.currentSecurity().sasl
	token, err := p.cluster.tokens.get(context.Background(), login.tokens)
	return &sarama.AccessToken{Token: token, Extensions: login.extensions}, err
}

// scramClient adapts xdg-go/scram to sarama.
type scramClient struct {
	cluster *Cluster
	hash    scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin ignores the user and the password in sarama's config, which may be out of date.
func (c *scramClient) Begin(_, _, authzID string) error {
	login := c.cluster.currentSecurity().sasl
	// Kafka does not apply SASLprep, and its errors would quote the password.
	client, err := c.hash.NewClientUnprepped(login.user, login.password, authzID)
	if err != nil {
		return err
	}
	c.ClientConversation = client.NewConversation()
	return nil
}
