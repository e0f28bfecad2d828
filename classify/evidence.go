package classify

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxTarget = 300 // a host name and port, or a topic, fits

// Evidence is what the caller knows about a failure and the error does not
// say. Every field is optional. A value that breaks its field's limit is
// dropped, so evidence cannot carry a message.
type Evidence struct {
	Credential Credential `json:"credential,omitzero"`
	// Code is a code that the client saw and left out of its error, spelt as
	// in a verdict: http_403, kafka_33, oauth_invalid_client, kerberos_24,
	// aws_AccessDenied, grpc_7, pulsar_AuthenticationError, clickhouse_516,
	// mysql_1045 or postgres_28P01. It decides unless a source rule beneath it
	// does. Other codes are only passed to users' rules. It has at most 64
	// letters, digits and "_.-".
	Code string `json:"code,omitzero"`
	// Target is the broker, topic or host that was called: at most 300 bytes,
	// without spaces. Of a URL only the host and port are kept.
	Target string `json:"target,omitzero"`
}

// WithEvidence returns err with evidence that applies to everything beneath
// it. Where evidence is nested, the innermost value of each field wins. The
// text of err, errors.Is and errors.As are unchanged. A nil err stays nil.
func WithEvidence(err error, evidence Evidence) error {
	if err == nil {
		return nil
	}
	return &annotated{error: err, evidence: evidence.bounded()}
}

// annotated is an error with evidence, or with a boundary.
type annotated struct {
	error
	evidence Evidence
	boundary bool
}

func (e *annotated) Unwrap() error { return e.error }

// Boundary marks err as having come from the source. Once any part of an error
// is marked, only what lies beneath a mark is read, so that a failed cleanup
// joined to it cannot change the verdict. Evidence must be beneath the mark
// too. A mark beneath an error with a Verdict method is not seen.
//
// The text of err, errors.Is and errors.As are unchanged. A nil err stays nil.
func Boundary(err error) error {
	if err == nil {
		return nil
	}
	return &annotated{error: err, boundary: true}
}

func (e Evidence) bounded() Evidence {
	e.Credential = clamp(e.Credential, credentialNames)
	if !isLabel(e.Code) {
		e.Code = ""
	}
	e.Target = cleanTarget(e.Target)
	return e
}

// within fills the empty fields of e from the evidence around it.
func (e Evidence) within(outer Evidence) Evidence {
	return Evidence{
		Credential: cmp.Or(e.Credential, outer.Credential),
		Code:       cmp.Or(e.Code, outer.Code),
		Target:     cmp.Or(e.Target, outer.Target),
	}
}

var isLabel = regexp.MustCompile(`^[\w.-]{1,64}$`).MatchString

// cleanTarget returns s without the parts of a URL that can hold a secret, or
// "" if s does not look like the name of something.
func cleanTarget(s string) string {
	if _, rest, isURL := strings.Cut(s, "://"); isURL {
		s = rest
		if end := strings.IndexAny(rest, "/?#"); end >= 0 {
			if strings.Contains(rest[end:], "@") {
				return "" // perhaps a password with an unescaped delimiter
			}
			s = rest[:end]
		}
	}
	s = s[strings.LastIndexByte(s, '@')+1:]
	if len(s) > maxTarget || !utf8.ValidString(s) ||
		strings.ContainsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return ""
	}
	return s
}
