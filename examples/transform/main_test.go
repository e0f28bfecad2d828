package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/group"
)

func TestOrdersAreSplitUpToABadOne(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders", "items"))
	require.NoError(t, err)
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic("orders"), kgo.ConsumeTopics("items"))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.ProduceSync(ctx,
		kgo.KeyStringRecord("a", `{"items":[{"sku":"mug"},{"sku":"tea"}]}`),
		kgo.KeyStringRecord("b", `{"items":[]}`),
		kgo.KeySliceRecord([]byte("b"), nil),
		kgo.KeyStringRecord("c", `{"items":[{"sku":"pot"}]}`),
		kgo.KeyStringRecord("d", `no JSON`),
	).FirstErr())

	assert.ErrorIs(t, run(ctx, cluster.ListenAddrs()), group.ErrBadMessage)
	assert.EqualValues(t, 4, cluster.GroupInfo("splitter").Commits["orders"][0].Offset)
	var items []string
	for len(items) < 3 {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			items = append(items, string(r.Key)+" "+string(r.Value))
		}
	}
	assert.Equal(t, []string{`a {"sku":"mug"}`, `a {"sku":"tea"}`, `c {"sku":"pot"}`}, items)
}
