package classify_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
)

var (
	trees = flag.Int("trees", 5000, "how many error trees each property test generates")
	seed  = flag.Uint64("seed", 1, "the seed of the property tests")
)

// The model lists every chain of a tree and reads each on its own, as the
// package's documentation describes it.

type strength int

const (
	silent strength = iota
	fallback
	userGeneric
	generic
	source
	overriding
)

// part is a kind of error and what it means by itself.
type part struct {
	build      func(cause error) error
	leaf       bool
	strength   strength
	verdict    classify.Verdict
	credential classify.Credential // it records this evidence
	// ifStatic decides otherwise under a static credential, ifNetwork only
	// beneath a network wrapper.
	ifStatic, ifNetwork, network, boundary, own bool
}

func verdict(c classify.Category, r classify.Reason, d classify.Disposition, code string) classify.Verdict {
	return classify.Verdict{Category: c, Reason: r, Disposition: d, Code: code}
}

func ours(d classify.Disposition, code string) classify.Verdict {
	return verdict(classify.Unclassified, classify.NoReason, d, code)
}

func theirs(d classify.Disposition, code string) classify.Verdict {
	return verdict(classify.SourceRead, classify.NoReason, d, code)
}

func refusal(r classify.Reason, code string) classify.Verdict {
	return verdict(classify.Auth, r, classify.Fatal, code)
}

func leaf(err error, s strength, v classify.Verdict) part {
	return part{build: func(error) error { return err }, leaf: true, strength: s, verdict: v}
}

func evidencePart(c classify.Credential) part {
	return part{build: func(e error) error { return with(c, e) }, credential: c}
}

var parts = []part{
	leaf(errOpaque, silent, classify.Verdict{}),
	leaf(brokenUnwrap{}, silent, classify.Verdict{}),
	leaf(denied, source, refusal(classify.Authorization, "kafka_29")),
	leaf(noLeader, source, theirs(classify.Retriable, "kafka_5")),
	leaf(tooLarge, source, ours(classify.Fatal, "kafka_10")),
	leaf(sarama.ErrUnknown, source, theirs(classify.Unknown, "kafka_-1")),
	leaf(context.Canceled, generic, ours(classify.Unknown, "canceled")),
	leaf(syscall.ECONNREFUSED, generic, theirs(classify.Retriable, "connection_refused")),
	{build: func(error) error { return io.EOF }, leaf: true, ifNetwork: true, strength: generic, verdict: theirs(classify.Retriable, "eof")},
	{build: wrap},
	{build: func(e error) error { return hostile{e} }},
	{build: classify.Boundary, boundary: true},
	evidencePart(classify.StaticCredential),
	evidencePart(classify.AmbientCredential),
	{build: func(e error) error { return &net.OpError{Op: "read", Err: e} }, network: true, strength: generic, verdict: theirs(classify.Retriable, "network")},
	{build: func(e error) error { return sarama.Wrap(sarama.ErrOutOfBrokers, e) }, network: true, strength: fallback, verdict: theirs(classify.Retriable, "kafka_out_of_brokers")},
	{build: func(e error) error { return &pgError{link{e}, "42P01"} }, strength: source, verdict: theirs(classify.Fatal, "postgres_42P01")},
	{build: func(e error) error { return &grpcError{link{e}, &grpcStatus{code: 16}} }, ifStatic: true, strength: source, verdict: ours(classify.Unknown, "grpc_16")},
	{build: func(e error) error { return &awsCanceled{link{e}} }, strength: overriding, verdict: ours(classify.Unknown, "canceled")},
	{build: func(e error) error { return &pinned{link{e}, ours(classify.Retriable, "own")} }, own: true, strength: source, verdict: ours(classify.Retriable, "own")},
	{build: func(e error) error { return &vendorError{link{e}, "source"} }, strength: source, verdict: theirs(classify.Fatal, "a")},
	{build: func(e error) error { return &vendorError{link{e}, "generic"} }, strength: userGeneric, verdict: ours(classify.Retriable, "d")},
}

// Several rules claim each of the vendor's errors.
var vendorOptions = []classify.Option{
	classify.WithSourceRule(vendorRule("source", theirs(classify.Unknown, "a"))),
	classify.WithSourceRule(vendorRule("source", theirs(classify.Unknown, "b"))),
	classify.WithSourceRule(vendorRule("source", ours(classify.Fatal, "c"))),
	classify.WithGenericRule(vendorRule("generic", ours(classify.Retriable, "d"))),
	classify.WithGenericRule(vendorRule("generic", ours(classify.Retriable, "e"))),
}

// modelled is a generated error, with its chains spelt out.
type modelled struct {
	err    error
	chains [][]*part
}

// generate builds each error on earlier ones, so that branches share tails.
func generate(r *rand.Rand) modelled {
	var built []modelled
	recent := func() modelled { return built[len(built)-1-r.IntN(min(len(built), 4))] }
	for size := 1 + r.IntN(16); len(built) < size; {
		p := &parts[r.IntN(len(parts))]
		switch {
		case len(built) > 1 && r.IntN(3) == 0:
			a, b := recent(), recent()
			join := []error{fork{a.err, nil, b.err}, errors.Join(a.err, b.err)}[r.IntN(2)]
			built = append(built, modelled{join, slices.Concat(a.chains, b.chains)})
		case p.leaf:
			built = append(built, modelled{p.build(nil), [][]*part{{p}}})
		case len(built) > 0:
			cause := recent()
			m := modelled{p.build(cause.err), [][]*part{{p}}}
			if !p.own {
				m.chains = nil
				for _, chain := range cause.chains {
					m.chains = append(m.chains, append([]*part{p}, chain...))
				}
			}
			built = append(built, m)
		}
	}
	return built[len(built)-1]
}

func readChain(chain []*part) classify.Verdict {
	best, v := silent, classify.Verdict{Code: "unknown"}
	credential, network := classify.UnknownCredential, false
	for _, p := range chain {
		if p.credential != classify.UnknownCredential {
			credential = p.credential
		}
		network = network || p.network
		if p.strength == silent || p.strength < best || p.ifNetwork && !network {
			continue
		}
		best, v = p.strength, p.verdict
		if p.ifStatic && credential == classify.StaticCredential {
			v = refusal(classify.Authentication, v.Code)
		}
	}
	return v
}

func (m modelled) verdicts() []classify.Verdict {
	var all, marked []classify.Verdict
	for _, chain := range m.chains {
		all = append(all, readChain(chain))
		if i := slices.IndexFunc(chain, func(p *part) bool { return p.boundary }); i >= 0 {
			marked = append(marked, readChain(chain[i:]))
		}
	}
	if marked != nil {
		return marked
	}
	return all
}

func TestAgreesWithTheModel(t *testing.T) {
	inOrder := classify.New(vendorOptions...)
	for i := range uint64(*trees) {
		r := rand.New(rand.NewPCG(*seed, i))
		m := generate(r)
		got := inOrder.Classify(m.err)

		category, disposition, explained := classify.Unclassified, classify.Unknown, false
		for _, v := range m.verdicts() {
			if v.Category == classify.Auth || category == classify.Unclassified {
				category = v.Category
			}
			disposition = max(disposition, v.Disposition)
			explained = explained || v.Category == got.Category && v.Reason == got.Reason && v.Code == got.Code
		}
		const where = "seed %d, tree %d: %v"
		require.Equal(t, category, got.Category, where, *seed, i, got)
		require.Equal(t, disposition, got.Disposition, where, *seed, i, got)
		require.True(t, explained, where, *seed, i, got)

		options := slices.Clone(vendorOptions)
		r.Shuffle(len(options), func(a, b int) { options[a], options[b] = options[b], options[a] })
		require.Equal(t, got.String(), classify.New(options...).Classify(m.err).String(), where, *seed, i, got)

		other := generate(r).err
		require.Equal(t, inOrder.Classify(fork{m.err, other}).String(), inOrder.Classify(fork{other, m.err}).String(), where, *seed, i, got)
	}
}

// In any graph of lists, cycles included, a refusal counts just if it can be
// reached.
func TestCyclesHideNothing(t *testing.T) {
	for i := range uint64(*trees) {
		r := rand.New(rand.NewPCG(*seed, i))
		nodes := make([]error, 2+r.IntN(10))
		edges := make([][]int, len(nodes))
		last := len(nodes) - 1
		for n := range last {
			nodes[n] = make(fork, r.IntN(4))
		}
		nodes[last] = denied
		for n, err := range nodes {
			list, _ := err.(fork) //nolint:errorlint // errors.As never ends on a cycle
			for slot := range list {
				to := r.IntN(len(nodes))
				list[slot], edges[n] = nodes[to], append(edges[n], to)
			}
		}
		reached := []int{0}
		for next := 0; next < len(reached); next++ {
			for _, to := range edges[reached[next]] {
				if !slices.Contains(reached, to) {
					reached = append(reached, to)
				}
			}
		}
		require.Equal(t, slices.Contains(reached, last), classify.Classify(nodes[0]).Category == classify.Auth, "seed %d, graph %d", *seed, i)
	}
}
