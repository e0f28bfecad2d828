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
	own, err := describe(ctx, m.coordinator.send, topics)
	if err == nil && m.source.firstLayout == nil {
		m.source.noteFirstLayout(own)
	}
	if err := cmp.Or(err, own.check(topics)); err != nil {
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
	synced, err := ask[*kmsg.SyncGroupResponse](ctx, m.coordinator.send, request)
	if err = cmp.Or(err, codeError(synced.ErrorCode)); err == nil {
		a.partitions, m.userData, err = readShare(synced.MemberAssignment)
	}
	if err == nil && m.instanceID() != nil && !m.shareChecked {
		err = m.checkOldShare(ctx, a, own, joined.LeaderID)
	}
	return a, err
}

// checkOldShare is for a static member that has restarted. Kafka gives it its old share without a rebalance,
// even if its topics have changed. If the old plan no longer fits, the member leaves, which does start one.
func (m *member) checkOldShare(ctx context.Context, a assignment, own layout, leaderID string) error {
	response, err := ask[*kmsg.DescribeGroupsResponse](ctx, m.coordinator.send, &kmsg.DescribeGroupsRequest{Groups: []string{m.group}})
	if err != nil || len(response.Groups) != 1 {
		return cmp.Or(err, sarama.ErrIncompleteResponse)
	}
	group := response.Groups[0]
	if err := codeError(group.ErrorCode); err != nil || group.State != "Stable" { // a new plan is being made
		return err
	}
	assigned, led := map[partition]bool{}, false
	for _, other := range group.Members {
		share, _, _ := readShare(other.MemberAssignment) // a damaged one assigns nothing
		for _, p := range share {
			assigned[p] = true
		}
		led = led || other.MemberID == leaderID // before Kafka 3.2, a leader that restarts is not told that it leads
	}
	unread := slices.ContainsFunc(append(own.partitions(), a.planned.partitions()...), func(p partition) bool { return !assigned[p] })
	unwanted := slices.ContainsFunc(a.partitions, func(p partition) bool { return !own.has(p) })
	if m.shareChecked = led && !unread && !unwanted; m.shareChecked {
		return nil
	}
	err = m.sendLeave(ctx)
	m.shareChecked = err == nil // a strategy may leave partitions out, which must not cost a rebalance each time
	return cmp.Or(err, error(sarama.ErrRebalanceInProgress))
}

// readShare returns an assignment's partitions in order, and the balance strategy's data.
func readShare(encoded []byte) (partitions []partition, userData []byte, err error) {
	var share kmsg.ConsumerMemberAssignment
	if len(encoded) > 0 {
		err = share.ReadFrom(encoded)
	}
	for _, t := range share.Topics {
		for _, number := range t.Partitions {
			partitions = append(partitions, partition{t.Topic, number})
		}
	}
	slices.SortFunc(partitions, func(p, q partition) int {
		return cmp.Or(cmp.Compare(p.topic, q.topic), cmp.Compare(p.number, q.number))
	})
	return partitions, share.UserData, err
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
	switch err = cmp.Or(err, codeError(response.ErrorCode)); {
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
	if err := m.sendLeave(ctx); err != nil {
		m.log.Debug("could not leave the group in order", "error", err.Error())
	}
}

func (m *member) sendLeave(ctx context.Context) error {
	response, err := ask[*kmsg.LeaveGroupResponse](ctx, m.coordinator.send, &kmsg.LeaveGroupRequest{
		Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instanceID()}},
	})
	return cmp.Or(err, codeError(response.ErrorCode))
}
