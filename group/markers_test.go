package group

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
)

func TestAfterMarkers(t *testing.T) {
	type batches = []sarama.RecordBatch
	data := func(producer, first int64, n int32) sarama.RecordBatch {
		return sarama.RecordBatch{ProducerID: producer, FirstOffset: first, LastOffsetDelta: n - 1, IsTransactional: true}
	}
	marker := func(producer, at int64) sarama.RecordBatch {
		return sarama.RecordBatch{ProducerID: producer, FirstOffset: at, IsTransactional: true, Control: true}
	}
	for name, c := range map[string]struct {
		batches batches
		aborted map[int64]int64 // first offset: producer
		want    int64
	}{
		"nothing":                    {nil, nil, 10},
		"a marker":                   {batches{marker(1, 10)}, nil, 11},
		"a message":                  {batches{data(1, 10, 1), marker(1, 11)}, nil, 10},
		"the rest of a batch":        {batches{data(1, 8, 3), marker(1, 11)}, nil, 10},
		"a batch that was read":      {batches{data(1, 8, 2), marker(1, 10)}, nil, 11},
		"aborted":                    {batches{data(1, 10, 3), marker(1, 13)}, map[int64]int64{10: 1}, 14},
		"aborted since earlier":      {batches{data(1, 10, 3), marker(1, 13)}, map[int64]int64{2: 1}, 14},
		"committed after an abort":   {batches{data(1, 10, 1), marker(1, 11), data(1, 12, 1), marker(1, 13)}, map[int64]int64{10: 1}, 12},
		"committed before an abort":  {batches{data(1, 10, 1), marker(1, 11), data(1, 12, 1), marker(1, 13)}, map[int64]int64{12: 1}, 10},
		"aborted twice":              {batches{data(1, 10, 1), marker(1, 11), data(1, 12, 1), marker(1, 13)}, map[int64]int64{10: 1, 12: 1}, 14},
		"another's, within an abort": {batches{data(1, 10, 1), data(2, 11, 1), marker(1, 12)}, map[int64]int64{10: 1}, 11},
		"outside a transaction":      {batches{{ProducerID: 1, FirstOffset: 10}}, map[int64]int64{2: 1}, 10},
		"cut short":                  {batches{marker(1, 10), {Control: true, FirstOffset: 11, PartialTrailingRecord: true}}, nil, 11},
	} {
		var block sarama.FetchResponseBlock
		for i := range c.batches {
			block.RecordsSet = append(block.RecordsSet, &sarama.Records{RecordBatch: &c.batches[i]})
		}
		for first, producer := range c.aborted {
			block.AbortedTransactions = append(block.AbortedTransactions, &sarama.AbortedTransaction{ProducerID: producer, FirstOffset: first})
		}
		assert.Equal(t, c.want, afterMarkers(&block, 10), name)
	}
	legacy := sarama.FetchResponseBlock{RecordsSet: []*sarama.Records{{MsgSet: &sarama.MessageSet{}}}}
	assert.EqualValues(t, 10, afterMarkers(&legacy, 10))
}
