package classify

import (
	"cmp"
	"reflect"
	"slices"
	"unsafe"
)

// An Unwrap method can make up new errors for ever, which no record of visits
// detects. The depth limit also keeps the goroutine's stack far below the
// size at which Go ends the process.
const (
	maxDepth = 1 << 17
	maxLinks = 1 << 19
)

// tier ranks the decisions within a chain. A higher tier wins wherever it
// stands; within a tier the deepest decision wins.
type tier uint8

const (
	tierNone     tier = iota
	tierFallback      // a wrapper that says less than any cause would
	tierUserGeneric
	tierGeneric
	tierSource
	tierCount
)

// decision is a built-in rule's answer about one error.
type decision struct {
	class
	code string
	tier tier
	// final replaces the source decisions beneath too: the wrapper knows why its cause is misleading.
	final bool
}

var undecided decision

func (c class) as(code string) decision { return decision{class: c, code: code, tier: tierSource} }

func (d decision) at(t tier) decision {
	d.tier = min(d.tier, t)
	return d
}

func (d decision) overriding() decision {
	d.final = d != undecided
	return d
}

// finding is the verdict on one or more chains. It is never changed once made,
// because the branches that share a cause share its findings.
type finding struct {
	Verdict             // of the chain that ranks first
	worst   Disposition // of all the chains
}

var categoryRank = [...]int{Auth: 0, SourceRead: 1, Unclassified: 2}

// merge combines the findings of different chains, of which some may be nil. It ranks them by all
// their labels, so that the order of branches and rules cannot show in a verdict.
func merge(findings ...*finding) (best *finding) {
	// A label that says nothing comes after all others, none of which has this byte.
	lastIf := func(label, nothing string) string {
		if label == nothing {
			return "\xff"
		}
		return label
	}
	for _, other := range findings {
		if best == nil || other == nil {
			best = cmp.Or(best, other)
			continue
		}
		if cmp.Or(
			cmp.Compare(categoryRank[other.Category], categoryRank[best.Category]),
			cmp.Compare(best.Disposition, other.Disposition),
			cmp.Compare(other.Reason, best.Reason),
			cmp.Compare(lastIf(other.Code, codeUnknown), lastIf(best.Code, codeUnknown)),
			cmp.Compare(lastIf(other.Target, ""), lastIf(best.Target, "")),
		) < 0 {
			best, other = other, best
		}
		if best.worst < other.worst {
			best = &finding{best.Verdict, other.worst}
		}
	}
	return best
}

// chains sums up all the chains that start at one error. There can be
// exponentially many, but what a wrapper does to a chain depends only on the
// tier that has decided it so far, so one finding for each tier is enough.
type chains struct {
	byTier [tierCount]*finding
	marked bool // these lie beneath a boundary, and hide any that do not
}

// add takes in the chains of another branch.
func (c *chains) add(branch chains) {
	switch {
	case branch.marked == c.marked:
		for t, f := range branch.byTier {
			c.byTier[t] = merge(c.byTier[t], f)
		}
	case branch.marked:
		*c = branch
	}
}

// open reports whether a decision at tier t would apply to any chain.
func (c *chains) open(t tier) bool { return cmp.Or(c.byTier[:t]...) != nil }

// decide moves the chains below the tier limit to tier t, with the finding f, which must be unshared.
// They keep their target.
func (c *chains) decide(f *finding, t, limit tier) {
	if f != nil && c.open(limit) {
		f.Target = cmp.Or(f.Evidence.Target, f.Target, merge(c.byTier[:limit]...).Target)
		clear(c.byTier[:limit])
		c.byTier[t] = merge(c.byTier[t], f)
	}
}

// locate gives target to the chains that have none.
func (c *chains) locate(target string) {
	for t, f := range c.byTier {
		if f != nil && f.Target == "" && target != "" {
			c.byTier[t] = new(*f)
			c.byTier[t].Target = target
		}
	}
}

// pawlError has a Verdict method that calls Classify on its cause. The walk
// does that work itself, since a new walk would know nothing of this one's
// rules, limits and cycles.
var pawlError = typeName{"github.com/pawl/pawl", "Error"}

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
	rules
	links int
	// seen has no chains for an error that is still being read, so a link that closes a cycle adds none.
	seen map[visitKey]chains
}

func (w *walker) visit(err error, above scope, depth int) chains {
	value := reflect.ValueOf(err)
	if w.links++; w.links > maxLinks || depth >= maxDepth || err == nil || value.Kind() == reflect.Pointer && value.IsNil() {
		return chains{}
	}
	key := visitKey{*(*[2]unsafe.Pointer)(unsafe.Pointer(&err)), above} // only compared, see visitKey
	c, seen := w.seen[key]
	if seen {
		return c
	}
	w.seen[key] = c
	n := newNode(err, above)
	if c.byTier[tierSource] = ownVerdict(n); c.byTier[tierSource] == nil {
		for _, cause := range n.causes() {
			if c.add(w.visit(cause, n.scope, depth+1)); w.links >= maxLinks {
				break
			}
		}
		if !c.marked {
			w.judge(n, &c)
		}
		c.marked = c.marked || n.bounded && !above.bounded
		if n.typ == pawlError {
			c = chains{byTier: [tierCount]*finding{tierSource: merge(c.byTier[:]...)}}
			c.locate(n.target())
		}
	}
	w.seen[key] = c
	return c
}

// ownVerdict asks an error that classifies itself.
func ownVerdict(n *node) *finding {
	self, ok := n.err.(interface{ Verdict() Verdict })
	var v Verdict
	if !ok || n.typ == pawlError || !try(func() { v = self.Verdict() }) {
		return nil
	}
	v.Code = cmp.Or(v.Code, codeUnknown)
	v = v.bounded()
	v.Evidence = v.Evidence.within(n.evidence)
	v.Target = cmp.Or(v.Evidence.Target, v.Target)
	if v.Err == nil {
		v.Err = n.err
	}
	return &finding{v, v.Disposition}
}

// judge applies the rules for n to the chains that run through it.
func (w *walker) judge(n *node, c *chains) {
	found := func(v Verdict) *finding {
		v.Err, v.Evidence = n.err, n.evidence
		return &finding{v, v.Disposition}
	}
	if !c.open(tierCount) { // a leaf starts a chain
		c.byTier[tierNone] = found(Verdict{Code: codeUnknown, Target: n.evidence.Target})
	}
	d := sourceRule(n)
	if d == undecided {
		try(func() { d = genericRule(n).at(tierGeneric) })
	}
	if d.ifStatic && n.evidence.Credential == StaticCredential {
		d.class = authentication
	}
	if limit := d.tier; d != undecided {
		if d.final {
			limit = tierCount
		}
		c.decide(found(Verdict{Category: d.category, Reason: d.reason, Disposition: d.disposition, Code: d.code}), d.tier, limit)
	}

	for t, rules := range slices.Backward(w.rules[:]) {
		var theirs *finding
		for i := 0; i < len(rules) && c.open(tier(t)); i++ {
			try(func() {
				if v, ok := rules[i](n.err, n.evidence); ok {
					theirs = merge(theirs, found(v.bounded()))
				}
			})
		}
		c.decide(theirs, tier(t), tier(t))
	}
	c.locate(n.target())
}
