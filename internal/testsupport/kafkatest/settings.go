//go:build unix

package kafkatest

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// SetTopicConfig changes one setting of a topic.
func (c *Cluster) SetTopicConfig(ctx context.Context, topic, name, value string) error {
	what := fmt.Sprintf("set %s of %s", name, topic)
	alter := kmsg.NewPtrIncrementalAlterConfigsRequest()
	alter.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}},
	}}
	describe := kmsg.NewPtrDescribeConfigsRequest()
	describe.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{name},
	}}
	return c.everywhere(ctx, what, func(ctx context.Context, n *node) error {
		seen, err := describe.RequestWith(ctx, n)
		if err != nil {
			return err
		}
		if configs := seen.Resources[0].Configs; len(configs) == 1 && configs[0].Value != nil && *configs[0].Value == value {
			return nil
		}
		resp, err := alter.RequestWith(ctx, n)
		if err != nil {
			return err
		}
		if err := answer(resp.Resources[0].ErrorCode, resp.Resources[0].ErrorMessage); err != nil {
			return err
		}
		return errNotYet
	})
}

// SetQuota limits what the clients with an id may produce to each broker. Zero lifts the limit.
func (c *Cluster) SetQuota(ctx context.Context, clientID string, bytesPerSecond int64) error {
	const entity = "client-id"
	alter := kmsg.NewPtrAlterClientQuotasRequest()
	alter.Entries = []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: entity, Name: &clientID}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: float64(bytesPerSecond), Remove: bytesPerSecond == 0}},
	}}
	describe := kmsg.NewPtrDescribeClientQuotasRequest()
	describe.Components = []kmsg.DescribeClientQuotasRequestComponent{{EntityType: entity, MatchType: kmsg.QuotasMatchTypeExact, Match: &clientID}}
	return c.everywhere(ctx, "set the quota of "+clientID, func(ctx context.Context, n *node) error {
		seen, err := describe.RequestWith(ctx, n)
		if err != nil {
			return err
		}
		var current int64
		if len(seen.Entries) > 0 && len(seen.Entries[0].Values) > 0 {
			current = int64(seen.Entries[0].Values[0].Value)
		}
		if current == bytesPerSecond {
			return nil
		}
		resp, err := alter.RequestWith(ctx, n)
		if err != nil {
			return err
		}
		if err := answer(resp.Entries[0].ErrorCode, resp.Entries[0].ErrorMessage); err != nil {
			return err
		}
		return errNotYet
	})
}
