// Transform splits each order in the topic "orders" into one record per item, in the
// topic "items". Run several copies to share the partitions:
//
//	go run ./examples/transform localhost:9092
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func split(_ context.Context, m *sarama.ConsumerMessage) (records []producer.Record, _ error) {
	var order struct{ Items []json.RawMessage }
	if m.Value != nil && json.Unmarshal(m.Value, &order) != nil {
		return nil, fmt.Errorf("%w: not an order", group.ErrBadMessage)
	}
	for _, item := range order.Items {
		records = append(records, producer.Record{Topic: "items", Key: m.Key, Value: item})
	}
	return records, nil // the order's offset is committed once Kafka has them all
}

func run(ctx context.Context, brokers []string) error {
	source, err := group.NewSource(brokers, "splitter", []string{"orders"}, split)
	if err != nil {
		return err
	}
	return pipeline.Run(ctx, pipeline.Stream{ID: "splitter", Source: source, Dial: pipeline.Brokers(brokers, nil)})
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}
