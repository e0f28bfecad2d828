package checkpoint_test

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/mocks"
)

func ExampleRegistry() {
	ctx := context.Background()
	streams := checkpoint.NewRegistry(mocks.NewStore())
	orders := checkpoint.Stream{ID: "orders", Kind: "table", Source: "shop.orders", Destination: "main/orders"}
	if err := streams.Add(ctx, orders, "1000"); err != nil {
		panic(err)
	}

	// Send everything after row 500 again. A running writer is fenced.
	if err := streams.Reset(ctx, orders, "500"); err != nil {
		panic(err)
	}

	infos, err := streams.List(ctx)
	if err != nil {
		panic(err)
	}
	for _, info := range infos {
		fmt.Println(info.Stream.ID, "at", info.Position, "in epoch", info.Epoch)
	}
	// Output: orders at 500 in epoch 2
}

// A job that had one stream hands its position to a named one.
func ExampleRegistry_Import() {
	ctx := context.Background()
	metadata := map[string]string{"streamer.checkpoint.key.v2": "orders,0:10,1:10"}

	streams := checkpoint.NewRegistry(mocks.NewStore())
	orders := checkpoint.Stream{ID: "orders", Kind: "kafka", Source: "old/orders", Destination: "main/orders"}
	if err := streams.Add(ctx, orders, ""); err != nil {
		panic(err)
	}
	if err := streams.Import(ctx, metadata, "orders"); err != nil {
		panic(err)
	}

	metadata, err := streams.Export(ctx, metadata)
	fmt.Println(metadata["streamer.checkpoint.key.v2.orders"], err)
	// Output: orders,0:10,1:10 <nil>
}
