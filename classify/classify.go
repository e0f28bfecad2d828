package classify

// Classify returns the verdict of the built-in rules on err.
func Classify(err error) Verdict { return (*Classifier)(nil).Classify(err) }

// Classifier is the built-in rules together with a user's own. It never
// changes and is safe for concurrent use. A nil or zero Classifier has only
// the built-in rules.
type Classifier struct{ rules rules }

// rules has a user's rules, by their tier.
type rules [tierCount][]Rule

// Rule decides one error of a tree, or returns false. It gets the evidence
// recorded above that error. It sets the verdict's Category, Reason,
// Disposition, Code and, if it knows it, Target; the classifier sets the rest.
// A Code should be a constant, since it may label a metric; one that is empty
// or breaks the limits of [Verdict] becomes "custom".
//
// A rule is offered the errors beneath err in their turn, so it should use a
// type assertion, not errors.As or errors.Is, which never return on a cycle.
// It must be pure. A rule that panics has not decided.
//
// If several rules decide one error, their verdicts combine as those of
// chains do, so the order of the rules never matters.
type Rule func(err error, evidence Evidence) (Verdict, bool)

// Option adds a rule to a [Classifier].
type Option func(*rules)

// WithSourceRule adds a rule for the errors of an SDK. It is offered each
// error that no built-in source rule decides, and ranks with those rules: the
// deepest decision in a chain wins, and beats every generic rule.
func WithSourceRule(rule Rule) Option {
	return func(r *rules) { r[tierSource] = append(r[tierSource], rule) }
}

// WithGenericRule adds a rule for chains that no source rule and no built-in
// generic rule decides.
func WithGenericRule(rule Rule) Option {
	return func(r *rules) { r[tierUserGeneric] = append(r[tierUserGeneric], rule) }
}

// New returns a classifier with the built-in rules and those of opts. A nil
// option or rule is ignored.
func New(opts ...Option) *Classifier {
	c := new(Classifier)
	for _, opt := range opts {
		if opt != nil {
			opt(&c.rules)
		}
	}
	return c
}

// Classify returns the verdict on err.
func (c *Classifier) Classify(err error) Verdict {
	if err == nil {
		return Verdict{}
	}
	w := walker{seen: map[visitKey]chains{}}
	if c != nil {
		w.rules = c.rules
	}
	all := w.visit(err, scope{}, 0)
	found := merge(all.byTier[:]...)
	if found == nil { // a typed nil
		return Verdict{Code: codeUnknown, Err: err}
	}
	v := found.Verdict
	v.Disposition = found.worst
	return v
}
