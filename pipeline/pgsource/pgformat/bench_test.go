package pgformat

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

func wideInsert() *pgsource.Change {
	c := insertOf(values("12345"), pgsource.Column{Name: "id", Type: builtin("int8", -1)})
	types := []pgsource.Type{builtin("int4", -1), builtin("varchar", 36), builtin("numeric", 12<<16|2+4), builtin("timestamptz", -1), builtin("bool", -1)}
	row := values("12345", "0123456789abcdef", "123.45", "2024-02-29 10:34:56.78123+00", "t")
	for i := range 49 {
		c.Table.Columns, c.After = append(c.Table.Columns, pgsource.Column{Name: fmt.Sprint("c", i), Type: types[i%5]}), append(c.After, row[i%5])
	}
	return c
}

func BenchmarkFormats(b *testing.B) {
	for name, config := range map[string]Config{"default": {}, "flat": steps(Flatten{}.Step())} {
		for width, c := range map[string]*pgsource.Change{"narrow": narrowInsert(), "wide": wideInsert()} {
			f, err := New(config)
			require.NoError(b, err)
			var records []producer.Record
			require.NoError(b, f.Encode(b.Context(), c, collect(&records)))
			b.Run(name+"/"+width+"/encode", func(b *testing.B) {
				ctx := b.Context()
				for b.Loop() {
					c.LSN++
					_ = f.Encode(ctx, c, func(producer.Record) error { return nil })
				}
			})
			b.Run(name+"/"+width+"/parse", func(b *testing.B) {
				for b.Loop() {
					_, _ = f.Parse(b.Context(), &records[0])
				}
			})
		}
	}
}
