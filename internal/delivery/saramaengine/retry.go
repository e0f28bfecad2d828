package saramaengine

import (
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
)

// sarama allocates 32 bytes for each retry of each partition, whether it is made or not.
// So that few retries outlast a long delivery timeout, a batch that has been refused for a
// while pauses for this part of that while.
const pauseShare = 32

// resendPause returns the pause before a batch's next try, after pauses that came to waited.
func resendPause(tries int, waited time.Duration) time.Duration {
	return max(kafkaconn.Backoff(tries), waited/pauseShare)
}

// resendPauses returns the pause before each retry. Together they are well above timeout.
func resendPauses(timeout time.Duration) []time.Duration {
	const spare = 32 // and so is their number: sarama counts some retries that have no pause
	var pauses []time.Duration
	for waited := time.Duration(0); waited < timeout && waited >= 0; waited += pauses[len(pauses)-1] {
		pauses = append(pauses, resendPause(len(pauses)+1, waited))
	}
	for range spare {
		pauses = append(pauses, pauses[len(pauses)-1])
	}
	return pauses
}
