package storetest_test

import (
	"testing"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/storetest"
	"github.com/pawl/pawl/mocks"
)

func ExampleRun() {
	// In your package, this is func TestStore(t *testing.T).
	_ = func(t *testing.T) {
		storetest.Run(t, func(*testing.T) checkpoint.Store {
			return mocks.NewStore() // your store, empty
		})
	}
}
