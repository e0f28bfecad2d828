package classify_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/multierr"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
)

const (
	denied   = sarama.ErrTopicAuthorizationFailed // 29
	noLeader = sarama.ErrLeaderNotAvailable       // 5
	tooLarge = sarama.ErrMessageSizeTooLarge      // 10
)

func TestNil(t *testing.T) {
	assert.Zero(t, classify.Classify(nil))
	assert.NoError(t, classify.WithEvidence(nil, classify.Evidence{Code: "http_401"}))
	assert.NoError(t, classify.Boundary(nil))
	assert.False(t, reflect.TypeFor[classify.Verdict]().Comparable())
}

func TestMalformedTrees(t *testing.T) {
	loop := &link{}
	loop.next = loop
	ring := fork{nil, denied}
	ring[0] = wrap(ring)
	own := &pawl.Error{}
	own.Err = fork{own, denied}

	check(t, nil, []fixture{
		{"typed nil", (*net.OpError)(nil), oursUnknown, "unknown"},
		{"typed nil with a verdict", (*pawl.Error)(nil), oursUnknown, "unknown"},
		{"nil branches", fork{nil, (*link)(nil), denied}, authz, "kafka_29"},
		{"no branches", fork{}, oursUnknown, "unknown"},
		{"loop", loop, oursUnknown, "unknown"},
		{"cycle with a way out", ring, authz, "kafka_29"},
		{"cycle under sarama.Wrap", sarama.Wrap(sarama.ErrOutOfBrokers, loop), readRetry, "kafka_out_of_brokers"},
		{"cycle through pawl.Error", own, authz, "kafka_29"},
		{"panicking methods", hostile{}, oursUnknown, "unknown"},
		{"a cause beneath panicking methods", hostile{denied}, authz, "kafka_29"},
		{"a wrapper above panicking methods", dial(hostile{}), readRetry, "network"},
		{"panicking Unwrap", fork{brokenUnwrap{}, noLeader}, readRetry, "kafka_5"},
		{"ProducerError without a message", &sarama.ProducerError{Err: denied}, authz, "kafka_29"},
		{"sarama.Wrap of nothing", sarama.Wrap(nil), oursUnknown, "unknown"},
		{"nil gRPC status", &grpcError{}, oursUnknown, "unknown"},
	})
}

// counted is a link that counts how often it is read.
type counted struct {
	link
	reads *int
}

func (c *counted) Unwrap() error { *c.reads++; return c.next }

// endless makes up a new cause each time it is asked.
type endless struct{ depth int }

func (endless) Error() string     { return "endless" }
func (e endless) Unwrap() []error { return []error{endless{e.depth + 1}, endless{e.depth + 1}} }

func TestLargeTrees(t *testing.T) {
	t.Run("deep", func(t *testing.T) {
		var err error = denied
		for range 100_000 {
			err = wrap(err)
		}
		assert.Equal(t, "kafka_29", classify.Classify(err).Code)
	})
	t.Run("wide", func(t *testing.T) {
		errs := make(sarama.ProducerErrors, 100_000)
		for i := range errs {
			errs[i] = &sarama.ProducerError{Msg: &sarama.ProducerMessage{}, Err: noLeader}
		}
		errs[len(errs)-1].Err = denied
		assert.Equal(t, "kafka_29", classify.Classify(errs).Code)
	})
	t.Run("shared tails are read once", func(t *testing.T) {
		var err error = denied
		reads := 0
		for range 1000 {
			tail := &counted{link{err}, &reads}
			err = fork{wrap(tail), &pawl.Error{Err: tail}}
		}
		assert.Equal(t, "kafka_29", classify.Classify(err).Code)
		assert.Equal(t, 1000, reads)
	})
	t.Run("endless", func(t *testing.T) {
		assert.Equal(t, "kafka_29", classify.Classify(fork{denied, endless{}}).Code)
	})
}

type errorGroup struct{ errs []error }

func (errorGroup) Error() string     { return "group" }
func (g errorGroup) Errors() []error { return g.errs }

func TestEveryFormOfList(t *testing.T) {
	check(t, nil, []fixture{
		{"Join", errors.Join(noLeader, denied), authz, "kafka_29"},
		{"two %w", fmt.Errorf("%w, then %w", noLeader, denied), authz, "kafka_29"},
		{"multierr", multierr.Combine(noLeader, denied), authz, "kafka_29"},
		{"multierr's group interface", errorGroup{[]error{noLeader, denied}}, authz, "kafka_29"},
		{"ProducerErrors", sarama.ProducerErrors{{Err: noLeader}, nil, {Err: denied}}, authz, "kafka_29"},
		{"ConsumerErrors", sarama.ConsumerErrors{{Err: noLeader}, {Err: denied}}, authz, "kafka_29"},
	})
}

func TestPrecedence(t *testing.T) {
	over := func(state string, err error) error { return &pgError{link{err}, state} }
	check(t, nil, []fixture{
		{"the deepest source rule wins", over("28P01", noLeader), readRetry, "kafka_5"},
		{"ours is a decision", over("28P01", aws(400, "RequestExpired", "")), oursUnknown, "aws_RequestExpired"},
		{"source above generic", over("28P01", dial(syscall.ECONNREFUSED)), authn, "postgres_28P01"},
		{"source beneath generic", dial(denied), authz, "kafka_29"},
		{"a wrapper takes only the open chains", over("53300", fork{errOpaque, sarama.KError(45)}), readRetry, "postgres_class_53"},
		{"AUTH beats SOURCE_READ", fork{sarama.KError(1), denied}, authz, "kafka_29"},
		{"a wrong password explains more than a missing permission", fork{denied, sarama.KError(58)}, authn, "kafka_58"},
		{"FATAL anywhere is FATAL", fork{noLeader, tooLarge}, readFatal, "kafka_5"},
		{"RETRIABLE beats UNKNOWN", fork{sarama.KError(-1), sarama.KError(45)}, readRetry, "kafka_-1"},
		{"a decision beats none", fork{errOpaque, context.Canceled}, oursUnknown, "canceled"},
	})
}

func TestOwnVerdict(t *testing.T) {
	fenced := &pinned{link{classify.Boundary(denied)}, classify.Verdict{Disposition: classify.Fatal, Code: "fenced"}}
	check(t, nil, []fixture{
		{"nothing beneath is read", fenced, oursFatal, "fenced"},
		{"no wrapper overrides it", &pgError{link{fenced}, "28P01"}, oursFatal, "fenced"},
		{"it is one chain of several", fork{fenced, noLeader}, readFatal, "kafka_5"},
		{"it is kept within bounds", fork{&pinned{link{denied}, classify.Verdict{Category: 200, Code: "two words"}}, errOpaque}, oursUnknown, "custom"},
		{"a zero verdict counts", &pinned{link: link{denied}}, oursUnknown, "unknown"},
	})
	assert.Same(t, fenced, classify.Classify(wrap(fenced)).Err)
}

// The walk stands in for pawl.Error's Verdict method, so the two must agree.
func TestPawlError(t *testing.T) {
	for _, cause := range []error{
		denied, errOpaque, dial(io.EOF), fork{noLeader, tooLarge}, fork{denied, classify.Boundary(noLeader)},
		&pinned{verdict: classify.Verdict{Disposition: classify.Fatal, Code: "fenced"}},
	} {
		err := &pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: "orders", Err: cause}
		assert.Equal(t, err.Verdict(), classify.Classify(err))
	}
	marked := &pawl.Error{Err: classify.Boundary(noLeader)}
	assert.Equal(t, "kafka_29", classify.Classify(fork{marked, denied}).Code)
}

func TestDecidingErrorAndTarget(t *testing.T) {
	produce := func(err error) error {
		return &sarama.ProducerError{Msg: &sarama.ProducerMessage{Topic: "orders"}, Err: err}
	}
	get := func(err error) error {
		return &url.Error{Op: "Get", URL: "https://user:secret@registry:8081/schemas?token=secret", Err: err}
	}
	connection := &awsConnection{link{dial(syscall.ECONNREFUSED)}}
	for _, tc := range []struct {
		err, decider error
		target       string
	}{
		{produce(denied), denied, "orders"},
		{&sarama.ConsumerError{Topic: "input", Err: denied}, denied, "input"},
		{fork{dial(io.EOF), produce(denied)}, denied, "orders"},
		{produce(dial(io.EOF)), io.EOF, "127.0.0.1:9092"},
		{get(io.EOF), io.EOF, "registry:8081"},
		{&url.Error{Op: "Get", URL: "https://registry/users?name=a@b", Err: io.EOF}, io.EOF, "registry"},
		{&url.Error{Op: "parse", URL: "postgres://user:secret", Err: errOpaque}, errOpaque, ""}, // url.Parse cuts at a password's #
		{wrap(connection), connection, "127.0.0.1:9092"},
		{classify.WithEvidence(dial(io.EOF), classify.Evidence{Target: "broker-1"}), io.EOF, "broker-1"},
		{wrap(errOpaque), errOpaque, ""},
	} {
		v := classify.Classify(tc.err)
		assert.Equal(t, tc.decider, v.Err)
		assert.Equal(t, tc.target, v.Target)
	}
}

func TestWrappersAreTransparent(t *testing.T) {
	cause := dial(io.EOF)
	for _, err := range []error{classify.Boundary(cause), with(classify.StaticCredential, cause)} {
		require.EqualError(t, err, cause.Error())
		require.ErrorIs(t, err, io.EOF)
		op, _ := errors.AsType[*net.OpError](err)
		assert.Same(t, cause, op)
	}
}

func TestEvidence(t *testing.T) {
	static, ambient := classify.StaticCredential, classify.AmbientCredential
	rejected := wrap(grpc(16, ""))
	forbidden := classify.Evidence{Code: "http_403"}
	check(t, nil, []fixture{
		{"unmarked", rejected, oursUnknown, "grpc_16"},
		{"static", with(static, rejected), authn, "grpc_16"},
		{"ambient", with(ambient, rejected), oursUnknown, "grpc_16"},
		{"the innermost wins", with(static, with(ambient, rejected)), oursUnknown, "grpc_16"},
		{"not for a sibling", fork{with(static, errOpaque), rejected}, oursUnknown, "grpc_16"},
		{"a shared cause, static first", fork{with(static, rejected), with(ambient, rejected)}, authn, "grpc_16"},
		{"a shared cause, static last", fork{with(ambient, rejected), with(static, rejected)}, authn, "grpc_16"},
		{"a dropped code", classify.WithEvidence(dial(io.EOF), forbidden), authz, "http_403"},
		{"a padded code", coded("http_0401"), authn, "http_401"},
		{"a dropped code yields to a kept one", classify.WithEvidence(noLeader, forbidden), readRetry, "kafka_5"},
		{"a dropped code and a credential", with(static, coded("aws_ExpiredToken")), authn, "aws_ExpiredToken"},
		{"the code that bootstrap drops", classify.WithEvidence(sarama.Wrap(sarama.ErrOutOfBrokers), classify.Evidence{Code: "kafka_33"}), authn, "kafka_33"},
	})
	for _, code := range []string{"http", "http_", "http_-", "http_200", "http_403x", "vendor_403", "postgres_28"} {
		assert.Equal(t, "unknown", classify.Classify(coded(code)).Code, code)
	}

	err := classify.WithEvidence(with(static, rejected), classify.Evidence{Code: "vendor_7", Target: "pubsub"})
	assert.Equal(t, classify.Evidence{Credential: static, Code: "vendor_7", Target: "pubsub"}, classify.Classify(err).Evidence)
}

func TestEvidenceIsBounded(t *testing.T) {
	kept := func(e classify.Evidence) classify.Evidence {
		return classify.Classify(classify.WithEvidence(errOpaque, e)).Evidence
	}
	assert.Zero(t, kept(classify.Evidence{Credential: 9, Code: "bad password hunter2", Target: "user alice was refused"}))
	assert.Zero(t, kept(classify.Evidence{Code: strings.Repeat("a", 65), Target: strings.Repeat("a", 301)}))
	for target, want := range map[string]string{
		"postgres://user:secret@db:5432/app?password=secret": "db:5432",
		"postgres://user:sec/ret@db/app":                     "",
		"user:secret@db":                                     "db",
		"[::1]:9092":                                         "[::1]:9092",
		"a\nb":                                               "",
		"\xff":                                               "",
	} {
		assert.Equal(t, want, kept(classify.Evidence{Target: target}).Target, target)
	}
}

func TestBoundary(t *testing.T) {
	mark := classify.Boundary
	shared := wrap(denied)
	check(t, nil, []fixture{
		{"a sibling is not read", fork{denied, wrap(mark(noLeader)), tooLarge}, readRetry, "kafka_5"},
		{"even if the mark decides nothing", fork{denied, mark(errOpaque)}, oursUnknown, "unknown"},
		{"a wrapper is not read", &awsCanceled{link{mark(noLeader)}}, readRetry, "kafka_5"},
		{"nor is what it implies", dial(mark(io.EOF)), oursUnknown, "unknown"},
		{"every mark is read", fork{mark(noLeader), mark(tooLarge)}, readFatal, "kafka_5"},
		{"a mark within a mark hides nothing", mark(fork{denied, mark(noLeader)}), authz, "kafka_29"},
		{"a cause on both sides", fork{shared, mark(shared)}, authz, "kafka_29"},
		{"evidence beneath", mark(with(classify.StaticCredential, grpc(16, ""))), authn, "grpc_16"},
		{"evidence above", with(classify.StaticCredential, mark(grpc(16, ""))), oursUnknown, "grpc_16"},
	})
}

func TestUsersRules(t *testing.T) {
	vendor := func(kind string, cause error) error { return &vendorError{link{cause}, kind} }
	c := classify.New(
		nil,
		classify.WithSourceRule(nil),
		classify.WithSourceRule(func(error, classify.Evidence) (classify.Verdict, bool) { panic("rule") }),
		classify.WithSourceRule(vendorRule("key", classify.Verdict{Category: classify.Auth, Disposition: classify.Fatal, Code: "key"})),
		classify.WithSourceRule(vendorRule("wild", classify.Verdict{Category: 9, Reason: 1, Disposition: 9, Code: "a whole sentence"})),
		classify.WithSourceRule(func(err error, e classify.Evidence) (classify.Verdict, bool) {
			_, isKafka := err.(sarama.KError) //nolint:errorlint // see Rule
			return classify.Verdict{Disposition: classify.Retriable, Code: "greedy"}, isKafka || e.Code == "vendor_7"
		}),
		classify.WithGenericRule(vendorRule("link", classify.Verdict{Disposition: classify.Fatal, Code: "link"})),
	)
	check(t, c, []fixture{
		{"source", vendor("key", nil), unspecified, "key"},
		{"source beneath a built-in", &pgError{link{vendor("key", nil)}, "08006"}, unspecified, "key"},
		{"source above a built-in", vendor("key", noLeader), readRetry, "kafka_5"},
		{"source above a generic", vendor("key", dial(io.EOF)), unspecified, "key"},
		{"source beneath pawl.Error", &pawl.Error{Err: vendor("key", nil)}, unspecified, "key"},
		{"never an error that a built-in decides", denied, authz, "kafka_29"},
		{"with evidence", coded("vendor_7"), oursRetry, "greedy"},
		{"labels stay bounded", vendor("wild", nil), oursUnknown, "custom"},
		{"generic", vendor("link", nil), oursFatal, "link"},
		{"generic after the built-in ones", dial(vendor("link", nil)), readRetry, "network"},
		{"generic as the cause of ErrOutOfBrokers", sarama.Wrap(sarama.ErrOutOfBrokers, vendor("link", nil)), oursFatal, "link"},
	})
	assert.Equal(t, "unknown", classify.Classify(vendor("key", nil)).Code, "New must change no global")
}

func TestPrinting(t *testing.T) {
	evidence := classify.Evidence{Credential: classify.StaticCredential, Code: "http_401", Target: "registry:8081"}
	v := classify.Classify(classify.WithEvidence(hostile{}, evidence))
	assert.Equal(t, "AUTH/authentication FATAL (http_401 at registry:8081)", v.String())

	for want, v := range map[string]classify.Verdict{
		`{"category":"UNCLASSIFIED","disposition":"UNKNOWN"}`: {},
		`{"category":"AUTH","reason":"authentication","disposition":"FATAL","code":"http_401","target":"registry:8081",
		  "evidence":{"credential":"static","code":"http_401","target":"registry:8081"}}`: v,
	} {
		encoded, err := json.Marshal(v)
		require.NoError(t, err)
		assert.JSONEq(t, want, string(encoded))

		var line bytes.Buffer
		slog.New(slog.NewJSONHandler(&line, nil)).Info("", "verdict", v)
		var logged struct{ Verdict json.RawMessage }
		require.NoError(t, json.Unmarshal(line.Bytes(), &logged))
		assert.JSONEq(t, want, string(logged.Verdict))

		var decoded classify.Verdict
		require.NoError(t, json.Unmarshal(encoded, &decoded))
		v.Err = nil
		assert.Equal(t, v, decoded)
	}
	assert.ErrorContains(t, json.Unmarshal([]byte(`{"category":"NEW"}`), &v), `"NEW" is not one of`)
}
