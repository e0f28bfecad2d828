//nolint:errorlint // A rule reads one error; the walk does the unwrapping.
package classify

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
)

// maxText is how much of a message a text rule reads.
const maxText = 4096

// typeName is a type's full package path and name, pointer or not. Short names
// will not do: several SDKs have an OpError or a rest.Error.
type typeName struct{ pkg, name string }

func nameOf(err error) typeName {
	t := reflect.TypeOf(err)
	if t == nil {
		return typeName{}
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return typeName{t.PkgPath(), t.Name()}
}

// The only errors of unknown origin whose text is read. They store it, whereas
// another Error method may recurse for ever, which cannot be recovered from.
var (
	plainType   = reflect.TypeOf(errors.New(""))
	wrapperType = reflect.TypeOf(fmt.Errorf("%w", errors.ErrUnsupported))
)

// node is one error of a tree, as the rules see it.
type node struct {
	err error
	// typ is set unless text or wrapperText is.
	typ typeName
	// text is set for errors.New, and fmt.Errorf without %w: the errors into
	// which an SDK flattens what it knew.
	text string
	// wrapperText is set for fmt.Errorf with one %w.
	wrapperText string
	// scope includes what err itself adds.
	scope
}

func newNode(err error, s scope) *node {
	n := &node{err: err, scope: s}
	switch reflect.TypeOf(err) {
	case plainType:
		n.text = clip(err.Error())
	case wrapperType:
		n.wrapperText = clip(err.Error())
	default:
		n.typ = nameOf(err)
	}
	switch e := err.(type) {
	case *evidenceError:
		n.evidence = e.evidence.within(s.evidence)
	case *boundaryError:
		if !s.bounded {
			n.scope = scope{bounded: true}
		}
	}
	n.network = n.network || isNetworkWrapper(n)
	try(func() { n.aws.enter(n) })
	return n
}

// causes returns the errors directly beneath n, in whichever form it has them.
func (n *node) causes() (many []error, one error) {
	try(func() {
		switch e := n.err.(type) {
		case interface{ Unwrap() error }:
			one = e.Unwrap()
		case interface{ Unwrap() []error }:
			many = e.Unwrap()
		case interface{ Errors() []error }: // multierr's groups
			many = e.Errors()
		case sarama.ProducerErrors:
			many = asErrors(e)
		case sarama.ConsumerErrors:
			many = asErrors(e)
		default:
			if n.typ == clickhouseOpError {
				one, _ = reflect.TypeAssert[error](n.field("Err"))
			}
		}
	})
	return many, one
}

func asErrors[E error](list []E) []error {
	errs := make([]error, len(list))
	for i, err := range list {
		errs[i] = err
	}
	return errs
}

// target returns the broker, topic or host that n names. It may panic.
func (n *node) target() string {
	switch e := n.err.(type) {
	case *sarama.ProducerError:
		return e.Msg.Topic
	case sarama.ProducerError:
		return e.Msg.Topic
	case *sarama.ConsumerError:
		return e.Topic
	case sarama.ConsumerError:
		return e.Topic
	case *net.OpError:
		if e.Addr != nil {
			return e.Addr.String()
		}
	case *net.DNSError:
		return e.Name
	case *url.Error:
		return hostOf(e.URL)
	}
	switch n.typ {
	case oauthRetrieveError:
		return n.stringField("Response", "Request", "URL", "Host")
	case franzRegistryError:
		return hostOf(n.stringField("URL"))
	case postgresConnectError:
		return n.stringField("Config", "Host")
	}
	return ""
}

func hostOf(rawURL string) string {
	u, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	return u.Host
}

// finding records v as a decision about n.
func (n *node) finding(v Verdict) *finding {
	v.Err, v.Evidence = n.err, n.evidence
	return newFinding(v)
}

// field follows a path of struct fields. It returns the zero Value if a field
// is missing or a pointer on the way is nil.
func (n *node) field(path ...string) reflect.Value {
	v := reflect.ValueOf(n.err)
	for _, name := range path {
		if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		v = v.FieldByName(name)
	}
	return v
}

func (n *node) intField(path ...string) (int64, bool) { return intOf(n.field(path...)) }

func (n *node) stringField(path ...string) string {
	if v := n.field(path...); v.Kind() == reflect.String {
		return clip(v.String())
	}
	return ""
}

func intOf(v reflect.Value) (int64, bool) {
	switch {
	case v.CanInt():
		return v.Int(), true
	case v.CanUint():
		return int64(v.Uint()), true // one that wraps is in no table
	}
	return 0, false
}

func isNil(err error) bool {
	v := reflect.ValueOf(err)
	return err == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

func clip(s string) string { return s[:min(len(s), maxText)] }

// leadingNumber splits the decimal digits off the start of s.
func leadingNumber(s string) (number int64, rest string, ok bool) {
	rest = strings.TrimLeft(s, "0123456789")
	number, err := strconv.ParseInt(s[:len(s)-len(rest)], 10, 32)
	return number, rest, err == nil
}
