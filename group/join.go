package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/usercode"
)

const protocolType = "consumer"

var balanceStrategy = usercode.Func{Name: "the balance strategy", FatalAs: "callback_panicked"}

// assignment is what the member has in one generation.
type assignment struct {
	membership
	topics     []string // those that it asked for
	partitions []partition
	// planned is the layout by which the member has assigned everybody's partitions, if it leads the group.
	planned layout
}

// join waits for the group to settle, and returns the member's share of topics.
func (m *member) join(ctx context.Context, topics []string) (a assignment, _ error) {
	// A missing topic should not cost the other members a rebalance at each try. The leaders' client is not asked,
	// since its connections may still wait for an answer that the last session has given up on.
	if _, err := describeAll(ctx, m.coordinator.send, topics); err != nil {
		return a, err
	}
	joined, err := m.sendJoin(ctx, topics)
	if errors.Is(err, sarama.ErrMemberIdRequired) {
		joined, err = m.sendJoin(ctx, topics)
	}
	if err != nil {
		return a, err
	}
	a.membership, a.topics = membership{session: m.source.sessions.Add(1), generation: joined.Generation, memberID: m.id}, topics
	request := &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, Generation: a.generation, InstanceID: m.instanceID(), ProtocolType: new(protocolType), Protocol: joined.Protocol,
	}
	if joined.LeaderID == m.id {
		if request.GroupAssignment, a.planned, err = m.assign(ctx, joined); err != nil {
			return a, err
		}
	}
	if joined.SkipAssignment {
		if err := m.checkAllAssigned(ctx, a.planned); err != nil {
			return a, err
		}
	}
	synced, err := ask[*kmsg.SyncGroupResponse](ctx, m.coordinator.send, request)
	if err != nil {
		return a, err
	}
	var share kmsg.ConsumerMemberAssignment
	if err = codeError(synced.ErrorCode); err == nil && len(synced.MemberAssignment) > 0 {
		err = share.ReadFrom(synced.MemberAssignment)
		m.userData = share.UserData
	}
	for _, t := range share.Topics {
		for _, number := range t.Partitions {
			a.partitions = append(a.partitions, partition{t.Topic, number})
		}
	}
	slices.SortFunc(a.partitions, func(p, q partition) int {
		return cmp.Or(cmp.Compare(p.topic, q.topic), cmp.Compare(p.number, q.number))
	})
	return a, err
}

// checkAllAssigned is for a static leader that has restarted. Kafka keeps the group's old assignment, which
// lacks what was added meanwhile. Such a partition has no offset, and joining again starts a rebalance.
func (m *member) checkAllAssigned(ctx context.Context, topics layout) error {
	stored, err := m.coordinator.fetch(ctx, topics)
	partitions := 0
	for _, topic := range topics {
		partitions += len(topic.leaders)
	}
	if err != nil || len(stored) < partitions {
		return cmp.Or(err, error(sarama.ErrRebalanceInProgress))
	}
	return nil
}

func (m *member) sendJoin(ctx context.Context, topics []string) (*kmsg.JoinGroupResponse, error) {
	g := &m.cfg.Consumer.Group
	request := &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instanceID(), ProtocolType: protocolType,
		SessionTimeoutMillis: int32(g.Session.Timeout.Milliseconds()), RebalanceTimeoutMillis: int32(g.Rebalance.Timeout.Milliseconds()),
	}
	for _, strategy := range g.Rebalance.GroupStrategies {
		subscription := kmsg.ConsumerMemberMetadata{Topics: topics, UserData: m.userData}
		if len(m.userData) == 0 {
			subscription.UserData = g.Member.UserData
		}
		if own, ok := strategy.(sarama.SubscriptionUserDataBalanceStrategy); ok {
			if data, err := own.SubscriptionUserData(slices.Clone(topics)); err == nil { // sarama, too, goes on without it
				subscription.UserData = data
			}
		}
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: strategy.Name(), Metadata: subscription.AppendTo(nil)})
	}
	response, err := ask[*kmsg.JoinGroupResponse](ctx, m.coordinator.send, request)
	if err != nil {
		return nil, err
	}
	switch err = codeError(response.ErrorCode); {
	case err == nil || errors.Is(err, sarama.ErrMemberIdRequired):
		m.id = response.MemberID
	case errors.Is(err, sarama.ErrUnknownMemberId):
		m.id = ""
	}
	return response, err
}

// assign shares out the partitions of all the members' topics, except those that cannot be looked up.
func (m *member) assign(ctx context.Context, joined *kmsg.JoinGroupResponse) (shares []kmsg.SyncGroupRequestGroupAssignment, _ layout, _ error) {
	members, wanted := map[string]sarama.ConsumerGroupMemberMetadata{}, []string{}
	for _, other := range joined.Members {
		var subscription kmsg.ConsumerMemberMetadata
		if err := subscription.ReadFrom(other.ProtocolMetadata); err != nil {
			return nil, nil, fmt.Errorf("reading the subscription of member %q: %w", other.MemberID, err)
		}
		members[other.MemberID] = sarama.ConsumerGroupMemberMetadata{Topics: subscription.Topics, UserData: subscription.UserData, RackID: subscription.Rack}
		wanted = append(wanted, subscription.Topics...)
	}
	topics, err := describe(ctx, m.coordinator.send, slices.Compact(slices.Sorted(slices.Values(wanted))))
	if err != nil {
		return nil, nil, err
	}
	partitions := map[string][]int32{}
	for name, topic := range topics {
		if topic.err == nil {
			partitions[name] = topic.numbers()
		} else if !errors.Is(topic.err, sarama.ErrUnknownTopicOrPartition) {
			return nil, nil, topic.err
		}
	}
	strategies := m.cfg.Consumer.Group.Rebalance.GroupStrategies
	chosen := slices.IndexFunc(strategies, func(s sarama.BalanceStrategy) bool { return joined.Protocol != nil && s.Name() == *joined.Protocol })
	if chosen < 0 {
		return nil, nil, sarama.ErrInconsistentGroupProtocol
	}
	err = balanceStrategy.Call(func() error {
		plan, err := strategies[chosen].Plan(members, partitions)
		for i := 0; i < len(joined.Members) && err == nil; i++ {
			id, share := joined.Members[i].MemberID, kmsg.ConsumerMemberAssignment{}
			for _, name := range slices.Sorted(maps.Keys(plan[id])) {
				share.Topics = append(share.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: name, Partitions: plan[id][name]})
			}
			share.UserData, err = strategies[chosen].AssignmentData(id, plan[id], joined.Generation)
			shares = append(shares, kmsg.SyncGroupRequestGroupAssignment{MemberID: id, MemberAssignment: share.AppendTo(nil)})
		}
		return err
	})
	return shares, topics, err
}

// leave spares the group the wait for the session timeout. A static member keeps its place.
func (m *member) leave() {
	if m.id == "" || m.instanceID() != nil {
		return
	}
	if s := m.latest.Load(); s != nil {
		s.ownership.endBy(time.Now()) // the next owner may begin at once
	}
	ctx, cancel := context.WithTimeout(m.drainCtx, leaveTimeout)
	defer cancel()
	request := &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id}}}
	if _, err := m.coordinator.send(ctx, request); err != nil {
		m.log.Debug("could not leave the group in order", "error", err.Error())
	}
}
