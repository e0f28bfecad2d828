package cdc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/cmd/pawl/internal/connector"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/fault"
)

// Kafka's names for a topic's settings.
const (
	cleanupPolicy    = "cleanup.policy"
	retention        = "retention.ms"
	deleteRetention  = "delete.retention.ms"
	minCompactionLag = "min.compaction.lag.ms"
	maxCompactionLag = "max.compaction.lag.ms"
	minInSync        = "min.insync.replicas"
)

const (
	wantedReplicas, wantedInSync = 3, 2
	// forever stands in for a retention without end. Kafka adds it to a time, so it cannot be the largest number.
	forever = 100 * 365 * 24 * 60 * 60 * 1000
)

// creationFlags say whether and how missing topics are created.
type creationFlags struct {
	create     bool
	partitions int32 // 0 for the cluster's default
	replicas   int16 // 0 to go by the cluster
	settings   []string

	configs map[string]string // of settings
	// ofFile, if set, has a connector file's settings. They take the place of pawl's own choices.
	ofFile func(topic string) connector.TopicSettings
}

func (f *creationFlags) register(cmd *cobra.Command) {
	set := cmd.Flags()
	set.BoolVar(&f.create, "create-topics", false, "create missing topics; that of a table with a key is compacted")
	set.Int32Var(&f.partitions, "topic-partitions", 0, "`NUMBER` of partitions for a created topic (default: the cluster's)")
	set.Int16Var(&f.replicas, "topic-replicas", 0, "`NUMBER` of replicas for a created topic (default: up to 3, or the cluster's if that is more)")
	set.StringArrayVar(&f.settings, "topic-config", nil, "a setting for created topics, as `NAME=VALUE`; may be repeated")
}

func (f *creationFlags) check() error {
	switch {
	case f.partitions < 0 || f.replicas < 0:
		return exit.Usagef("--topic-partitions and --topic-replicas must be positive")
	case !f.create && (f.partitions != 0 || f.replicas != 0 || len(f.settings) > 0):
		return exit.Usagef("--topic-partitions, --topic-replicas and --topic-config need --create-topics")
	}
	f.configs = map[string]string{}
	for _, setting := range f.settings {
		name, value, found := strings.Cut(setting, "=")
		if name = strings.TrimSpace(name); !found || name == "" {
			return exit.Usagef("--topic-config: %q is not NAME=VALUE", setting)
		}
		f.configs[name] = strings.TrimSpace(value)
	}
	return nil
}

// allowRecordsOf is for the embedded broker, whose topics do not report its limit.
func (f *creationFlags) allowRecordsOf(maxRecordBytes int) {
	const limit, batchOverheadBytes = "max.message.bytes", 64 << 10
	f.configs[limit] = cmp.Or(f.configs[limit], strconv.Itoa(maxRecordBytes+batchOverheadBytes))
}

// clusterDefaults is what a cluster would give a new topic, as far as this user may know it.
type clusterDefaults struct {
	brokers  int
	replicas int16            // below 1 if it is not known
	numbers  map[string]int64 // the settings that are numbers
}

// note keeps the first number that it is told for each setting.
func (d clusterDefaults) note(name string, value *string, unit int64) {
	if _, known := d.numbers[name]; !known && value != nil {
		if n, err := strconv.ParseInt(*value, 10, 64); err == nil {
			d.numbers[name] = n * unit
		}
	}
}

// askDefaults has the cluster check a topic's creation, which tells a user with DescribeConfigs on the topic
// what it would be like. Failing that, it asks a broker for its retention.
func (t *topics) askDefaults(ctx context.Context, admin *kadm.Client, name string) (clusterDefaults, error) {
	d := clusterDefaults{numbers: map[string]int64{}}
	for name, value := range t.configs {
		d.note(name, &value, 1)
	}
	brokers, err := admin.ListBrokers(ctx)
	if err != nil {
		return d, err
	}
	trial, err := admin.ValidateCreateTopics(ctx, -1, cmp.Or(t.replicas, -1), nil, name)
	if err != nil {
		return d, err
	}
	// Fewer replicas than the cluster wants would outlast the outage. Any other refusal is for the creation to meet.
	if errors.Is(trial[name].Err, kerr.InvalidReplicationFactor) {
		return d, creationError(trial[name])
	}
	d.brokers, d.replicas = len(brokers), trial[name].ReplicationFactor
	for name, config := range trial[name].Configs {
		d.note(name, config.Value, 1)
	}
	if _, known := d.numbers[retention]; !known && len(brokers) > 0 {
		described, _ := admin.DescribeBrokerConfigs(ctx, brokers[0].NodeID) // few users may
		for _, setting := range []struct {
			name string
			unit int64
		}{{"log.retention.ms", 1}, {"log.retention.minutes", 60_000}, {"log.retention.hours", 3_600_000}} {
			for _, broker := range described {
				if i := slices.IndexFunc(broker.Configs, func(c kadm.Config) bool { return c.Key == setting.name }); i >= 0 {
					d.note(retention, broker.Configs[i].Value, setting.unit)
				}
			}
		}
	}
	return d, nil
}

// plan returns a new topic's replicas and settings. A compacted topic keeps every record, and every delete,
// for as long as the cluster would have kept the records. If that time is unknown, it is not compacted.
func (f *creationFlags) plan(d clusterDefaults, compact bool) (replicas int16, configs map[string]string) {
	replicas = cmp.Or(f.replicas, max(d.replicas, int16(min(d.brokers, wantedReplicas)))) //nolint:gosec // it is at most 3
	inSync := max(min(int64(replicas), wantedInSync), min(d.numbers[minInSync], int64(replicas)-1))
	configs = map[string]string{minInSync: strconv.FormatInt(inSync, 10)}

	history, known := d.numbers[retention]
	if history < 0 || history > forever {
		history = forever
	}
	if compact && known {
		lag := max(history, d.numbers[minCompactionLag])
		configs[cleanupPolicy], configs[minCompactionLag] = "compact", strconv.FormatInt(lag, 10)
		configs[deleteRetention] = strconv.FormatInt(max(history, d.numbers[deleteRetention]), 10)
		if limit, limited := d.numbers[maxCompactionLag]; limited && limit < lag {
			configs[maxCompactionLag] = configs[minCompactionLag]
		}
	}
	maps.Copy(configs, f.configs)
	if !compact { // which would refuse records without a key, and lose events with one
		configs[cleanupPolicy] = "delete"
	}
	return replicas, configs
}

// createAll creates together the topics that are to have the same settings.
func (t *topics) createAll(ctx context.Context, names []string, compact map[string]bool) error {
	client, err := t.cluster.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	var defaults clusterDefaults
	if t.ofFile == nil {
		if defaults, err = t.askDefaults(ctx, admin, names[0]); err != nil {
			return fmt.Errorf("create the topics: %w", err)
		}
	}
	groups := map[string][]string{}
	for _, name := range names {
		alike := fmt.Sprintf("%#v", t.settingsOf(name, defaults, compact[name]))
		groups[alike] = append(groups[alike], name)
	}
	for _, group := range groups {
		if err := t.createAlike(ctx, admin, group, t.settingsOf(group[0], defaults, compact[group[0]])); err != nil {
			return err
		}
	}
	return nil
}

func (f *creationFlags) settingsOf(name string, d clusterDefaults, compact bool) connector.TopicSettings {
	if f.ofFile == nil {
		replicas, configs := f.plan(d, compact)
		return connector.TopicSettings{Partitions: cmp.Or(f.partitions, -1), Replicas: replicas, Configs: configs}
	}
	s := f.ofFile(name)
	s.Partitions, s.Replicas, s.Configs = cmp.Or(f.partitions, s.Partitions), cmp.Or(f.replicas, s.Replicas), maps.Clone(s.Configs)
	maps.Copy(s.Configs, f.configs)
	return s
}

func (t *topics) createAlike(ctx context.Context, admin *kadm.Client, names []string, s connector.TopicSettings) error {
	pointers := map[string]*string{}
	for name, value := range s.Configs {
		pointers[name] = &value
	}
	replies, err := admin.CreateTopics(ctx, s.Partitions, s.Replicas, pointers, names...)
	if err != nil {
		return fmt.Errorf("create the topics: %w", err)
	}
	for _, reply := range replies.Sorted() {
		if err := creationError(reply); err != nil {
			return err
		}
	}
	t.logger.Info("created topics", "count", len(names), "first", names[0], "replicas", s.Replicas, "policy", s.Configs[cleanupPolicy])
	if s.Configs[cleanupPolicy] == "" && t.ofFile == nil {
		t.logger.Warn("the topics are not compacted, since pawl may not learn how long the cluster keeps records; " +
			"grant DescribeConfigs on them, or pass --topic-config retention.ms=MILLISECONDS")
	}
	return nil
}

func creationError(reply kadm.CreateTopicResponse) error {
	switch {
	case errors.Is(reply.Err, kerr.InvalidReplicationFactor):
		return fault.Unavailable("too_few_brokers", fmt.Errorf("create topic %s: too few brokers are up: %s", reply.Topic, reply.ErrMessage))
	case reply.Err != nil && !errors.Is(reply.Err, kerr.TopicAlreadyExists):
		return fmt.Errorf("create topic %s: %w %s", reply.Topic, reply.Err, reply.ErrMessage)
	}
	return nil
}
