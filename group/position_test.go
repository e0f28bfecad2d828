package group

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPositionText(t *testing.T) {
	p := position{
		membership{session: 2, generation: 5, memberID: "my (odd), member name-3f2a"},
		[]offset{{partition{"orders", 0}, 120}, {partition{"orders", 11}, 1 << 62}, {partition{"re.funds", 0}, 0}},
	}
	const text = "orders:0=120,11=4611686018427387904 re.funds:0=0 (session 2, generation 5, member my (odd), member name-3f2a)"
	assert.Equal(t, text, p.String())
	parsed, err := parsePosition(text)
	require.NoError(t, err)
	assert.Equal(t, p, parsed)
}

func TestForeignPositionsAreRefused(t *testing.T) {
	for _, text := range []string{
		"", "v1:0:42", "orders:0=1", " (session 1, generation 1, member m)", "orders:0=x (session 1, generation 1, member m)",
		"orders:0=1x (session 1, generation 1, member m)", "orders:0=1 (session 1, generation 1, member m",
	} {
		_, err := parsePosition(text)
		assert.ErrorIs(t, err, errPosition, text)
	}
}

func FuzzParsePosition(f *testing.F) {
	f.Add("orders:0=120,1=98 refunds:0=7 (session 2, generation 5, member pawl-3f2a)")
	f.Add(":0=-1 (session 0, generation -1, member ))")
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := parsePosition(text); err == nil {
			assert.Equal(t, text, p.String())
			assert.NotEmpty(t, p.offsets)
		}
	})
}
