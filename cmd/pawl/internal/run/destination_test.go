package run

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/embedded"
	"github.com/pawl/pawl/mocks"
)

func TestRestartRefusesAnotherCluster(t *testing.T) {
	var clusters [2]*connect.Cluster
	for i := range clusters {
		broker, err := embedded.Start(t.TempDir(), "orders", defaultMaxRecordBytes, slog.Default())
		require.NoError(t, err)
		defer broker.Close()
		clusters[i] = broker.Cluster
	}
	target := &Destination{cluster: clusters[0], topic: "orders", required: []string{"orders"}, dialEngine: mocks.NewCluster().Dial}
	sender, err := target.Dial(t.Context())
	require.NoError(t, err)
	require.NoError(t, sender.Close(t.Context()))
	name, err := target.Resolve(t.Context())
	require.NoError(t, err)
	assert.Regexp(t, `^kafka:embedded-\w+/orders$`, name, "a stored format")

	target.cluster = clusters[1]
	_, err = target.Dial(t.Context())
	assert.ErrorContains(t, err, "now belong to cluster")
	assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition)
}
