package classify

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

type riferreiError struct{ Code int }

func (riferreiError) Error() string { return "registry" }

// sdktest does not import riferrei/srclient, so this gives its type's name to
// a value of the same shape.
func TestRiferreiRegistry(t *testing.T) {
	for code, want := range map[int]decision{
		401:   authentication.as("http_401"),
		40403: readFatal.as("http_404"),
		0:     undecided,
	} {
		n := &node{err: riferreiError{code}, typ: typeName{"github.com/riferrei/srclient", "Error"}}
		assert.Equal(t, want, sourceRule(n))
	}
}
