//go:build e2e && unix

package manual

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgavro"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
	"github.com/pawl/pawl/pipeline/pgsource/pgtopics"
	"github.com/pawl/pawl/producer"
)

// newShop starts a server, and returns a database with the tables that the manual names.
func newShop(t *testing.T) (url string, db *sql.DB) {
	url = pgtest.Start(t, "wal_level=logical").NewDatabase(t)
	db = pgtest.Connect(t, url)
	_, err := db.ExecContext(t.Context(), `
		CREATE TABLE orders (id int PRIMARY KEY, total int);
		INSERT INTO orders VALUES (1, 10);
		CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb);
		INSERT INTO outbox VALUES (1, 'order', '1', '{}')`)
	require.NoError(t, err)
	return url, db
}

func capture(ctx context.Context, config *pgx.ConnConfig, brokers []string, store checkpoint.Store) error {
	topics, closeTopics, err := pgtopics.New(kgo.SeedBrokers(brokers...))
	if err != nil {
		return err
	}
	defer closeTopics()
	source, err := pgsource.NewWithRepair(config, pgformat.DebeziumFormat("shop"), topics, pgsource.WithSlot("shop"), pgsource.WithTables("orders"))
	if err != nil {
		return err
	}
	return pipeline.Run(ctx, pipeline.Stream{
		ID: "shop", Source: source, Store: store, Destination: "main", Dial: pipeline.Brokers(brokers, nil),
	})
}

func flatAvro(registry *sr.Client) (pgsource.Format, error) {
	avro := pgavro.Converter(registry) // an *sr.Client of franz-go
	format, err := pgformat.New(pgformat.Config{
		Prefix: "shop", Key: avro, Value: avro,
		Types: pgformat.Types{Decimals: pgformat.DecimalsString},
		Steps: []pgformat.Step{pgformat.Flatten{Deletes: pgformat.DeletesAsTombstones}.Step()},
	})
	return format, err
}

func TestFlatAvro(t *testing.T) {
	t.Parallel()
	registry := srfake.New()
	defer registry.Close()
	client, err := sr.NewClient(sr.URLs(registry.URL()))
	require.NoError(t, err)
	format, err := flatAvro(client)
	require.NoError(t, err)
	orders := &pgsource.Table{
		TableName: pgsource.TableName{Schema: "public", Name: "orders"}, Key: []int{0},
		Columns: []pgsource.Column{{Name: "id", Type: pgsource.Type{Name: "int4"}, NotNull: true}},
	}
	var value []byte
	insert := &pgsource.Change{Op: pgsource.OpInsert, Table: orders, After: pgsource.Row{{Kind: pgsource.Present, Text: []byte("1")}}}
	require.NoError(t, format.Encode(t.Context(), insert, func(r producer.Record) error { value = r.Value; return nil }))
	assert.Equal(t, []byte{0, 0, 0, 0, 2, 2}, value, "the second schema's id, and the number 1")
}

func pay(ctx context.Context, db *sql.DB, recordID, account string, amount int) error {
	_, err := db.ExecContext(ctx, `
		WITH fresh AS (INSERT INTO seen (id) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id)
		UPDATE accounts SET balance = balance + $2 WHERE name = $3 AND EXISTS (SELECT FROM fresh)`,
		recordID, amount, account)
	return err
}

func TestCodeOnPostgreSQL(t *testing.T) {
	t.Parallel()
	url, db := newShop(t)

	t.Run("capture", func(t *testing.T) {
		config, err := pgx.ParseConfig(url)
		require.NoError(t, err)
		store, err := pgstore.New(db)
		require.NoError(t, err)
		k := newKafka(t)
		k.runUntil("shop.public.orders", 1, func(ctx context.Context) error { return capture(ctx, config, k.brokers, store) })
	})

	t.Run("duplicates", func(t *testing.T) {
		_, err := db.ExecContext(t.Context(), `CREATE TABLE seen (id text PRIMARY KEY);
			CREATE TABLE accounts AS SELECT 'ann' AS name, 0 AS balance`)
		require.NoError(t, err)
		for _, id := range []string{"1", "2", "1", "2", "3"} {
			require.NoError(t, pay(t.Context(), db, id, "ann", 10))
		}
		var balance int
		require.NoError(t, db.QueryRowContext(t.Context(), `SELECT balance FROM accounts`).Scan(&balance))
		assert.Equal(t, 30, balance)
	})
}
