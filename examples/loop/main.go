// Loop is the smallest safe pipeline: it sends its arguments to the topic "orders",
// and keeps its place in the folder "state", so that a second run sends only more.
//
//	BROKERS=localhost:9092 go run ./examples/loop apples pears
package main

import (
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
		for i, _ := strconv.Atoi(from); i < len(orders); i++ { // from is empty at first
			if err := out.Send(ctx, producer.Record{Topic: "orders", Value: []byte(orders[i])}); err != nil {
				return err
			}
			if err := out.Mark(strconv.Itoa(i + 1)); err != nil { // stored once Kafka has the record
				return err
			}
		}
		return nil
	}
	return pipeline.Run(ctx, pipeline.Stream{
		ID: "orders", Source: pipeline.Source{Read: read}, Dial: pipeline.Brokers(brokers, nil), Store: store,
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
