//go:build e2e && unix

package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

// contenderVariable holds a folder or a database URL, and turns the test binary
// into one of the processes of TestEightProcessesContend.
const contenderVariable = "PAWL_TEST_CONTENDER_STATE"

// contend takes the stream, commits until it is fenced, rests, and starts over.
//
// A position is the stream's whole history. Each term adds "TERM=COUNT;" to what
// it found, and counts its commits there. These lines go to standard output:
//
//	opened TERM HISTORY
//	committed TERM COUNT
//	fenced TERM
//	put EPOCH OLD_VERSION NEW_VERSION
func contend(state string) error {
	ctx := context.Background()
	store, err := openState(ctx, state)
	if err != nil {
		return err
	}
	for n := 0; ; n++ {
		term := fmt.Sprintf("%d.%d", os.Getpid(), n)
		switch err := serveTerm(ctx, reportingStore{store}, term); {
		case errors.Is(err, checkpoint.ErrFenced):
			fmt.Println("fenced", term)
		case classify.Classify(err).Disposition != classify.Retriable:
			return err
		}
		time.Sleep(rand.N(600 * time.Millisecond))
	}
}

func serveTerm(ctx context.Context, store checkpoint.Store, term string) error {
	sender, err := mocks.NewCluster().Dial(ctx)
	if err != nil {
		return err
	}
	defer sender.Close(ctx)
	writer, err := checkpoint.Open(ctx, store, orders, sender, checkpoint.WithStoreTimeout(patience))
	if err != nil {
		return err
	}
	defer writer.Close(ctx)
	history := writer.Position()
	fmt.Println("opened", term, "^"+history)

	for count := 1; ; count++ {
		err := errors.Join(
			sender.Send(ctx, producer.Record{Topic: "orders"}),
			writer.Mark(fmt.Sprintf("%s%s=%d;", history, term, count)),
			writer.Flush(ctx))
		if err != nil {
			return err
		}
		fmt.Println("committed", term, count)
		time.Sleep(rand.N(2 * time.Millisecond))
	}
}

// reportingStore tells the test of every write that the store accepts.
type reportingStore struct{ checkpoint.Store }

func (s reportingStore) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	var entry struct{ Epoch uint64 }
	if err := json.Unmarshal(value, &entry); err != nil {
		return "", err
	}
	next, err := s.Store.Put(ctx, key, value, version)
	if err == nil {
		fmt.Println("put", entry.Epoch, "v"+version, "v"+next)
	}
	return next, err
}
