package classify

import (
	"fmt"
	"slices"
)

// Category says whose fault a failure is.
type Category uint8

// The categories.
const (
	// Unclassified is a failure of our own (clock, configuration, content,
	// cancellation), or one that no rule knows.
	Unclassified Category = iota
	// Auth means that the other side refused us.
	Auth
	// SourceRead means that the other side accepted us but could not serve,
	// or never answered. A broker that we write to counts as such a side.
	SourceRead
)

var categoryNames = []string{"UNCLASSIFIED", "AUTH", "SOURCE_READ"}

// String returns UNCLASSIFIED, AUTH or SOURCE_READ.
func (c Category) String() string { return categoryNames[clamp(c, categoryNames)] }

// MarshalText returns the same text as String.
func (c Category) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText accepts what MarshalText returns.
func (c *Category) UnmarshalText(text []byte) error { return parseName(c, categoryNames, text) }

// Reason refines the [Auth] category.
type Reason uint8

// The reasons.
const (
	// NoReason is the reason of every verdict whose category is not [Auth].
	NoReason Reason = iota
	// Authentication means that the credential was not accepted.
	Authentication
	// Authorization means that the credential lacks a permission.
	Authorization
	// MissingOrDenied means that the other side does not say whether the
	// resource is absent or forbidden.
	MissingOrDenied
	// Unspecified is a refusal that does not say which kind it is.
	Unspecified
)

var reasonNames = []string{"none", "authentication", "authorization", "missing_or_denied", "unspecified"}

// String returns none, authentication, authorization, missing_or_denied or
// unspecified.
func (r Reason) String() string { return reasonNames[clamp(r, reasonNames)] }

// MarshalText returns the same text as String.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText accepts what MarshalText returns.
func (r *Reason) UnmarshalText(text []byte) error { return parseName(r, reasonNames, text) }

// Disposition says whether a retry can help. It is independent of the category.
type Disposition uint8

// The dispositions, from the weakest to the strongest.
const (
	// Unknown means that the error does not tell.
	Unknown Disposition = iota
	// Retriable means that the failure can pass with time.
	Retriable
	// Fatal means that every attempt will fail in the same way.
	Fatal
)

var dispositionNames = []string{"UNKNOWN", "RETRIABLE", "FATAL"}

// String returns UNKNOWN, RETRIABLE or FATAL.
func (d Disposition) String() string { return dispositionNames[clamp(d, dispositionNames)] }

// MarshalText returns the same text as String.
func (d Disposition) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText accepts what MarshalText returns.
func (d *Disposition) UnmarshalText(text []byte) error { return parseName(d, dispositionNames, text) }

// Credential says whose credential a request used. AWS and gRPC answer alike
// for a wrong key and for a token that the process failed to renew, and only
// the first is a refusal that no retry mends.
type Credential uint8

// The kinds of credential.
const (
	// UnknownCredential means that the caller did not say.
	UnknownCredential Credential = iota
	// StaticCredential is one that the user supplied.
	StaticCredential
	// AmbientCredential is one that the process found in its environment,
	// such as an instance role or a workload identity.
	AmbientCredential
)

var credentialNames = []string{"unknown", "static", "ambient"}

// String returns unknown, static or ambient.
func (c Credential) String() string { return credentialNames[clamp(c, credentialNames)] }

// MarshalText returns the same text as String.
func (c Credential) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText accepts what MarshalText returns.
func (c *Credential) UnmarshalText(text []byte) error { return parseName(c, credentialNames, text) }

// clamp turns a value that has no name into zero, which keeps labels bounded.
func clamp[T ~uint8](v T, names []string) T {
	if int(v) >= len(names) {
		return 0
	}
	return v
}

func parseName[T ~uint8](v *T, names []string, text []byte) error {
	i := slices.Index(names, string(text))
	if i < 0 {
		return fmt.Errorf("classify: %.64q is not one of %v", text, names)
	}
	*v = T(i)
	return nil
}
