package group

import (
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func staticMember(instance string, topics ...string) spec {
	return spec{topics: topics, tune: func(c *sarama.Config) {
		c.Consumer.Group.InstanceId, c.Consumer.Group.Session.Timeout = instance, 4*time.Minute
	}}
}

// ignoreNewTopics makes the broker, like Kafka, start no rebalance for a static member that comes back with other topics.
func (w *world) ignoreNewTopics() {
	before := map[string][]kmsg.JoinGroupRequestProtocol{}
	w.ControlKey(kmsg.JoinGroup.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		if join := r.(*kmsg.JoinGroupRequest); join.MemberID == "" && before[*join.InstanceID] != nil {
			join.Protocols = before[*join.InstanceID]
		} else {
			before[*join.InstanceID] = join.Protocols
		}
		return nil, nil, false
	})
	w.ControlKey(kmsg.LeaveGroup.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		delete(before, *r.(*kmsg.LeaveGroupRequest).Members[0].InstanceID)
		return nil, nil, false
	})
}

func TestStaticFollowerComesBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, after []string }{
		"with the same topics": {[]string{input}, []string{input}},
		"with one more":        {[]string{input}, []string{input, spare}},
		"with one fewer":       {[]string{input, spare}, []string{input}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.ignoreNewTopics()
			w.write(1)
			leader := w.join(staticMember("leader", input))
			leader.untilCommitted(all(1))
			follower := w.join(staticMember("follower", c.before...))
			follower.until("it had begun", func() bool { return follower.status().Position != "" })
			follower.stop()
			generation := w.GroupInfo(groupID).Epoch

			w.write(1)
			require.NoError(t, w.client().ProduceSync(t.Context(), &kgo.Record{Topic: spare, Value: []byte("spare")}).FirstErr())
			follower = w.join(staticMember("follower", c.after...))
			follower.untilCommitted(all(2))
			want := values(0, 2)
			if slices.Contains(c.after, spare) {
				want["spare"] = 1
				follower.until("it had read its new topic", func() bool { return w.GroupInfo(groupID).Commits[spare][0].Offset == 1 })
			}
			assert.Equal(t, slices.Equal(c.before, c.after), generation == w.GroupInfo(groupID).Epoch, "only a change costs a rebalance")
			follower.stop()
			leader.stop()
			assert.Equal(t, want, w.found(output))
			assert.Empty(t, follower.log.With("cannot join the group"))
		})
	}
}
