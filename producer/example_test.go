package producer_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func Example() {
	ctx := context.Background()
	sender, err := mocks.NewCluster().Dial(ctx) // in production: producer.Dial(ctx, brokers, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close(context.WithoutCancel(ctx))

	for _, order := range []string{"first", "second"} {
		if err := sender.Send(ctx, producer.Record{Topic: "orders", Value: []byte(order)}); err != nil {
			log.Fatal(err)
		}
	}
	if err := sender.SnapshotState(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("safe to save the position after", sender.Stats().Acknowledged, "records")
	// Output: safe to save the position after 2 records
}

func ExampleNonTransactionalSender_Barrier() {
	ctx := context.Background()
	cluster := mocks.NewCluster()
	cluster.FailRecords(func(r producer.Record) error {
		if r.Topic == "payroll" {
			return sarama.ErrTopicAuthorizationFailed
		}
		return nil
	})
	sender, err := cluster.Dial(ctx, quiet)
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close(context.WithoutCancel(ctx))

	// Sending goes on while a barrier is on its way. An error from Send would fail
	// the next barrier too.
	_ = sender.Send(ctx, producer.Record{Topic: "orders"})
	first := sender.Barrier()
	_ = sender.Send(ctx, producer.Record{Topic: "payroll"})
	second := sender.Barrier()

	fmt.Println(first.Wait(ctx))
	err = second.Wait(ctx)
	fmt.Println(errors.Is(err, pawl.ErrProduceDataFailed), classify.Classify(err))
	// Output:
	// <nil>
	// true AUTH/authorization FATAL (kafka_29 at payroll)
}
