package classify

import (
	"cmp"
	"log/slog"
	"strconv"
	"strings"
)

const (
	codeUnknown = "unknown" // no rule decided
	codeCustom  = "custom"  // a user decided, and gave no usable code
)

// Verdict is the classification of an error. The zero Verdict is that of nil.
// Verdicts cannot be compared with ==; compare their fields.
//
// Category, Reason, Disposition and Code come from bounded sets, so they can
// label a metric. Target cannot. The String, slog and JSON forms leave out
// Err, whose text is not ours to vouch for.
type Verdict struct {
	_ [0]func() // == would panic on some values of Err

	Category Category `json:"category"`
	// Reason is NoReason unless Category is Auth.
	Reason      Reason      `json:"reason,omitzero"`
	Disposition Disposition `json:"disposition"`
	// Code names the rule that decided, such as kafka_29 or http_503, and is
	// "unknown" if none did. It has at most 64 letters, digits and "_.-".
	Code string `json:"code,omitzero"`
	// Target is the broker, topic or host that failed, where known.
	Target string `json:"target,omitzero"`
	// Evidence is what WithEvidence recorded above Err.
	Evidence Evidence `json:"evidence,omitzero"`
	// Err is the error in the tree that decided or, if none did, a leaf. Of
	// several chains it belongs to the one that gave the Category, though
	// another may have given the Disposition.
	Err error `json:"-"`
}

// WithVerdict returns err with the verdict v, whatever the rules would say of
// it. Return it from a source to stop its stream for good, or to have it
// restarted. An empty Code becomes "custom". The text of err, errors.Is and
// errors.As are unchanged. A nil err stays nil.
func WithVerdict(err error, v Verdict) error {
	if err == nil {
		return nil
	}
	if v.Err == nil {
		v.Err = err
	}
	v.Code = cmp.Or(v.Code, codeCustom)
	return &verdictError{err, v}
}

type verdictError struct {
	error
	verdict Verdict
}

func (e *verdictError) Unwrap() error    { return e.error }
func (e *verdictError) Verdict() Verdict { return e.verdict }

// Decided reports whether a rule knew the error. It is false for the verdict on nil too.
func (v Verdict) Decided() bool { return v.Code != "" && v.Code != codeUnknown }

// KafkaCode returns the error code of Kafka's protocol that decided v, whichever
// client reported it. It can be compared with sarama's constants as a sarama.KError.
func (v Verdict) KafkaCode() (code int16, ok bool) {
	label, ok := strings.CutPrefix(v.Code, "kafka_")
	number, _, _ := strings.Cut(label, "_")
	n, err := strconv.ParseInt(number, 10, 16)
	if !ok || err != nil {
		return 0, false
	}
	return int16(n), true
}

// String returns the verdict on one line, such as
// "AUTH/authorization FATAL (kafka_29 at orders)".
func (v Verdict) String() string {
	s := v.Category.String()
	if v.Reason != NoReason {
		s += "/" + v.Reason.String()
	}
	s += " " + v.Disposition.String()
	detail := v.Code
	if v.Target != "" {
		detail = strings.TrimSpace(detail + " at " + v.Target)
	}
	if detail != "" {
		s += " (" + detail + ")"
	}
	return s
}

// LogValue makes slog print the verdict as a group, with the keys of its JSON
// form.
func (v Verdict) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("category", v.Category.String())}
	if v.Reason != NoReason {
		attrs = append(attrs, slog.String("reason", v.Reason.String()))
	}
	attrs = append(attrs, slog.String("disposition", v.Disposition.String()))
	attrs = appendPresent(attrs, "code", v.Code)
	attrs = appendPresent(attrs, "target", v.Target)

	var evidence []slog.Attr
	if v.Evidence.Credential != UnknownCredential {
		evidence = append(evidence, slog.String("credential", v.Evidence.Credential.String()))
	}
	evidence = appendPresent(evidence, "code", v.Evidence.Code)
	evidence = appendPresent(evidence, "target", v.Evidence.Target)
	return slog.GroupValue(append(attrs, slog.GroupAttrs("evidence", evidence...))...)
}

func appendPresent(attrs []slog.Attr, key, value string) []slog.Attr {
	if value == "" {
		return attrs
	}
	return append(attrs, slog.String(key, value))
}

// bounded brings a verdict from a user's rule or method within the promises
// of the type.
func (v Verdict) bounded() Verdict {
	v.Category = clamp(v.Category, categoryNames)
	v.Reason = clamp(v.Reason, reasonNames)
	v.Disposition = clamp(v.Disposition, dispositionNames)
	switch {
	case v.Category != Auth:
		v.Reason = NoReason
	case v.Reason == NoReason:
		v.Reason = Unspecified
	}
	if !isLabel(v.Code) {
		v.Code = codeCustom
	}
	v.Target = cleanTarget(v.Target)
	v.Evidence = v.Evidence.bounded()
	return v
}
