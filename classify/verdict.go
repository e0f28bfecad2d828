package classify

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

// String returns UNCLASSIFIED, AUTH or SOURCE_READ.
func (c Category) String() string {
	switch c {
	case Auth:
		return "AUTH"
	case SourceRead:
		return "SOURCE_READ"
	default:
		return "UNCLASSIFIED"
	}
}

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

// String returns authentication, authorization, missing_or_denied,
// unspecified, or none.
func (r Reason) String() string {
	switch r {
	case Authentication:
		return "authentication"
	case Authorization:
		return "authorization"
	case MissingOrDenied:
		return "missing_or_denied"
	case Unspecified:
		return "unspecified"
	default:
		return "none"
	}
}

// Disposition says whether a retry can help. It is independent of the category.
type Disposition uint8

// The dispositions.
const (
	// Unknown means that the error does not tell.
	Unknown Disposition = iota
	// Retriable means that the failure can pass with time.
	Retriable
	// Fatal means that every attempt will fail in the same way.
	Fatal
)

// String returns UNKNOWN, RETRIABLE or FATAL.
func (d Disposition) String() string {
	switch d {
	case Retriable:
		return "RETRIABLE"
	case Fatal:
		return "FATAL"
	default:
		return "UNKNOWN"
	}
}

// Verdict is the classification of an error.
type Verdict struct {
	_ [0]func()

	Category    Category
	Reason      Reason
	Disposition Disposition
	Code        string
	Target      string
	Err         error
}

// String returns the verdict on one line.
func (v Verdict) String() string {
	return v.Category.String() + " " + v.Disposition.String() + " " + v.Code
}
