package pipeline_test

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"sync"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// slice is a source whose position is an index.
func slice(topic string, values ...string) pipeline.Source {
	return pipeline.Source{Kind: "slice", Identity: topic, Read: func(ctx context.Context, from string, out *pipeline.Output) error {
		start, _ := strconv.Atoi(from) // empty at first
		for i := start; i < len(values); i++ {
			if err := out.Send(ctx, producer.Record{Topic: topic, Value: []byte(values[i])}); err != nil {
				return err
			}
			if err := out.Mark(strconv.Itoa(i + 1)); err != nil {
				return err
			}
		}
		return nil
	}}
}

func ExampleRun() {
	cluster := mocks.NewCluster()
	err := pipeline.Run(context.Background(), pipeline.Stream{
		ID:          "orders",
		Source:      slice("orders", "a", "b", "c"),
		Destination: "main/orders",
		Dial:        cluster.Dial,     // in production: pipeline.Brokers(brokers, nil)
		Store:       mocks.NewStore(), // in production: filestore or pgstore
	})
	fmt.Println(len(cluster.Records()), err)
	// Output: 3 <nil>
}

func ExampleNew() {
	cluster, store := mocks.NewCluster(), mocks.NewStore()
	p, err := pipeline.New([]pipeline.Stream{
		{ID: "orders", Source: slice("orders", "a", "b", "c"), Destination: "main/orders", Dial: cluster.Dial, Store: store},
		{ID: "refunds", Source: slice("refunds", "x"), Destination: "main/refunds", Dial: cluster.Dial, Store: store},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := p.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	for _, st := range p.Status() {
		fmt.Println(st.Stream, st.State, st.Position)
	}
	// Output:
	// orders finished 3
	// refunds finished 1
}

func ExampleOutput_Reserve() {
	orders := []string{"a", "b", "c"}
	read := func(ctx context.Context, _ string, out *pipeline.Output) error {
		var workers sync.WaitGroup
		for i, order := range orders {
			release := out.Reserve(strconv.Itoa(i + 1)) // in the source's order
			workers.Go(func() {
				if out.Send(ctx, producer.Record{Topic: "orders", Value: []byte(order)}) == nil {
					release() // not deferred: only a worker that has finished releases
				}
			})
		}
		workers.Wait()
		return nil // if a Send failed, the pipeline knows
	}
	var safe string
	confirm := func(_ context.Context, position string) error {
		safe = position // a replication slot would advance here
		return nil
	}

	err := pipeline.Run(context.Background(), pipeline.Stream{
		ID: "orders", Source: pipeline.Source{Read: read, Confirm: confirm}, Dial: mocks.NewCluster().Dial,
	})
	fmt.Println(safe, err)
	// Output: 3 <nil>
}
