package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/testsupport/testlog"
)

// background is a command line that runs beside the test.
type background struct {
	t      *testing.T
	log    testlog.Log
	cancel context.CancelFunc
	ended  chan struct{}
}

func startPawl(t *testing.T, args string) *background {
	ctx, cancel := context.WithCancel(t.Context())
	b := &background{t: t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(b.ended)
		exit.Execute(ctx, newRootCommand(), strings.Fields(args), &b.log, &b.log)
	}()
	t.Cleanup(func() { <-b.ended })
	return b
}

func (b *background) until(what string, holds func() bool) {
	b.t.Helper()
	if !assert.Eventually(b.t, holds, time.Minute, 10*time.Millisecond, what) {
		b.t.Fatal(b.log.With(""))
	}
}

// get returns the status code and the body of one of the routes of --listen, or 0 before they are served.
func (b *background) get(route string) (int, string) {
	serving := b.log.With("serving /status")
	if len(serving) == 0 {
		return 0, ""
	}
	_, address, _ := strings.Cut(strings.TrimSpace(serving[0]), "address=")
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address + route)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func TestStandbyTakesOverFromARelayThatStops(t *testing.T) {
	broker, flags := newBroker(t, "a\nb\n")
	sent := func(n int64) func() bool {
		return func() bool { return broker.PartitionInfo("t", 0).HighWatermark == n }
	}
	args := "relay in --follow --standby --listen 127.0.0.1:0" + flags
	first := startPawl(t, args)
	first.until("the first has sent the file", sent(2))
	second := startPawl(t, args)
	second.until("the second stands by", func() bool {
		_, status := second.get("/status")
		return strings.Contains(status, `"standby"`)
	})
	ready, _ := first.get("/readyz")
	assert.Equal(t, http.StatusOK, ready)

	first.cancel()
	<-first.ended
	input, err := os.OpenFile("in", os.O_APPEND|os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = input.WriteString("c\n")
	require.NoError(t, errors.Join(err, input.Close()))
	second.until("the second has sent the rest", sent(3))
	second.cancel()
	<-second.ended
	assert.Len(t, second.log.With("1 record acknowledged"), 1)
}

func TestUserWhoMayNotWriteTakesNoStream(t *testing.T) {
	describe := kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: "t", Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationDescribe, Allow: true}
	elsewhere := kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: "other", Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationWrite, Allow: true}
	_, flags := newBroker(t, "a\n", kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "writer", "pw"), kfake.User("PLAIN", "reader", "pw", describe, elsewhere))
	t.Setenv("PAWL_SASL_PASSWORD", "pw")
	relay := "relay in" + flags + "--sasl-mechanism PLAIN --sasl-user "
	pawl(t, exit.OK, relay+"writer")
	_, stderr := pawl(t, exit.Failure, relay+"reader")
	assert.Contains(t, stderr, "grant this user Write")
	stdout, _ := pawl(t, exit.OK, "streams show in")
	assert.Regexp(t, `epoch: +1\n`, stdout)
}

func TestUnlimitedRestartsWaitForTheTopic(t *testing.T) {
	broker, flags := newBroker(t, "a\n")
	relay := startPawl(t, "relay in --max-restarts -1"+flags+"--topic late")
	relay.until("it has missed the topic", func() bool { return len(relay.log.With("does not exist")) > 0 })
	require.NoError(t, broker.CreateTopic("late", 1, nil))
	relay.until("it has finished", func() bool { return len(relay.log.With("in finished: 1 record")) > 0 })
}

func TestFollowingRelayHasNoLimitOnRestartsUnlessOneIsGiven(t *testing.T) {
	_, flags := newBroker(t, "a\n")
	for limit, want := range map[string]string{"": `"restarts_left": -1`, "--max-restarts 10": `"restarts_left": 10`} {
		relay := startPawl(t, "relay in --follow --listen 127.0.0.1:0"+flags+limit)
		relay.until(want, func() bool {
			_, status := relay.get("/status")
			return strings.Contains(status, want)
		})
		relay.cancel()
		<-relay.ended
	}
}
