package checkpoint_test

import (
	"context"
	"fmt"
	"log"
	"strconv"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func ExampleOpen() {
	ctx := context.Background()
	cluster, store := mocks.NewCluster(), mocks.NewStore() // in production: producer.Dial and filestore.Open

	relay := func(orders ...string) error {
		sender, err := cluster.Dial(ctx)
		if err != nil {
			return err
		}
		defer sender.Close(context.WithoutCancel(ctx))
		w, err := checkpoint.Open(ctx, store, checkpoint.Stream{ID: "orders", Source: "shop.orders", Destination: "main/orders"}, sender)
		if err != nil {
			return err
		}
		defer w.Close(context.WithoutCancel(ctx))

		from, _ := strconv.Atoi(w.Position()) // empty at first
		for i := from; i < len(orders); i++ {
			if err := sender.Send(ctx, producer.Record{Topic: "orders", Value: []byte(orders[i])}); err != nil {
				return err
			}
			if err := w.Mark(strconv.Itoa(i + 1)); err != nil {
				return err
			}
		}
		return w.Flush(ctx)
	}

	for _, orders := range [][]string{{"a", "b"}, {"a", "b", "c"}} {
		if err := relay(orders...); err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(cluster.Records()), "records in the topic")
	}
	// Output:
	// 2 records in the topic
	// 3 records in the topic
}
