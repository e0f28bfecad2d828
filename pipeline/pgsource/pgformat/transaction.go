package pgformat

import (
	"context"
	"fmt"
	"strconv"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
	"github.com/pawl/pawl/producer"
)

// opBoundary stands for the records that begin and end a transaction.
const opBoundary pgsource.Op = 'b'

// transaction counts the events of the transaction in hand. Its zero value stands for none.
type transaction struct {
	total  int64
	tables []tableCount // in the order of their first events
	index  map[pgsource.TableName]int
	// ofTable is the latest event's number among those of its table. It is 0 for an event that is of no transaction.
	ofTable int64
	ended   bool
}

type tableCount struct {
	name  pgsource.TableName
	count int64
}

func (tx *transaction) reset() {
	clear(tx.index)
	*tx = transaction{tables: tx.tables[:0], index: tx.index}
}

func (tx *transaction) add(table pgsource.TableName) {
	i, known := tx.index[table]
	if !known {
		i, tx.index[table], tx.tables = len(tx.tables), len(tx.tables), append(tx.tables, tableCount{name: table})
	}
	tx.total++
	tx.tables[i].count++
	tx.ofTable = tx.tables[i].count
}

var transactionID = &node{schema: textSchema, field: "id", write: func(to []byte, e *event) []byte {
	return append(appendLSN(append(appendXID(append(to, '"'), e), ':'), e), '"')
}}

func appendTotal(to []byte, e *event) []byte { return strconv.AppendInt(to, e.transaction.total, 10) }

// transactionBlock describes the "transaction" of Debezium's envelope.
func transactionBlock(wanted bool) *node {
	block := &node{schema: named("struct", "event.block"), field: "transaction", optional: true}
	block.fields = []*node{
		transactionID, integer("total_order", false, appendTotal),
		integer("data_collection_order", false, func(to []byte, e *event) []byte { return strconv.AppendInt(to, e.transaction.ofTable, 10) }),
	}
	if block.absent = func(e *event) bool { return e.transaction.ofTable == 0 }; !wanted {
		block.constant = "null"
	}
	return block
}

// boundary describes the records of the transaction topic, which pass the steps as any others do.
func (c *Config) boundary() (*record, error) {
	const namespace = "io.debezium.connector.common."
	begins := func(e *event) bool { return !e.transaction.ended }
	count := integer("event_count", true, appendTotal)
	count.absent = begins
	table := named("struct", "event.collection")
	table.fields = []*node{field("string", false, "data_collection"), field("int64", false, "event_count")}
	r := &record{op: opBoundary, topic: c.Prefix + "." + c.Transactions, key: structOf(namespace+"TransactionMetadataKey", transactionID)}
	r.value = structOf(namespace+"TransactionMetadataValue",
		&node{schema: textSchema, field: "status", write: func(to []byte, e *event) []byte {
			if begins(e) {
				return append(to, `"BEGIN"`...)
			}
			return append(to, `"END"`...)
		}},
		transactionID, count,
		&node{schema: collection("array", table, true), field: "data_collections", optional: true, absent: begins, write: appendCollections},
		committedAt("ts_ms", 0))
	r.key.version, r.value.version = "1", "1"
	l := &layout{config: c, table: &pgsource.Table{TableName: pgsource.TableName{Name: c.Transactions}}}
	if err := l.applySteps(r); err != nil {
		return nil, fmt.Errorf("the transaction topic: %w", err)
	}
	return r, nil
}

func appendCollections(to []byte, e *event) []byte {
	to = append(to, '[')
	for _, t := range e.transaction.tables {
		to = appendString(append(to, `{"data_collection":`...), []byte(t.name.Schema+"."+t.name.Name))
		to = append(strconv.AppendInt(append(to, `,"event_count":`...), t.count, 10), '}', ',')
	}
	return jsonscan.Close(to, ']')
}

// count adds the event in hand to its transaction, and begins that if it is the first.
func (ch *chain) count(ctx context.Context, send func(producer.Record) error) error {
	tx := &ch.event.transaction
	if tx.add(ch.event.change.Table.TableName); tx.total > 1 {
		return nil
	}
	return ch.send(ctx, ch.boundary, nil, send)
}

func (ch *chain) commit(ctx context.Context, c *pgsource.Change, send func(producer.Record) error) error {
	e := &ch.event
	if e.transaction.total == 0 {
		return nil
	}
	e.set(c, [sides]pgsource.Row{})
	e.transaction.ended = true
	return ch.send(ctx, ch.boundary, nil, send)
}
