package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	shellwords "github.com/mattn/go-shellwords"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
)

const (
	tokenTimeout = 30 * time.Second
	// tokenReuse is how long a token of unknown lifetime is kept. A client opens several
	// connections at once, and one token serves them all.
	tokenReuse = 5 * time.Second
)

// tokenSource says where OAUTHBEARER tokens come from. One of fixed, command and url is set.
type tokenSource struct {
	fixed                        string // a token file's content
	command                      string
	url, clientID, secret, scope string
	tls                          *tls.Config // for url
}

// bearerToken is the form that RFC 7628 allows.
var bearerToken = regexp.MustCompile(`^[\w.~+/-]+=*$`)

func (s *secretFiles) readTokenSource(p *clientProperties, c *credentials, jaas map[string]string) error {
	var err error
	if c.extensions, err = readExtensions(p, jaas); err != nil {
		return err
	}
	f := s.flags
	path, endpoint, origin := f.tokenFile, f.tokenURL, f.flag("sasl-token-url")
	if inFile := p.get("sasl.oauthbearer.token.endpoint.url"); !f.wantsToken() {
		endpoint, origin = inFile, p.origin+": sasl.oauthbearer.token.endpoint.url"
	}
	address, err := url.Parse(endpoint)
	if err == nil && address.Scheme == "file" {
		path = address.Path
	}
	switch {
	case f.tokenCommand != "":
		c.tokens.command = f.tokenCommand
		if _, err := tokenCommand(context.Background(), f.tokenCommand); err != nil {
			return fmt.Errorf("%s: %w", f.flag("sasl-token-command"), err)
		}
	case path != "":
		text, err := s.readText(path)
		if err != nil {
			return fmt.Errorf("the token file: %w", err)
		}
		if c.tokens.fixed = strings.TrimSpace(text); !bearerToken.MatchString(c.tokens.fixed) {
			return fmt.Errorf("the token file %s must hold one token and nothing else", path)
		}
	case endpoint == "":
		return fmt.Errorf("%s needs %s, %s or %s", saslOAuth, f.flag("sasl-token-url"), f.flag("sasl-token-file"), f.flag("sasl-token-command"))
	case err != nil || address.Host == "" || address.Scheme != "https" && address.Scheme != "http":
		return fmt.Errorf("%s must be a URL that starts with https://", origin)
	default:
		c.tokens = tokenSource{url: endpoint, clientID: c.user, secret: c.password, scope: cmp.Or(f.scope, jaas["scope"], p.get("sasl.oauthbearer.scope"))}
		c.tokens.tls, err = s.readEndpointTLS(p, jaas)
		return err
	}
	return nil
}

// extensionForm is what RFC 7628 allows. Any other byte could end the extension, and begin another.
var extensionForm = regexp.MustCompile(`^[A-Za-z]+=[\x20-\x7e\t\r\n]*$`)

// readExtensions reads Java's way to write them, and librdkafka's.
func readExtensions(p *clientProperties, jaas map[string]string) (map[string]string, error) {
	pairs := strings.Split(p.get("sasl.oauthbearer.extensions"), ",")
	for option, value := range jaas {
		if name, ok := strings.CutPrefix(option, "extension_"); ok {
			pairs = append(pairs, name+"="+value)
		}
	}
	extensions := map[string]string{}
	for _, pair := range pairs {
		pair = strings.TrimSpace(pair)
		switch name, value, _ := strings.Cut(pair, "="); {
		case pair == "":
		case !extensionForm.MatchString(pair) || name == "auth":
			return nil, p.errorf("sasl.oauthbearer.extensions or an extension_ option: each must be NAME=VALUE in ASCII, with a name of letters other than auth")
		default:
			extensions[name] = value
		}
	}
	return extensions, nil
}

// readEndpointTLS reads the token endpoint's own settings: Java's ssl.* options in the JAAS line,
// or librdkafka's https.ca.*. Those for the brokers do not apply to it.
func (s *secretFiles) readEndpointTLS(p *clientProperties, jaas map[string]string) (*tls.Config, error) {
	values := map[string]string{"ssl.ca.location": p.get("https.ca.location"), "ssl.ca.pem": p.get("https.ca.pem")}
	maps.Copy(values, jaas)
	return s.readServerTLS(newProperties(p.origin+": for the token endpoint", values))
}

func tokenCommand(ctx context.Context, line string) (*exec.Cmd, error) {
	parser := shellwords.NewParser()
	words, err := parser.Parse(line)
	if err != nil || len(words) == 0 || parser.Position >= 0 {
		return nil, errors.New("give a program and its arguments; for pipes or redirections, write sh -c '...'")
	}
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.WaitDelay = time.Second
	if _, err := exec.LookPath(words[0]); err != nil { // its text has the word, which may be a token
		return nil, errors.New("the program was not found, or may not be run")
	}
	return cmd, nil
}

// tokenCache fetches one token at a time, and keeps the last.
type tokenCache struct {
	once sync.Once
	turn chan struct{} // full during a fetch; guards the rest

	source tokenSource
	token  string
	until  time.Time
}

func (c *tokenCache) get(ctx context.Context, source tokenSource) (string, error) {
	if source.fixed != "" {
		return source.fixed, nil
	}
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	c.once.Do(func() { c.turn = make(chan struct{}, 1) })
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return "", fault.Unavailable("token_timeout", fmt.Errorf("wait for a token: %w", ctx.Err()))
	}
	identity := source
	identity.tls = nil // it is made anew whenever the files are read
	if c.source == identity && time.Now().Before(c.until) {
		return c.token, nil
	}
	fetch := source.fromEndpoint
	if source.command != "" {
		fetch = source.fromCommand
	}
	token, reuse, err := fetch(ctx)
	if err == nil {
		c.source, c.token, c.until = identity, token, time.Now().Add(reuse)
	}
	return token, err
}

// fromCommand keeps the command's output out of its errors, since that may hold credentials.
func (s tokenSource) fromCommand(ctx context.Context) (token string, reuse time.Duration, _ error) {
	cmd, err := tokenCommand(ctx, s.command)
	var output tokenBuffer
	if err == nil {
		cmd.Stdout = &output
		err = cmd.Run()
	}
	if err != nil && len(output) <= maxFileBytes {
		return "", 0, fault.Unavailable("token_command", fmt.Errorf("the token command failed; run it by hand to see why: %w", err))
	}
	if token = strings.TrimSpace(string(output)); len(output) > maxFileBytes || !bearerToken.MatchString(token) {
		return "", 0, fault.Fatal("token_command", errors.New("the token command must print one token and nothing else"))
	}
	return token, tokenReuse, nil
}

// tokenBuffer takes little more than a token's file may have.
type tokenBuffer []byte

func (b *tokenBuffer) Write(p []byte) (int, error) {
	if *b = append(*b, p...); len(*b) > maxFileBytes {
		return 0, io.ErrShortBuffer
	}
	return len(p), nil
}

func (s tokenSource) fromEndpoint(ctx context.Context) (token string, reuse time.Duration, _ error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: s.tls}
	defer transport.CloseIdleConnections()
	config := clientcredentials.Config{TokenURL: s.url, ClientID: s.clientID, ClientSecret: s.secret, Scopes: strings.Fields(s.scope)}
	reply, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: transport}))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The library's text has the reply's body, which may repeat the secret.
		verdict := classify.Classify(err)
		verdict.Err = nil
		return "", 0, fault.Pin(fmt.Errorf("the token endpoint answered %s", strings.TrimSpace(refusal.Response.Status+" "+refusal.ErrorCode)), verdict)
	}
	switch {
	case err != nil:
		return "", 0, fault.JudgeEOF(nil, fmt.Errorf("ask the token endpoint: %w", err))
	case reply.Expiry.IsZero():
		return reply.AccessToken, tokenReuse, nil
	}
	// A broker may end a connection when its token expires, so one that is nearly spent is of little use.
	return reply.AccessToken, time.Until(reply.Expiry) / 2, nil
}
