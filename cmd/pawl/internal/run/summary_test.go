package run

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestSummaryDoesNotCallADeadLetterUnconfirmed(t *testing.T) {
	var out strings.Builder
	(&Run{Out: &out}).summarize(pipeline.Status{
		Stream: "orders", State: pipeline.StateFailed, DeadLetters: 2,
		Sender: producer.Stats{Accepted: 10, Acknowledged: 5, Failed: 2, SetAside: 2, Aborted: 3},
	}, "orders", time.Second)
	assert.Equal(t, "orders failed: 2 dead letters, 5 records acknowledged by topic orders in 1s, 3 unconfirmed\n", out.String())
}
