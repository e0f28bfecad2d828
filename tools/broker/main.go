// Broker runs a command beside an in-process Kafka on loopback, whose address is in
// $BROKERS, and then prints how many records the topic "orders" holds.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

const topic = "orders"

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: broker COMMAND [ARG...]")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, command string, args []string) error {
	cluster, err := kfake.NewCluster(kfake.SeedTopics(1, topic))
	if err != nil {
		return err
	}
	defer cluster.Close()

	cmd := exec.CommandContext(ctx, command, args...)
	cmd.Env = append(os.Environ(), "BROKERS="+strings.Join(cluster.ListenAddrs(), ","))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return err
	}

	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		return err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	if err != nil {
		return err
	}
	fmt.Println("records:", ends[topic][0].Offset)
	return nil
}
