package pgsource_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

// This makes a record of its own for each new order. For Debezium's events, pass
// pgformat.Debezium("shop") in place of encode.
func ExampleNew() {
	encode := func(_ context.Context, c *pgsource.Change, send func(producer.Record) error) error {
		if c.Op != pgsource.OpInsert {
			return nil
		}
		var id int64
		if err := c.Table.Columns[0].Scan(c.After[0], &id); err != nil {
			return err
		}
		return send(producer.Record{Topic: "orders", Value: fmt.Appendf(nil, "order %d was placed", id)})
	}
	config, err := pgx.ParseConfig("postgres://app@localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	source, err := pgsource.New(config, encode, pgsource.WithSlot("orders"), pgsource.WithTables("orders"))
	if err != nil {
		log.Fatal(err)
	}
	store, err := filestore.Open(".pawl")
	if err != nil {
		log.Fatal(err)
	}
	log.Print(pipeline.Run(context.Background(), pipeline.Stream{
		ID: "orders", Source: source, Store: store,
		Destination: "main", Dial: pipeline.Brokers([]string{"localhost:9092"}, nil),
	}, pipeline.WithMaxRestarts(-1)))
}
