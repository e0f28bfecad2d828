//go:build e2e && unix

package cdc

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

func TestTopicsAreCreatedCompactedAndReadBackOnApacheKafka(t *testing.T) {
	db := newDatabase(t, createItems, `INSERT INTO items SELECT i, 0 FROM generate_series(1, 100) i`, `CREATE TABLE log AS SELECT 1 AS n`)
	kafka := startKafka(t, kafkatest.Config{Brokers: 1, Properties: map[string]string{"log.retention.ms": "172800000", "log.cleaner.backoff.ms": "200"}})
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.Addrs(kafkatest.Plaintext)...))
	require.NoError(t, err)
	defer client.Close()
	const items = "real.public.items"
	pawl, args := buildPawl(t), []string{"cdc", "--postgres", db.url, "--topic-prefix", "real", "--state", t.TempDir(), "--format", "plain",
		"--brokers", kafka.Addrs(kafkatest.Plaintext)[0], "--create-topics", "--topic-partitions", "2", "--topic-config", "min.cleanable.dirty.ratio=0"}
	p := pawl.Start(nil, args...)
	pawl.Until("the snapshot is complete", func() bool { return pawl.Count("the snapshot is complete") > 0 })

	settings := func(topic string) (list []string) {
		described, err := kadm.NewClient(client).DescribeTopicConfigs(t.Context(), topic)
		require.NoError(t, err)
		for _, config := range described[0].Configs {
			list = append(list, config.Key+"="+config.MaybeValue())
		}
		return list
	}
	assert.Subset(t, settings(items), []string{"cleanup.policy=compact", "min.compaction.lag.ms=172800000", "delete.retention.ms=172800000", "min.insync.replicas=1"})
	assert.Subset(t, settings("real.public.log"), []string{"cleanup.policy=delete", "retention.ms=172800000"})

	// The cleaner leaves holes, and with the tombstones gone, batches without records.
	db.exec(`UPDATE items SET v = 1`, `DELETE FROM items WHERE id > 50`)
	for _, setting := range [][2]string{{"min.compaction.lag.ms", "0"}, {"delete.retention.ms", "0"}, {"max.compaction.lag.ms", "1000"}} {
		require.NoError(t, kafka.SetTopicConfig(t.Context(), items, setting[0], setting[1]))
	}
	verify := func(rows int) string {
		v := pawl.Start(nil, append([]string{"verify"}, args...)...)
		v.Exits(0)
		assert.Regexp(t, fmt.Sprintf(`public.items +%d +0 +0 +0 +0 +0 +ok`, rows), v.Output())
		return v.Output()
	}
	assert.Contains(t, verify(50), "public.log: ", "it says that it cannot compare a table without a key")
	live := func() (keys []string, records int) {
		values := map[string]bool{}
		require.NoError(t, kafka.ReadTopic(t.Context(), items, func(r *kgo.Record) error {
			values[string(r.Key)], records = r.Value != nil, records+1
			return nil
		}))
		for key, isLive := range values {
			if isLive {
				keys = append(keys, key)
			}
		}
		slices.Sort(keys)
		return keys, records
	}
	pawl.Until("the topic is compacted", func() bool {
		db.exec(`UPDATE items SET v = v + 1 WHERE id <= 4`) // only a write closes a segment
		time.Sleep(500 * time.Millisecond)
		_, records := live()
		return records < 100
	})
	verify(50)

	db.exec(`TRUNCATE items; INSERT INTO items VALUES (7, 2)`)
	verify(1)
	keys, _ := live()
	assert.Equal(t, `{"id":7}`, strings.Join(keys, " "))
	p.Stop()
}
