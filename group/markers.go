package group

import (
	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/usercode"
)

// A transaction ends with a marker, which takes an offset and is no message; nor
// are the records of one that was aborted. sarama passes over them in silence. If
// the group's offset stayed before them, its lag would never reach zero, and once
// retention had deleted them it would be out of range although nothing was lost.

// skipMarkers returns the offset after the markers and aborted records that begin
// at from. If there are none, or the leader cannot be asked, that is from.
func (s *session) skipMarkers(p partition, from int64) int64 {
	block, err := usercode.Await(s.readCtx, dialer.UserCode, func() (*sarama.FetchResponseBlock, error) {
		leader, err := s.client.Leader(p.topic, p.number)
		if err != nil {
			return nil, err
		}
		size := s.cfg.Consumer.Fetch.Default
		request := s.newFetch(size)
		request.AddBlock(p.topic, p.number, from, size, noEpoch)
		response, err := leader.Fetch(request)
		if err != nil {
			return nil, err
		}
		return response.GetBlock(p.topic, p.number), nil
	}, nil)
	if err != nil || block == nil || block.Err != sarama.ErrNoError {
		return from // probeQuietPartitions reports the error
	}
	return afterMarkers(block, from)
}

// newFetch returns a request that the broker answers at once.
func (s *settings) newFetch(maxBytes int32) *sarama.FetchRequest {
	request := &sarama.FetchRequest{Version: 4, MaxBytes: maxBytes, Isolation: sarama.ReadCommitted}
	if s.cfg.Version.IsAtLeast(sarama.V2_1_0_0) { // or a topic with zstd is refused
		request.Version, request.SessionEpoch = 10, -1
	}
	return request
}

// afterMarkers stops at the first batch that could hold a message.
func afterMarkers(block *sarama.FetchResponseBlock, next int64) int64 {
	ended := map[int64]int64{} // by producer: the offset of its last marker
	for _, records := range block.RecordsSet {
		batch := records.RecordBatch
		switch {
		case batch == nil || batch.PartialTrailingRecord:
			return next
		case batch.Control:
			ended[batch.ProducerID] = batch.LastOffset() + 1
		case batch.LastOffset() >= next && !isAborted(block, batch, ended[batch.ProducerID]):
			return next
		}
		next = max(next, batch.LastOffset()+1)
	}
	return next
}

// isAborted reports whether batch belongs to an aborted transaction. Its producer's
// transactions that began below the offset lastMarker have ended.
func isAborted(block *sarama.FetchResponseBlock, batch *sarama.RecordBatch, lastMarker int64) bool {
	for _, txn := range block.AbortedTransactions {
		if batch.IsTransactional && txn.ProducerID == batch.ProducerID && lastMarker <= txn.FirstOffset && txn.FirstOffset <= batch.FirstOffset {
			return true
		}
	}
	return false
}
