package offsetmeta

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

var stored = map[string]Binding{
	`{"pawl":1,"topic_id":"q1","destination":"kafka:west/orders"}`: {Format: 1, TopicID: "q1", Destination: "kafka:west/orders"},
	`{"pawl":1,"first_partitions":4,"later":true}`:                 {Format: 1},
	`{"pawl":1,"first_topics":"00ff"}`:                             {Format: 1, FirstTopics: "00ff"},
	`{"pawl":2,"destination":{"cluster":"west"}}`:                  {Format: 2},
	`{"pawl":1,"destination":7}`:                                   {},
	`{"destination":"another client's"}`:                           {},
	"another client's":                                             {},
	"":                                                             {},
}

func TestParse(t *testing.T) {
	for metadata, want := range stored {
		assert.Equal(t, want, Parse(metadata), metadata)
	}
}

func FuzzParse(f *testing.F) {
	for metadata := range stored {
		f.Add(metadata)
	}
	f.Fuzz(func(t *testing.T, metadata string) {
		b := Parse(metadata)
		assert.Equal(t, b, Parse(b.String()))
	})
}
