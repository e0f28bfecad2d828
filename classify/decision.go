package classify

import "strconv"

// class is a category, reason and disposition: the right-hand side of a rule.
type class uint8

const (
	oursUnknown class = iota
	oursRetriable
	oursFatal
	readUnknown
	readRetriable
	readFatal
	authentication
	authorization
	missingOrDenied
	refused
)

var classVerdicts = [...]Verdict{
	oursUnknown:     {},
	oursRetriable:   {Disposition: Retriable},
	oursFatal:       {Disposition: Fatal},
	readUnknown:     {Category: SourceRead},
	readRetriable:   {Category: SourceRead, Disposition: Retriable},
	readFatal:       {Category: SourceRead, Disposition: Fatal},
	authentication:  {Category: Auth, Reason: Authentication, Disposition: Fatal},
	authorization:   {Category: Auth, Reason: Authorization, Disposition: Fatal},
	missingOrDenied: {Category: Auth, Reason: MissingOrDenied, Disposition: Fatal},
	refused:         {Category: Auth, Reason: Unspecified, Disposition: Fatal},
}

// rejectedCredential is the class of "your credential is no good" from a
// service whose SDK also fetches and renews credentials by itself.
func rejectedCredential(c Credential) class {
	if c == StaticCredential {
		return authentication
	}
	return oursUnknown
}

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
	class class
	code  string
	tier  tier
	// final replaces the source decisions beneath too: the wrapper knows why
	// its cause is misleading.
	final bool
}

var undecided decision

func (c class) as(code string) decision { return decision{class: c, code: code, tier: tierSource} }

func (d decision) decided() bool { return d.tier != tierNone }

func (d decision) at(t tier) decision {
	if d.decided() {
		d.tier = t
	}
	return d
}

func (d decision) overriding() decision {
	d.final = d.decided()
	return d
}

func (d decision) or(other decision) decision {
	if d.decided() {
		return d
	}
	return other
}

// table maps the codes of an SDK to classes. Only a code that a table lists
// reaches a label, which is what keeps labels bounded.
type table[K comparable] map[K]class

func newTable[K comparable](rows map[class][]K) table[K] {
	t := make(table[K])
	for c, codes := range rows {
		for _, code := range codes {
			t[code] = c
		}
	}
	return t
}

func (t table[K]) decide(code K, label string) decision {
	if c, ok := t[code]; ok {
		return c.as(label)
	}
	return undecided
}

// numberTable is a table whose labels end in the code's number.
type numberTable struct{ table[int64] }

func newNumberTable(rows map[class][]int64) numberTable { return numberTable{newTable(rows)} }

func (t numberTable) number(prefix string, code int64) decision {
	return t.decide(code, prefix+strconv.FormatInt(code, 10))
}
