package pgformat

import "github.com/pawl/pawl/pipeline/pgsource"

// HeaderOp names the header in which [PlainFormat] gives the letter of a [pgsource.Op].
const HeaderOp = "pawl-op"

// PlainFormat returns a format whose value is the new row as readable JSON, much as
// PostgreSQL's to_json gives it. Decimals are numbers with all their digits.
//
// A delete is a tombstone, and a change of key is a delete and an insert. In a table with no
// key, a delete has the old row as its value. A TRUNCATE has no key, and the value {}.
func PlainFormat(prefix string) pgsource.Format {
	return newChain(Config{Prefix: prefix, name: "plain", mapping: plainMapping, NoTombstones: true, Steps: []Step{{apply: plainRow}}}).format()
}

func plainRow(l *layout, r *record) error {
	switch {
	case r.op == pgsource.OpTruncate:
		r.value = structOf("")
	case r.op != pgsource.OpDelete:
		r.value = r.value.get("after")
	case r.key == nil:
		r.value = r.value.get("before")
	default:
		r.value = nil
	}
	r.envelope, r.headers, l.reading.deletedBy = false, []*node{constant(HeaderOp, false, string(r.op))}, HeaderOp
	return nil
}
