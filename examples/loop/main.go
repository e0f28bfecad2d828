// Loop is the smallest safe pipeline: it sends its arguments to the topic "orders",
// and keeps its place in the folder "state", so that a second run sends only more.
//
//	BROKERS=localhost:9092 go run ./examples/loop apples pears
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func relay(ctx context.Context, brokers []string, store checkpoint.Store, orders []string) error {
	read := func(ctx context.Context, from string, out *pipeline.Output) error {
		next, err := strconv.Atoi(cmp.Or(from, "0")) // from is empty at first
		for ; err == nil && next < len(orders); next++ {
			if err = out.Send(ctx, producer.Record{Topic: "orders", Value: []byte(orders[next])}); err == nil {
				err = out.Mark(strconv.Itoa(next + 1)) // after Send; stored once Kafka has the record
			}
		}
		return err
	}
	return pipeline.Run(ctx, pipeline.Stream{
		ID: "orders", Source: pipeline.Source{Identity: "order-list", Read: read},
		Destination: "main/orders", Dial: pipeline.Brokers(brokers, nil), Store: store,
	})
}

func main() {
	ctx := context.Background()
	store, err := filestore.Open("state")
	if err != nil {
		log.Fatal(err)
	}
	if err := relay(ctx, strings.Split(os.Getenv("BROKERS"), ","), store, os.Args[1:]); err != nil {
		log.Fatal(err)
	}
	stream, err := checkpoint.NewRegistry(store).Get(ctx, "orders")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("checkpoint:", stream.Position)
}
