package cdc

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgtopics"
)

func TestANewTopicIsDurableAndLosesNoHistorySooner(t *testing.T) {
	type configs = map[string]string
	type numbers = map[string]int64
	for name, c := range map[string]struct {
		flags    creationFlags
		cluster  clusterDefaults
		keyless  bool
		replicas int16
		want     configs
	}{
		"one broker": {cluster: clusterDefaults{1, 1, numbers{retention: 7, deleteRetention: 1}},
			replicas: 1, want: configs{minInSync: "1", cleanupPolicy: "compact", minCompactionLag: "7", deleteRetention: "7"}},
		"a cluster that wants less": {cluster: clusterDefaults{6, 1, numbers{minInSync: 1}}, keyless: true,
			replicas: 3, want: configs{minInSync: "2", cleanupPolicy: "delete"}},
		"a cluster that wants more": {cluster: clusterDefaults{6, 5, numbers{minInSync: 3, retention: 7, deleteRetention: 8, minCompactionLag: 9}},
			replicas: 5, want: configs{minInSync: "3", cleanupPolicy: "compact", minCompactionLag: "9", deleteRetention: "8"}},
		"retention without end": {cluster: clusterDefaults{2, 1, numbers{retention: -1, maxCompactionLag: 5}},
			replicas: 2, want: configs{minInSync: "2", cleanupPolicy: "compact", minCompactionLag: "3153600000000", maxCompactionLag: "3153600000000", deleteRetention: "3153600000000"}},
		"unknown retention": {cluster: clusterDefaults{3, -1, nil}, replicas: 3, want: configs{minInSync: "2"}},
		"the user's choice": {flags: creationFlags{replicas: 1, configs: configs{minCompactionLag: "0"}}, cluster: clusterDefaults{3, 3, numbers{minInSync: 2, retention: 7}},
			replicas: 1, want: configs{minInSync: "1", cleanupPolicy: "compact", minCompactionLag: "0", deleteRetention: "7"}},
		"no key to compact by": {flags: creationFlags{configs: configs{cleanupPolicy: "compact,delete"}}, cluster: clusterDefaults{brokers: 1}, keyless: true,
			replicas: 1, want: configs{minInSync: "1", cleanupPolicy: "delete"}},
	} {
		replicas, got := c.flags.plan(c.cluster, !c.keyless)
		assert.Equal(t, c.replicas, replicas, name)
		assert.Equal(t, c.want, got, name)
	}
}

func TestOnlyACopyOfAKeyedTableIsCompacted(t *testing.T) {
	kafka, err := kfake.NewCluster(kfake.NumBrokers(4))
	require.NoError(t, err)
	defer kafka.Close()
	reader, closeReader, err := pgtopics.New(kgo.SeedBrokers(kafka.ListenAddrs()...))
	require.NoError(t, err)
	defer closeReader()
	topics := &topics{creationFlags: creationFlags{create: true, partitions: 2}, reader: reader, known: map[string]bool{},
		cluster: &connect.Cluster{Brokers: kafka.ListenAddrs()}, logger: slog.New(slog.DiscardHandler)}
	ensure := func(names ...string) {
		var tables []*pgsource.Table
		for _, name := range names {
			tables = append(tables, &pgsource.Table{TableName: pgsource.TableName{Name: name}})
			if name != "keyless" {
				tables[len(tables)-1].Key = []int{0}
			}
		}
		require.NoError(t, topics.ensureFor(t.Context(), tables, func(table *pgsource.Table) (pgsource.Route, error) {
			return pgsource.Route{Topic: strings.TrimSuffix(table.Name, "2"), Events: table.Name == "events"}, nil
		}))
	}
	ensure("keyed", "keyless", "events", "shared", "shared2")
	require.NoError(t, kafka.DeleteTopic("keyed"))
	ensure("keyed")
	topics.keepAll = true
	ensure("truncates")

	for name, policy := range map[string]string{"keyed": "compact", "keyless": "delete", "events": "delete", "shared": "delete", "truncates": "delete"} {
		topic := kafka.TopicInfo(name)
		require.NotNil(t, topic, name)
		assert.Equal(t, policy, *topic.Configs[cleanupPolicy], name)
		assert.Equal(t, 3, topic.NumReplicas, name)
		assert.Len(t, kafka.PartitionInfos(name), 2, name)
	}
	assert.Equal(t, "604800000", *kafka.TopicInfo("keyed").Configs[minCompactionLag])
}
