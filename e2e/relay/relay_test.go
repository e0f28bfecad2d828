//go:build unix

package relay

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

func TestFirstCommandOfTheREADME(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	example, err := filepath.Abs("../../examples/orders.jsonl")
	require.NoError(t, err)
	for _, sent := range []string{": 100 records", ": 0 records"} {
		output := w.run(0, "relay", example, "--topic", "orders", "--embedded", "--verify")
		assert.Contains(t, output, sent)
		assert.Contains(t, output, "100 lines, 0 missing, 0 duplicates")
		assert.Equal(t, 2, strings.Count(output, "\n"), "no log and no progress: %s", output)
	}
	assert.Equal(t, "pawl version v1.2.3\n", w.run(0, "--version"))
}

func TestCheckpointBelongsToOneFileTopicAndCluster(t *testing.T) {
	t.Parallel()
	w, b, other := newWorkspace(t), newBroker(t, kfake.SeedTopics(1, "other")), newBroker(t, kfake.ClusterID("other"))
	w.addOrders(file, 1, 10)
	w.addOrders("orders.csv", 1, 10)
	w.run(0, b.relay(file)...)

	for _, args := range [][]string{
		b.relay("orders.csv", "--stream", "orders"), b.relay(file, "--topic", "other", "--stream", "orders"), other.relay(file),
	} {
		assert.Contains(t, w.run(3, args...), "pawl streams remove orders")
	}
	assert.Equal(t, 10, b.count())
	assert.Zero(t, other.count())

	for _, sent := range []string{": 10 records", ": 0 records"} { // without --stream, each gets a checkpoint of its own
		assert.Contains(t, w.run(0, b.relay("orders.csv")...), sent)
		assert.Contains(t, w.run(0, b.relay("orders.csv", "--topic", "other")...), sent)
		assert.Contains(t, w.run(0, b.relay(file, "--topic", "other")...), sent)
	}

	moved := newBroker(t) // the same cluster id at another address
	assert.Contains(t, w.run(0, moved.relay(file)...), ": 0 records")

	w.run(0, "streams", "remove", "orders")
	w.run(0, other.relay(file)...)
	other.newReader().requireOrders(10)
}

func TestReplacedFileIsRefusedAndTheWayOutWorks(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	w.addOrders(file, 1, 10)
	w.run(0, b.relay(file)...)
	w.write("new", order(1)+"\n")
	w.addOrders("new", 11, 30)
	require.NoError(t, os.Rename(w.path("new"), w.path(file)))

	assert.Contains(t, w.run(3, b.relay(file)...), "--accept-loss goes on")
	assert.Equal(t, 10, b.count())
	assert.Contains(t, w.run(0, b.relay(file, "--accept-loss", "--verify")...), "21 lines, 0 missing, 0 duplicates; not checked: 1 earlier rotated file")
	assert.Equal(t, 1, b.newReader().requireOrders(30))
}

func TestEmbeddedBrokerIsLockedAndKnowsWhenItWasWiped(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.addOrders(file, 1, 10)
	args := []string{"relay", file, "--topic", topic, "--embedded"}
	first := w.start(append(args, "--follow", "--verify")...)
	first.untilCheckpoint(0, 10)
	assert.Contains(t, w.run(3, args...), "another process is using")
	assert.Contains(t, first.signal(syscall.SIGINT).exits(0), "10 lines, 0 missing")

	require.NoError(t, os.RemoveAll(w.path(".pawl/broker")))
	assert.Contains(t, w.run(3, args...), "its checkpoint is for destination")
}

func TestVerifyFindsMissingLines(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t, kfake.SeedTopics(1, topic))
	w.addOrders(file, 1, 10)
	w.run(0, b.relay(file)...)
	require.NoError(t, b.DeleteRecords(topic, 0, 3))
	w.run(0, b.relay(file, "--stream", "other")...) // another stream's copies do not count

	output := w.run(3, b.relay(file, "--verify")...)
	assert.Contains(t, output, "10 lines, 3 missing, 0 duplicates")
	assert.Contains(t, output, "line 1, 2, 3;")
}

func TestBadLinesStopTheRunOrBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			w, b := newWorkspace(t), newBroker(t, kfake.BrokerConfigs(map[string]string{"message.max.bytes": "100000"}))
			large := func(n int) string { return fmt.Sprintf(`{"order":0,"secret":%q}`, strings.Repeat("x", n)) }
			bad := map[string]string{"line 2": `{"secret":1}`, "line 3": large(2 << 20), "line 4": large(200_000)}
			w.write(file, strings.Join([]string{order(1), bad["line 2"], bad["line 3"], bad["line 4"], order(2)}, "\n"))
			args := b.relay(file, "--key", "order", "--engine", engine)

			output := w.run(3, args...)
			assert.Contains(t, output, `line 2 is at fault: the key field "order" is missing`)
			assert.Equal(t, 1, w.checkpointLine())

			output += w.run(0, append(args, "--dead-letter", "dead.jsonl", "--verify")...)
			assert.Regexp(t, "2 lines, 0 missing, .* 3 more in the dead-letter file", output)
			assert.NotContains(t, output, "secret")
			b.newReader().requireOrders(2)

			letters, err := os.ReadFile(w.path("dead.jsonl"))
			require.NoError(t, err)
			kept := map[string]string{}
			for line := range strings.Lines(string(letters)) {
				var letter struct {
					At    string
					Value []byte
				}
				require.NoError(t, json.Unmarshal([]byte(line), &letter))
				kept[letter.At] = string(letter.Value)
			}
			assert.Equal(t, bad, kept)
		})
	}
}

func TestRecordLimitCanBeRaised(t *testing.T) {
	t.Parallel()
	for _, engine := range engines {
		w := newWorkspace(t)
		w.write(file, strings.Repeat("x", 10<<20))
		args := []string{"relay", file, "--topic", topic, "--embedded", "--engine", engine, "--verify"}
		assert.Contains(t, w.run(3, args...), "line 1 is at fault: the line is longer")
		assert.Contains(t, w.run(0, append(args, "--max-record-bytes", "11000000")...), "1 line, 0 missing")
	}
}

func TestFollowThroughRotationsLiveAndWhileDown(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	rotate := func(day int) string {
		name := fmt.Sprint(file, "-2026010", day)
		require.NoError(t, os.Rename(w.path(file), w.path(name)))
		return name
	}
	args := b.relay(file, "--checkpoint-interval", "10ms", "--rotation-wait", "100ms")
	w.addOrders(file, 1, 10)
	p := w.start(append(args, "--follow")...)
	p.untilCheckpoint(0, 10)
	w.addOrders(rotate(1), 11, 20)
	w.addOrders(file, 21, 30)
	p.untilCheckpoint(1, 10)
	p.signal(syscall.SIGTERM).exits(0)

	w.addOrders(rotate(2), 31, 40)
	w.addOrders(file, 41, 50)
	rotate(3)
	w.addOrders(file, 51, 60)
	assert.Contains(t, w.run(0, append(args, "--verify")...), "60 lines, 0 missing, 0 duplicates\n")
	assert.Zero(t, b.newReader().requireOrders(60))
}

func TestAbsentFileIsAMistakeUnlessItsCheckpointWasRotated(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	w.addOrders("orders-2025.jsonl", 1, 1)
	assert.Contains(t, w.run(2, b.relay(file)...), "cannot read the input")

	w.addOrders(file, 1, 2)
	w.run(0, b.relay(file)...)
	w.addOrders(file, 3, 4)
	require.NoError(t, os.Rename(w.path(file), w.path(file+".1")))
	assert.Contains(t, w.run(0, b.relay(file)...), ": 2 records")
}

func TestPipes(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	w.stdin = strings.NewReader(order(1) + "\r\n" + order(2))
	assert.Regexp(t, `: 2 records [^,]*$`, w.run(0, b.relay("-")...), "no checkpoint is claimed")
	assert.Contains(t, w.run(2, b.relay("-", "--verify")...), "a pipe")

	require.NoError(t, syscall.Mkfifo(w.path("fifo"), 0o600))
	fifo, err := os.OpenFile(w.path("fifo"), os.O_RDWR, 0)
	require.NoError(t, err)
	defer fifo.Close()
	p := w.start(b.relay("fifo", "--follow")...) // a signal is no normal end even so
	_, err = fifo.WriteString(order(3) + "\nhalf a line")
	require.NoError(t, err)
	p.until("the line arrived", func() bool { return b.count() == 3 })
	p.signal(syscall.SIGTERM).exits(128 + int(syscall.SIGTERM))

	assert.Zero(t, b.newReader().requireOrders(3))
	assert.NoDirExists(t, w.stateFolder())
}
