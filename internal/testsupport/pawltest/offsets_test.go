//go:build unix

package pawltest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/audit"
)

func TestRewindsAreToldFromOldAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		stored, sampled []int64
		want            []audit.Place
	}{
		"an old answer":          {stored: []int64{10, 20, 20, 30}, sampled: []int64{20, 10, 30}},
		"a lower commit":         {stored: []int64{10, 20, 15, 30}, sampled: []int64{10, 30}, want: []audit.Place{{Position: 15}}},
		"a commit that was lost": {stored: []int64{10, 30}, sampled: []int64{20, 10, 30}, want: []audit.Place{{Position: 20}}},
	} {
		var samples []sample
		for _, offset := range c.sampled {
			samples = append(samples, sample{position: offset})
		}
		got := rewinds(map[int32][]int64{0: c.stored}, map[int32][]sample{0: samples})
		assert.Equal(t, audit.Finding{Count: int64(len(c.want)), Examples: c.want}, got, name)
	}
}
