package pgsource

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzPosition(f *testing.F) {
	f.Add(`1/A0 {"v":1,"system":"7","partial":{"commit":5},"known":"1-3,5","cursor":{"member":2,"after":["MTA=",""]}}`)
	f.Add(`0/1 {"v":1,"excluded":{"t.\",\"after\":[":{"2":"7-8"}},"cursor":{"member":2,"page":3}}`)
	f.Add(storedPosition)
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parsePosition(text)
		if err != nil || text == "" {
			return
		}
		stored := p.String()
		again, err := parsePosition(stored)
		require.NoError(t, err)
		assert.Equal(t, stored, again.String())

		shown, err := parsePosition(Redact(stored))
		require.NoError(t, err)
		assert.Empty(t, shown.Cursor.After)
	})
}

func FuzzTimelineEnd(f *testing.F) {
	f.Add("1\t0/3000158\tno recovery target specified\n\n# note\n")
	f.Fuzz(func(t *testing.T, history string) {
		before, foundBefore := timelineEnd(history, 1)
		after, found := timelineEnd("11\t0/5\tanother timeline\n"+history, 1)
		assert.Equal(t, []any{before, foundBefore}, []any{after, found})
	})
}

func FuzzStandbyNames(f *testing.F) {
	f.Add("pawl")
	f.Add(`a, "b" (c)`)
	f.Fuzz(func(t *testing.T, name string) {
		if name != "" {
			assert.True(t, standbyNames(`ANY 1 (other, "`+strings.ReplaceAll(name, `"`, `""`)+`")`).include(name))
		}
	})
}
