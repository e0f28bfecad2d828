package search

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestATrialSendsNoRecordAheadOfARefusedOneWithItsKey(t *testing.T) {
	s := New[string](Plan{Suspects: 3, TryUnclear: true}, "")
	for _, r := range []string{"a1", "a2", "b1"} {
		s.Hold(Item[string]{Record: r, Size: 1, Topic: "t", Key: []byte(r[:1])})
	}
	var delivered []string
	for step := s.Next(); step.Kind == Send || step.Kind == Redial; step = s.Next() {
		if step.Kind == Send && step.Items[0].Record == "a1" {
			s.Done(Outcome{Err: errors.New("refused"), Refusal: Unclear})
			continue
		}
		for _, item := range step.Items {
			delivered = append(delivered, item.Record)
		}
		s.Done(Outcome{})
	}
	assert.Contains(t, delivered, "b1")
	assert.NotContains(t, delivered, "a2")
}
