package filestore_test

import (
	"context"
	"fmt"
	"os"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "checkpoints")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	store, err := filestore.Open(dir)
	if err != nil {
		panic(err)
	}
	streams := checkpoint.NewRegistry(store)
	orders := checkpoint.Stream{ID: "orders", Kind: "table", Source: "shop.orders", Destination: "main/orders"}
	if err := streams.Add(ctx, orders, "1000"); err != nil {
		panic(err)
	}

	info, err := streams.Get(ctx, "orders")
	fmt.Println(info.Position, err)
	// Output: 1000 <nil>
}
