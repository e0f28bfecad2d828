package classify

import (
	"cmp"
	"unsafe"
)

// An Unwrap method can make up new errors for ever, which no record of visits
// detects. The depth limit also keeps the goroutine's stack far below the
// size at which Go ends the process.
const (
	maxDepth = 1 << 17
	maxLinks = 1 << 19
)

// shortChain is how deep the walk goes before it suspects a cycle. Most errors
// are one shorter chain, and need no record of visits.
const shortChain = 16

// sourceRules each know one SDK. No two of them decide the same typed error.
var sourceRules = [...]func(*node) decision{
	evidenceRule, saramaRule, franzRule, oauthRule, kerberosRule, registryRule,
	awsRule, grpcRule, pulsarRule, clickhouseRule, postgresRule, mysqlRule,
}

// wrapperRules take their place for a fmt.Errorf with one %w. Most of a chain
// consists of those, and their text repeats their cause's.
var wrapperRules = [...]func(*node) decision{franzLoginFailure, awsRefreshRule}

// pawlError has a Verdict method that calls Classify on its cause. The walk
// does that work itself, since a new walk would know nothing of this one's
// rules, limits and cycles.
var pawlError = typeName{"github.com/pawl/pawl", "Error"}

// scope is what the wrappers above an error say about it.
type scope struct {
	evidence Evidence
	aws      awsScope
	bounded  bool // beneath a boundary
	network  bool // beneath a wrapper that only a connection produces
}

// visitKey identifies an error under a scope. Errors themselves cannot be
// keys, since hashing one that holds a slice or a map panics. The two words of
// the interface value can: copies of a value share them, and holding them
// keeps the address from being reused.
type visitKey struct {
	words [2]unsafe.Pointer
	scope scope
}

// walker folds a tree from its leaves up. Listing the chains one by one would
// be simpler, but takes exponential time on a tree that shares its tails.
type walker struct {
	rules Classifier
	links int
	// seen is nil until the tree forks or proves long. It has no chains for an
	// error that is still being read, so a link that closes a cycle adds none.
	seen map[visitKey]chains
}

func (w *walker) visit(err error, s scope, depth int) chains {
	if w.links++; w.links > maxLinks || depth >= maxDepth || isNil(err) {
		return chains{}
	}
	key := visitKey{*(*[2]unsafe.Pointer)(unsafe.Pointer(&err)), s} // only compared, see visitKey
	record := w.seen != nil
	if record {
		if c, ok := w.seen[key]; ok {
			return c
		}
		w.seen[key] = chains{}
	}

	n := newNode(err, s)
	c, own := ownVerdict(n)
	if !own {
		causes, cause := n.causes()
		if w.seen == nil && (len(causes) > 1 || depth >= shortChain) {
			w.seen = make(map[visitKey]chains)
		}
		if cause != nil {
			c = w.visit(cause, n.scope, depth+1)
		}
		for i := 0; i < len(causes) && w.links < maxLinks; i++ {
			c.add(w.visit(causes[i], n.scope, depth+1))
		}
		if !c.marked {
			w.judge(n, &c)
		}
		c.marked = c.marked || n.bounded && !s.bounded
		if n.typ == pawlError {
			c = chains{byTier: [tierCount]*finding{tierSource: c.below(tierCount)}}
			c.locate(cleanTarget(n.stringField("Topic")))
		}
	}
	if record {
		w.seen[key] = c
	}
	return c
}

// ownVerdict asks an error that classifies itself.
func ownVerdict(n *node) (c chains, ok bool) {
	self, ok := n.err.(interface{ Verdict() Verdict })
	var v Verdict
	if !ok || n.typ == pawlError || !try(func() { v = self.Verdict() }) {
		return c, false
	}
	v.Code = cmp.Or(v.Code, codeUnknown)
	v = v.bounded()
	v.Evidence = v.Evidence.within(n.evidence)
	v.Target = cmp.Or(v.Evidence.Target, v.Target)
	if v.Err == nil {
		v.Err = n.err
	}
	c.byTier[tierSource] = newFinding(v)
	return c, true
}

// judge applies the rules for n to the chains that run through it.
func (w *walker) judge(n *node, c *chains) {
	if !c.open(tierCount) { // a leaf starts a chain
		c.byTier[tierNone] = n.finding(Verdict{Code: codeUnknown, Target: n.evidence.Target})
	}

	rules := sourceRules[:]
	if n.wrapperText != "" {
		rules = wrapperRules[:]
	}
	d := firstDecision(rules, n)
	if !d.decided() && c.open(tierGeneric) {
		try(func() { d = genericRule(n).at(tierGeneric) })
	}
	if d.decided() {
		v := classVerdicts[d.class]
		v.Code = d.code
		c.decide(n.finding(v), d.tier, d.final)
	}
	applyRules(w.rules.source, tierSource, n, c)
	applyRules(w.rules.generic, tierUserGeneric, n, c)

	try(func() { c.locate(cleanTarget(n.target())) })
}

// firstDecision carries on with the next rule after one that panics.
func firstDecision(rules []func(*node) decision, n *node) (d decision) {
	for len(rules) > 0 && !d.decided() {
		try(func() {
			for len(rules) > 0 && !d.decided() {
				rule := rules[0]
				rules = rules[1:]
				d = rule(n)
			}
		})
	}
	return d
}

// applyRules offers n to a user's rules, if a chain is still open to them.
func applyRules(rules []Rule, t tier, n *node, c *chains) {
	if len(rules) == 0 || !c.open(t) {
		return
	}
	var found *finding
	for _, rule := range rules {
		try(func() {
			if v, ok := rule(n.err, n.evidence); ok {
				found = merge(found, n.finding(v.bounded()))
			}
		})
	}
	if found != nil {
		c.decide(found, t, false)
	}
}

// try runs code that calls foreign methods, and reports whether it returned.
func try(f func()) (returned bool) {
	defer func() { _ = recover() }()
	f()
	return true
}
