package group_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// This keeps the errors of a log topic. It needs a broker.
func ExampleNewSource() {
	brokers := []string{"localhost:9092"}
	source, err := group.NewSource(brokers, "error-filter", []string{"logs"},
		func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
			if !bytes.HasPrefix(m.Value, []byte("ERROR")) {
				return nil, nil
			}
			return []producer.Record{group.Copy(m, "errors")}, nil
		})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(pipeline.Run(context.Background(), pipeline.Stream{ID: "errors", Source: source, Dial: pipeline.Brokers(brokers, nil)}))
}

func ExampleCopy() {
	tombstone := &sarama.ConsumerMessage{
		Topic: "users", Key: []byte("ada"),
		Headers: []*sarama.RecordHeader{{Key: []byte("reason"), Value: []byte("closed")}},
	}
	r := group.Copy(tombstone, "users-copy")
	fmt.Printf("%s %s %v %s\n", r.Topic, r.Key, r.Value == nil, r.Headers)
	// Output: users-copy ada true [{reason closed}]
}
