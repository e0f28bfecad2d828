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

// maxText is how much of a message a rule reads.
const maxText = 4096

func clip(s string) string { return s[:min(len(s), maxText)] }

// typeName is a type's package path and name, pointer or not.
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

// scope is what an error and the wrappers above it say about those beneath.
type scope struct {
	evidence      Evidence
	bounded       bool // beneath a boundary
	network       bool // beneath a wrapper that only a connection produces, so that an EOF is not the end of a file
	awsStatus     int  // of the response
	awsRefreshing bool // the call was made to load a credential
}

// node is one error of a tree, as the rules see it.
type node struct {
	err         error
	typ         typeName
	text        string // of errors.New, and of fmt.Errorf without %w
	wrapperText string // of fmt.Errorf with one %w
	scope
}

func newNode(err error, above scope) *node {
	n := &node{err: err, typ: nameOf(err), scope: above}
	switch reflect.TypeOf(err) {
	case plainType:
		n.text = clip(err.Error())
	case wrapperType:
		n.wrapperText = clip(err.Error())
	}
	switch e := err.(type) {
	case *annotated:
		if n.evidence = e.evidence.within(above.evidence); e.boundary && !above.bounded {
			n.scope = scope{bounded: true}
		}
	case *net.OpError, *url.Error:
		n.network = true
	case awsResponse:
		try(func() { n.awsStatus = e.HTTPStatusCode() })
	}
	n.network = n.network || n.typ.pkg == saramaPackage || n.typ.pkg == franzPackages+"kgo" || n.typ.pkg == postgresPackage
	n.awsRefreshing = n.awsRefreshing || strings.HasPrefix(n.wrapperText, awsRefreshing)
	return n
}

// causes returns the errors directly beneath n, in whichever form it has them.
func (n *node) causes() (causes []error) {
	try(func() {
		switch e := n.err.(type) {
		case interface{ Unwrap() error }:
			causes = []error{e.Unwrap()}
		case interface{ Unwrap() []error }:
			causes = e.Unwrap()
		case interface{ Errors() []error }: // multierr's groups
			causes = e.Errors()
		case sarama.ProducerErrors, sarama.ConsumerErrors:
			for _, item := range reflect.ValueOf(e).Seq2() {
				cause, _ := reflect.TypeAssert[error](item)
				causes = append(causes, cause)
			}
		default:
			if n.typ == (typeName{clickhousePackage, "OpError"}) {
				cause, _ := reflect.TypeAssert[error](n.field("Err"))
				causes = []error{cause}
			}
		}
	})
	return causes
}

// targetFields has the path to the broker, topic, host or URL in each type that names one.
var targetFields = map[typeName][]string{
	pawlError:                                {"Topic"},
	{saramaPackage, "ProducerError"}:         {"Msg", "Topic"},
	{saramaPackage, "ConsumerError"}:         {"Topic"},
	{"net", "DNSError"}:                      {"Name"},
	{"net/url", "Error"}:                     {"URL"},
	{"golang.org/x/oauth2", "RetrieveError"}: {"Response", "Request", "URL", "Host"},
	{franzPackages + "sr", "ResponseError"}:  {"URL"},
	{postgresPackage, "ConnectError"}:        {"Config", "Host"},
}

func (n *node) target() (target string) {
	if e, ok := n.err.(*net.OpError); ok && e.Addr != nil {
		try(func() { target = e.Addr.String() })
	} else if path := targetFields[n.typ]; path != nil {
		target = codeOf(n.field(path...))
		if path[len(path)-1] == "URL" {
			parsed, err := url.Parse(target)
			if err != nil {
				return "" // what looks like its host may be a password
			}
			target = parsed.Host
		}
	}
	return cleanTarget(target)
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

// codeOf returns a number or a string as text, and anything else as "".
func codeOf(v reflect.Value) string {
	switch {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10)
	case v.Kind() == reflect.String:
		return clip(v.String())
	}
	return ""
}

// try runs code that calls foreign methods, and reports whether it returned.
func try(f func()) (returned bool) {
	defer func() { _ = recover() }()
	f()
	return true
}
