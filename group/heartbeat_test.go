package group

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOwnershipGuardsAHalfSentMessageThoughItsPositionIsAcknowledged(t *testing.T) {
	for _, halfSent := range []bool{false, true} {
		o := ownership{until: time.Now().Add(-time.Second)}
		if halfSent {
			o.noteHalfSent()
		}
		o.acknowledged("last")
		o.setFinalPosition("last")
		o.release()
		assert.Equal(t, halfSent, o.lost())
	}
}
