package saramaengine

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestHeaderKeysTakeOneArrayThatIsKeptOnlyWhileItFits(t *testing.T) {
	m, key := new(message), strings.Repeat("k", 200)
	load := func(headers int) {
		m.Load(nil, nil, time.Time{}, 0, headers, headers*len(key))
		for range headers {
			m.AddHeader(key, nil)
		}
	}
	load(30)
	require.Same(t, &m.headerKeys[0], &m.native.Headers[0].Key[0])
	require.Zero(t, testing.AllocsPerRun(5, func() { load(30) }))
	load(0)
	require.LessOrEqual(t, cap(m.headerKeys), spareKeyBytes)
}
