package producer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/ledger"
)

func BenchmarkCountTrafficUnderLoad(b *testing.B) {
	s := &Sender{born: time.Now(), ledger: ledger.New[*envelope.Envelope](1, nil)}
	for range sampleFrom {
		require.NoError(b, s.ledger.Offer(new(ledger.Entry[*envelope.Envelope])))
	}
	e := &envelope.Envelope{Payload: 100}
	for b.Loop() {
		s.countTraffic(e)
	}
}
