package group

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
)

const (
	// leaveTimeout bounds the request to leave the group, after the last commit.
	// Without one, the group waits for the session timeout.
	leaveTimeout = 3 * time.Second
	// closeTimeout bounds the wait for sarama's goroutines once the grace period is
	// over. They end by themselves, and the pipeline expects Read to return now.
	closeTimeout = 50 * time.Millisecond
)

// member is one call of Read: it joins the group, runs one session per generation,
// and leaves.
type member struct {
	*source
	out *pipeline.Output

	runCtx     context.Context // ends, with the reason, when no more is to be read
	stop       context.CancelCauseFunc
	sourceCtx  context.Context // Read's own, which ends when the pipeline asks the source to stop
	drainCtx   context.Context // ends a grace period after sourceCtx
	connCtx    context.Context // every connection is closed when it ends
	disconnect context.CancelFunc

	client      *client
	coordinator *coordinator
	latest      atomic.Pointer[session]  // the only session that may commit
	heartbeats  *coordinator             // a second connection, so that heartbeats never wait for a commit
	nextTopics  atomic.Pointer[[]string] // what the next session reads
	stalls      stalls
	monitors    sync.WaitGroup // the heartbeat and probe goroutines of every session

	// For reportStatus.
	retrying retrying
	lag      atomic.Int64
}

func newMember(ctx context.Context, s *source, out *pipeline.Output) *member {
	m := &member{source: s, out: out, sourceCtx: ctx, drainCtx: out.DrainContext()}
	m.runCtx, m.stop = context.WithCancelCause(ctx)
	m.connCtx, m.disconnect = context.WithCancel(m.drainCtx)
	m.coordinator = &coordinator{source: s, connCtx: m.connCtx}
	m.heartbeats = &coordinator{source: s, connCtx: m.connCtx}
	out.GuardWrites(m.guardWrite)
	return m
}

// run returns why the member stopped. A topic has no end, so that is never nil.
func (m *member) run() error {
	defer m.disconnect()
	var reporter sync.WaitGroup
	defer reporter.Wait()
	reporter.Go(m.reportStatus)
	left := make(chan struct{})
	go func() {
		defer close(left)
		m.fail(m.runInGroup())
	}()

	<-m.runCtx.Done()
	if s := m.latest.Load(); s != nil {
		<-s.drained
	}
	defer time.AfterFunc(leaveTimeout, m.disconnect).Stop()
	select {
	case <-left:
	case <-m.drainCtx.Done():
		select {
		case <-left:
		case <-time.After(closeTimeout):
		}
	}
	return context.Cause(m.runCtx)
}

func (m *member) failure(err error) *pawl.Error { return fault.Wrap(pawl.CodeSourceFailed, err) }

// fail stops the member, if this is its first failure.
func (m *member) fail(err error) {
	if err != nil {
		m.stop(m.failure(err))
	}
}

// failAt is fail for an error of one partition.
func (m *member) failAt(p partition, err error) {
	failure := m.failure(err)
	failure.Topic, failure.Partition = p.topic, p.number
	m.stop(failure)
}

// runInGroup returns a failure, or nil once runCtx has ended and the group is left.
func (m *member) runInGroup() (err error) {
	if m.client, err = m.newClient(m.connCtx); err != nil {
		return err
	}
	defer m.monitors.Wait() // closing the clients ends their requests
	defer m.client.close()
	defer m.heartbeats.close()
	defer m.coordinator.close()
	if err := m.checkBrokers(); err != nil {
		return err
	}
	if _, err := m.findTopics(m.runCtx); err != nil {
		return err
	}
	consumer, err := sarama.NewConsumerGroupFromClient(m.group, m.client)
	if err != nil {
		return err
	}
	var watcher sync.WaitGroup
	watcher.Go(func() { m.watchErrors(consumer.Errors()) })
	m.fail(m.consume(consumer))
	if err := consumer.Close(); err != nil {
		m.log.Debug("could not leave the group in order", "error", err.Error())
	}
	watcher.Wait()
	return nil
}

// checkBrokers fails at once if no broker answers, as dialling a sender does. A wrong
// address should not take an outage timeout to show.
func (m *member) checkBrokers() error {
	stopWatching := context.AfterFunc(m.runCtx, m.disconnect) // there is no group to leave yet
	defer stopWatching()
	_, err := m.client.RefreshController()
	if err != nil && !errors.Is(err, sarama.ErrControllerNotAvailable) {
		return fault.JudgeEOF(nil, m.client.ports.Explain(m.runCtx, m.brokers, fmt.Errorf("connecting: %w", m.client.withCause(err))))
	}
	return nil
}

// consume runs one session after the other, and returns why it stopped.
func (m *member) consume(consumer sarama.ConsumerGroup) error {
	var joining outage
	for m.runCtx.Err() == nil {
		ctx, stopReading := context.WithCancel(m.runCtx)
		s := newSession(m, stopReading)
		err := consumer.Consume(ctx, s.topics, s)
		stopReading()
		if m.runCtx.Err() == nil {
			if err := s.settleWrites(); err != nil {
				m.stop(err)
				break
			}
		}
		if err == nil {
			joining = outage{}
			if s.claimFailed() {
				wait.Sleep(m.runCtx, retryPause)
			}
			continue
		}
		if m.runCtx.Err() != nil {
			return context.Cause(m.runCtx)
		}
		err = fmt.Errorf("joining group %q: %w", m.group, m.client.withCause(err))
		if !isTransient(err) {
			return err
		}
		m.retrying.join.Store(new(err))
		if joining.since.IsZero() {
			m.log.Warn("cannot join the group; retrying", "error", err.Error())
		}
		if err := joining.add(err, m.outage); err != nil {
			return err
		}
		if wait.Sleep(m.runCtx, retryPause) {
			// After a lost connection, sarama would ask the same broker again.
			_ = m.client.RefreshCoordinator(m.group) // the next join reports any error
			if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
				_, _ = m.findTopics(m.runCtx) // a deleted topic may no longer be wanted
			}
		}
	}
	return context.Cause(m.runCtx)
}
