package filesource_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
)

func ExampleNew() {
	dir, err := os.MkdirTemp("", "orders")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "orders.jsonl")
	if err := os.WriteFile(path, []byte(`{"id":1,"sku":"tea"}`+"\n"), 0o600); err != nil {
		log.Panic(err)
	}

	source, err := filesource.New(path, "orders", filesource.WithKeyField("id"))
	if err != nil {
		log.Panic(err)
	}
	cluster := mocks.NewCluster()
	stream := pipeline.Stream{ID: "orders", Source: source, Destination: "main/orders", Dial: cluster.Dial, Store: mocks.NewStore()}
	for range 2 { // the second run finds nothing new
		if err := pipeline.Run(context.Background(), stream); err != nil {
			log.Panic(err)
		}
	}
	for _, record := range cluster.Records() {
		fmt.Printf("%s: %s\n", record.Key, record.Value)
	}
	// Output: 1: {"id":1,"sku":"tea"}
}

func ExampleFromReader() {
	source, err := filesource.FromReader(strings.NewReader("one\r\n\r\ntwo"), "logs")
	if err != nil {
		log.Panic(err)
	}
	cluster := mocks.NewCluster()
	if err := pipeline.Run(context.Background(), pipeline.Stream{ID: "logs", Source: source, Dial: cluster.Dial}); err != nil {
		log.Panic(err)
	}
	for _, record := range cluster.Records() {
		fmt.Printf("%s\n", record.Value)
	}
	// Output:
	// one
	// two
}

func ExampleSet() {
	dir, err := os.MkdirTemp("", "logs")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	for _, name := range []string{"api.log", "web.log", "web.log.1"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("a line of "+name+"\n"), 0o600); err != nil {
			log.Panic(err)
		}
	}

	// With filesource.WithFollow, Run would go on to pick up new files and lines.
	set, err := filesource.NewSet([]string{filepath.Join(dir, "**", "*.log*")}, "logs", filesource.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Panic(err)
	}
	p, err := pipeline.NewDynamic()
	if err != nil {
		log.Panic(err)
	}
	sender := pipeline.NewSharedSender(mocks.NewCluster().Dial)
	total, err := set.Run(context.Background(), p, pipeline.Stream{ID: "logs", Destination: "main/logs", Shared: sender, Store: mocks.NewStore()})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(total.State, total.Sender.Acknowledged)
	// Output: finished 3
}
