package classify

import (
	"cmp"
	"strings"
)

// finding is the verdict on one or more chains. It is never changed once made,
// because the branches that share a cause share its findings.
type finding struct {
	Verdict             // of the chain that ranks first
	worst   Disposition // of all the chains
}

func newFinding(v Verdict) *finding { return &finding{Verdict: v, worst: v.Disposition} }

// merge combines the findings of different chains. Either may be nil.
func merge(a, b *finding) *finding {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	if rank(&b.Verdict, &a.Verdict) < 0 {
		a, b = b, a
	}
	if a.worst >= b.worst {
		return a
	}
	return &finding{Verdict: a.Verdict, worst: b.worst}
}

var categoryRank = [...]int{Auth: 0, SourceRead: 1, Unclassified: 2}

// rank is negative if a explains a failure better than b. It orders all
// labels, so that the order of branches and rules cannot show in a verdict.
func rank(a, b *Verdict) int {
	return cmp.Or(
		cmp.Compare(categoryRank[a.Category], categoryRank[b.Category]),
		cmp.Compare(b.Disposition, a.Disposition),
		cmp.Compare(a.Reason, b.Reason),
		compareLast(a.Code, b.Code, codeUnknown),
		compareLast(a.Target, b.Target, ""),
	)
}

// compareLast is strings.Compare, except that last follows everything else.
func compareLast(a, b, last string) int {
	switch {
	case a == b:
		return 0
	case a == last:
		return 1
	case b == last:
		return -1
	}
	return strings.Compare(a, b)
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

// below merges the chains that are decided at a tier lower than t.
func (c chains) below(t tier) *finding {
	var all *finding
	for _, f := range c.byTier[:t] {
		all = merge(all, f)
	}
	return all
}

// open reports whether a decision at tier t would apply to any chain.
func (c chains) open(t tier) bool {
	for _, f := range c.byTier[:t] {
		if f != nil {
			return true
		}
	}
	return false
}

// decide gives f, which must be unshared, to the chains below tier t, or to
// all of them if final is set. They keep their target.
func (c *chains) decide(f *finding, t tier, final bool) {
	limit := t
	if final {
		limit = tierCount
	}
	replaced := c.below(limit)
	if replaced == nil {
		return
	}
	f.Target = cmp.Or(f.Evidence.Target, f.Target, replaced.Target)
	clear(c.byTier[:limit])
	c.byTier[t] = merge(c.byTier[t], f)
}

// locate gives target to the chains that have none.
func (c *chains) locate(target string) {
	if target == "" {
		return
	}
	for t, f := range c.byTier {
		if f != nil && f.Target == "" {
			located := *f
			located.Target = target
			c.byTier[t] = &located
		}
	}
}
