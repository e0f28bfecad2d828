//go:build unix

package relay

import (
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// door is a listener that can hang up on every new connection.
type door struct {
	net.Listener
	shut atomic.Bool
}

func (d *door) listen(network, address string) (_ net.Listener, err error) {
	d.Listener, err = net.Listen(network, address)
	return d, err
}

func (d *door) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil || !d.shut.Load() {
			return conn, err
		}
		_ = conn.Close()
	}
}

// holdWrites freezes the broker from the next produce request until release is called.
func (b broker) holdWrites() (holding func() bool, release func()) {
	var held atomic.Bool
	released := make(chan struct{})
	b.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		held.Store(true)
		b.DropControl()
		select {
		case <-released:
		case <-b.tb.Context().Done():
		}
		return nil, nil, false
	})
	return held.Load, func() { close(released) }
}

func TestMissingTopicIsTerminalAndIsNotCreated(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t, kfake.AllowAutoTopicCreation())
	w.addOrders(file, 1, 1)
	output := w.run(3, b.relay(file, "--topic", "ordres")...)
	assert.Contains(t, output, `topic "ordres" does not exist`)
	assert.NotContains(t, output, "restart")
	assert.Nil(t, b.TopicInfo("ordres"))
	w.run(0, b.relay(file)...) // the typo has left no checkpoint to refuse this
}

func TestClusterThatIsDownAtTheStartIsRetried(t *testing.T) {
	t.Parallel()
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			var d door
			w, b := newWorkspace(t), newBroker(t, kfake.ListenFn(d.listen))
			w.addOrders(file, 1, 10)
			d.shut.Store(true)
			args := b.relay(file, "--engine", engine)
			assert.Contains(t, w.run(3, append(args, "--max-restarts", "0")...), "PRODUCE_DATA_FAILED")

			p := w.start(append(args, "--listen", "127.0.0.1:0")...)
			p.untilOutput("restarting")
			_, status := p.get("/status")
			assert.Contains(t, status, `"state": "restarting"`)
			d.shut.Store(false)
			assert.Regexp(t, `10 records .* \d+ restart`, p.exits(0))
			b.newReader().requireOrders(10)
		})
	}
}

func TestStayUpReportsATerminalFailure(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	w.addOrders(file, 1, 10)
	p := w.start(b.relay(file, "--follow", "--listen", "127.0.0.1:0", "--stay-up")...)
	p.untilCheckpoint(0, 10)
	code, _ := p.get("/healthz")
	assert.Equal(t, http.StatusOK, code)

	b.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	w.addOrders(file, 11, 20)
	p.untilOutput("staying up")
	code, _ = p.get("/healthz")
	assert.Equal(t, http.StatusServiceUnavailable, code)
	_, status := p.get("/status")
	assert.Contains(t, status, `"AUTH"`)
	_, metrics := p.get("/metrics")
	assert.Regexp(t, `(?m)^pawl_.*category="AUTH".* 1$`, metrics)

	p.signal(syscall.SIGTERM).exits(3)
	assert.Equal(t, 10, w.checkpointLine())
}

func TestSignalDrainsAndTheNextRunRepeatsNothing(t *testing.T) {
	t.Parallel()
	const lines = 120_000 // more than the sender's buffer holds
	w, b := newWorkspace(t), newBroker(t)
	w.addOrders(file, 1, lines)
	holding, release := b.holdWrites()
	p := w.start(b.relay(file, "--grace-period", "1m")...)
	p.until("it wrote", holding)
	p.signal(syscall.SIGINT).untilOutput("draining")
	release()
	p.exits(128 + int(syscall.SIGINT))
	require.Equal(t, b.count(), w.checkpointLine())

	w.run(0, b.relay(file)...)
	assert.Zero(t, b.newReader().requireOrders(lines))
}

func TestStopThatCannotDrainIsAFailure(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	w.addOrders(file, 1, 10)
	holding, _ := b.holdWrites()
	p := w.start(b.relay(file, "--follow", "--grace-period", "200ms")...)
	p.until("it wrote", holding)
	assert.Contains(t, p.signal(syscall.SIGTERM).exits(3), "unconfirmed")
	assert.Less(t, w.checkpointLine(), 10)

	b = newBroker(t)
	holding, _ = b.holdWrites()
	p = w.start(b.relay(file, "--follow", "--grace-period", "1h")...)
	p.until("it wrote", holding)
	p.signal(syscall.SIGTERM).untilOutput("draining")
	p.until("a later signal ended it", func() bool { return p.cmd.Process.Signal(syscall.SIGTERM) != nil })
	p.exits(killed)
}

func TestFailedPipeIsNotRetried(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	b.holdWrites()
	w.stdin = strings.NewReader(order(1))
	output := w.run(3, b.relay("-", "--delivery-timeout", "500ms")...)
	assert.Contains(t, output, "1 unconfirmed")
	assert.NotContains(t, output, "restart")
}
