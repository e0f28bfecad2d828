package group

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/fault"
)

// The member speaks the group's protocol itself. The clients' own consumers retry in silence and do not
// tell how their heartbeats fare, so a member could know neither that it is stalled nor that it still
// owns its partitions. franz-go carries the single requests, because they take contexts and its records
// cost half as much to decode. sarama logs each connection in, because the settings are sarama's.

// newClient connects to nothing yet. Its connections are cut when life ends.
func (s *settings) newClient(life context.Context) (*kgo.Client, error) {
	// Later requests name topics by id, which brokers that were upgraded may not have. A static
	// member learns that it leads the group only from version 9 of JoinGroup.
	versions := kversion.V2_8_0()
	versions.SetMaxKeyVersion(kmsg.JoinGroup.Int16(), 9)
	seeds, shared := slices.Clone(s.brokers), &dialer.Dialer{Life: life, Timeout: s.cfg.Net.DialTimeout}
	rand.Shuffle(len(seeds), func(i, j int) { seeds[i], seeds[j] = seeds[j], seeds[i] })
	return kgo.NewClient(
		kgo.SeedBrokers(seeds...), kgo.ClientID(s.cfg.ClientID), kgo.MaxVersions(versions), kgo.DisableClientMetrics(),
		kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return s.dial(ctx, shared, address) }),
		kgo.RequestTimeoutOverhead(min(max(s.cfg.Net.ReadTimeout, time.Second), 15*time.Minute)), // the range that franz-go allows
		kgo.BrokerMaxReadBytes(1<<30),
		// The client repeats only what fails at once, as on a connection that was idle or whose login has expired.
		kgo.RequestRetries(len(seeds)+1), kgo.RetryTimeout(2*time.Second), kgo.RetryBackoffFn(func(int) time.Duration { return retryPause / 10 }),
	)
}

// tether returns the config with today's credentials, and its dialer.
func (s *settings) tether(life context.Context) (*sarama.Config, *dialer.Dialer, error) {
	cfg := *s.cfg
	if s.credentials != nil {
		updated := cfg
		if err := dialer.UserCode.Call(func() error { s.credentials(&updated); return nil }); err != nil {
			return nil, nil, err
		}
		cfg.Net.TLS, cfg.Net.SASL = updated.Net.TLS, updated.Net.SASL
	}
	return &cfg, dialer.Tether(life, &cfg), nil
}

// dial returns a connection that has logged in. All of a client's connections get their tokens
// through client, which spares a token service that is failing.
func (s *settings) dial(ctx context.Context, client *dialer.Dialer, address string) (_ net.Conn, err error) {
	life, cut := context.WithCancel(client.Life)
	defer context.AfterFunc(ctx, cut)()
	c := &connection{cut: cut, login: sarama.NewBroker(address)}
	cfg, own, err := s.tether(life)
	if err == nil {
		c.Conn, err = own.Dial("tcp", address)
	}
	if err == nil && cfg.Net.SASL.Enable {
		if theirs := cfg.Net.SASL.TokenProvider; theirs != nil {
			cfg.Net.SASL.TokenProvider = tokenFunc(func() (*sarama.AccessToken, error) { return dialer.Credentials(client, theirs.Token) })
		}
		cfg.Net.Proxy.Dialer = c
		if err = c.login.Open(cfg); err == nil {
			_, err = c.login.Connected() // it waits for the login
		}
	}
	if err != nil {
		cut()
		return nil, fmt.Errorf("broker %s: %w", address, err)
	}
	return c, nil
}

type tokenFunc func() (*sarama.AccessToken, error)

func (f tokenFunc) Token() (*sarama.AccessToken, error) { return f() }

// connection is lent to sarama for the login. sarama reads only while it waits for an answer of its
// own, so franz-go has the connection to itself afterwards.
type connection struct {
	net.Conn
	cut   context.CancelFunc
	login *sarama.Broker
}

// Dial is the dialer of c.login.
func (c *connection) Dial(_, _ string) (net.Conn, error) { return c.Conn, nil }

func (c *connection) Close() error {
	c.cut()
	_ = c.login.Close() // it fails if there was no login
	return nil
}

// transport is the way to one broker, or to any.
type transport func(context.Context, kmsg.Request) (kmsg.Response, error)

// ask sends one request. Kafka's error codes come back as sarama's, whichever client has met them.
// The response is never nil, so that a caller can check the error and the response's code in one step.
func ask[Response kmsg.Response](ctx context.Context, send transport, request kmsg.Request) (Response, error) {
	answer, err := send(ctx, request)
	if err != nil {
		answer = request.ResponseKind()
	}
	response, _ := answer.(Response)
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return response, sarama.KError(code.Code)
	}
	if err != nil && !fault.IsHangUp(err) && !classify.Classify(err).Decided() { // such as a broker that has left the cluster
		err = fault.Unavailable("kafka_not_connected", err)
	}
	return response, err
}

// codeError returns nil for the code 0.
func codeError(code int16) error {
	if code == 0 {
		return nil
	}
	return sarama.KError(code)
}
