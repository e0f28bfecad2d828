package franz_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

func ExampleDial() {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "orders")) // stands in for Kafka
	defer cluster.Close()

	ctx := context.Background()
	sender, err := franz.Dial(ctx, cluster.ListenAddrs(), []kgo.Opt{kgo.ProducerBatchCompression(kgo.Lz4Compression())})
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close(context.WithoutCancel(ctx))

	if err := sender.Send(ctx, producer.Record{Topic: "orders", Key: []byte("17"), Value: []byte("paid")}); err != nil {
		log.Fatal(err)
	}
	if err := sender.SnapshotState(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("acknowledged:", sender.Stats().Acknowledged)
	// Output: acknowledged: 1
}
