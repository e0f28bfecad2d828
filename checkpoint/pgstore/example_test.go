package pgstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/pgstore"
)

func Example() {
	ctx := context.Background()

	// The program imports a driver: _ "github.com/jackc/pgx/v5/stdlib"
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		panic(err)
	}
	defer db.Close()

	store, err := pgstore.Open(ctx, db, pgstore.WithSchema("billing_pawl"))
	if err != nil {
		panic(err)
	}
	fmt.Println(checkpoint.NewRegistry(store).List(ctx))
}
