// Outbox relays a PostgreSQL outbox table (schema.sql) to Kafka, at least once.
//
//	DATABASE_URL=postgres://localhost/shop BROKERS=localhost:9092 go run ./examples/outbox
//
// Transactions commit out of id order, so "id > the last one" would skip a row that
// commits late. This reads in the order of transaction ids instead, and only below
// the oldest transaction that is still open, where no row can appear any more.
//
// So a long writing transaction anywhere on the server delays the relay. And rows
// come in the order in which their transactions first wrote: to keep one key's rows
// in order, make taking that key's lock the transaction's first write.
//
// Transaction ids start again on a server that was restored from a dump, so the relay
// refuses to go on there. "pawl cdc --outbox" reads the log, and has none of these limits.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err == nil {
		err = relay(ctx, db, pipeline.Brokers(strings.Split(os.Getenv("BROKERS"), ","), nil))
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func relay(ctx context.Context, db *sql.DB, dial pipeline.Dialer) error {
	store, err := pgstore.Open(ctx, db)
	if err != nil {
		return err
	}
	o := outbox{db}
	return pipeline.Run(ctx, pipeline.Stream{
		ID: "outbox", Destination: "main", Dial: dial, Store: store,
		Source: pipeline.Source{Kind: "outbox", Identity: "public.outbox", Read: o.read, Confirm: o.prune},
	})
}

// outbox has positions of the form "tx id system", where system identifies the server
// that counted tx. An older position may lack it.
type outbox struct{ db *sql.DB }

func split(position string) (tx, id, system string) {
	tx, id, _ = strings.Cut(position, " ")
	id, system, _ = strings.Cut(id, " ")
	return tx, id, system
}

// errRestored is FATAL: new rows would get ids below the position, and be pruned unsent.
var errRestored = classify.WithVerdict(
	errors.New("the outbox or its checkpoint has transaction ids from another server, as after a dump and restore; "+
		"run UPDATE outbox SET tx = '1'; and then pawl streams reset outbox --state URL"),
	classify.Verdict{Disposition: classify.Fatal, Code: "outbox_restored"})

// identify returns the server's identifier, if the position and the rows can be its own.
func identify(ctx context.Context, conn *sql.Conn, position string) (system string, err error) {
	tx, _, was := split(position)
	var future bool
	err = conn.QueryRowContext(ctx, `SELECT system_identifier::text,
		greatest($1::text::xid8, (SELECT max(tx) FROM outbox)) >= pg_snapshot_xmax(pg_current_snapshot())
		FROM pg_control_system()`, tx).Scan(&system, &future)
	if err == nil && (future || was != "" && was != system) {
		err = errRestored
	}
	return system, err
}

func (o outbox) read(ctx context.Context, position string, out *pipeline.Output) error {
	conn, err := o.db.Conn(ctx) // one connection, so one server
	if err != nil {
		return err
	}
	defer conn.Close()
	position = cmp.Or(position, "0 0")
	system, err := identify(ctx, conn, position)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		next, err := readPage(ctx, conn, position, system, out)
		if err != nil {
			return err
		}
		if next == "" {
			time.Sleep(100 * time.Millisecond)
		} else {
			position = next
		}
	}
	return ctx.Err()
}

// readPage sends the next rows, and returns the last one's position, if any.
func readPage(ctx context.Context, conn *sql.Conn, after, system string, out *pipeline.Output) (last string, err error) {
	tx, id, _ := split(after)
	rows, err := conn.QueryContext(ctx, `SELECT tx::text, id, topic, key, value FROM outbox
		WHERE (tx, id) > ($1::text::xid8, $2::text::bigint) AND tx < pg_snapshot_xmin(pg_current_snapshot())
		ORDER BY outbox.tx, id LIMIT 1000`, tx, id)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	for rows.Next() {
		r, row := producer.Record{}, pipeline.Locator{Name: "id"}
		if err := rows.Scan(&tx, &row.Number, &r.Topic, &r.Key, &r.Value); err != nil {
			return "", err
		}
		if err := out.SendAt(ctx, r, row); err != nil {
			return "", err
		}
		last = fmt.Sprint(tx, " ", row.Number, " ", system)
		if err := out.Mark(last); err != nil {
			return "", err
		}
	}
	return last, rows.Err()
}

// prune deletes the rows that Kafka has.
func (o outbox) prune(ctx context.Context, safe string) error {
	tx, id, system := split(safe)
	_, err := o.db.ExecContext(ctx, `DELETE FROM outbox WHERE (tx, id) <= ($1::text::xid8, $2::text::bigint)
		AND (SELECT system_identifier::text FROM pg_control_system()) = $3`, tx, id, system)
	return err
}
