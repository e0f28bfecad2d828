package kafkaconn

import (
	"errors"
	"fmt"

	"github.com/pawl/pawl/internal/fault"
)

// ErrClusterChanged is in the chain of what ClusterChanged returns.
var ErrClusterChanged = errors.New("another cluster answers")

// ClusterChanged is the failure of finding the cluster found in place of want. It is
// FATAL although a new connection would work: the checkpoint would then cover records
// that the new cluster never got.
func ClusterChanged(want, found string) error {
	return fault.Fatal("cluster_changed", fmt.Errorf(
		"%w: its id is %q, and the records so far belong to %q; check the brokers' addresses", ErrClusterChanged, found, want))
}
