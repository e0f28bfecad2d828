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
	// leaveTimeout bounds the goodbye to the coordinator, after the last commit.
	// Without one, the group waits for the session timeout.
	leaveTimeout = 3 * time.Second
	// closeTimeout bounds the wait for sarama's goroutines once the grace period is
	// over. They end by themselves, but the pipeline will not wait.
	closeTimeout = 50 * time.Millisecond
)

// member is one call of Read: it joins the group, runs one session per generation,
// and leaves.
type member struct {
	*source
	out *pipeline.Output

	running context.Context // ends, with the reason, when no more is to be read
	stop    context.CancelCauseFunc
	asked   context.Context // Read's own: the pipeline has asked us to stop
	grace   context.Context // ends a grace period after asked
	life    context.Context // of every connection
	cut     context.CancelFunc

	client      *client
	coordinator *coordinator
	latest      atomic.Pointer[session] // no other may commit
	pulse       *coordinator            // for heartbeats, which must not wait for a commit
	stalls      stalls
	watchdogs   sync.WaitGroup // of every session
}

func newMember(ctx context.Context, s *source, out *pipeline.Output) *member {
	m := &member{source: s, out: out, asked: ctx, grace: out.DrainContext()}
	m.running, m.stop = context.WithCancelCause(ctx)
	m.life, m.cut = context.WithCancel(m.grace)
	m.coordinator = &coordinator{source: s, life: m.life}
	m.pulse = &coordinator{source: s, life: m.life}
	return m
}

// run returns why the member stopped. A topic has no end, so that is never nil.
func (m *member) run() error {
	defer m.cut()
	left := make(chan struct{})
	go func() {
		defer close(left)
		m.fail(m.takePart())
	}()

	<-m.running.Done()
	if s := m.latest.Load(); s != nil {
		<-s.drained
	}
	defer time.AfterFunc(leaveTimeout, m.cut).Stop()
	select {
	case <-left:
	case <-m.grace.Done():
		select {
		case <-left:
		case <-time.After(closeTimeout):
		}
	}
	return context.Cause(m.running)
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

// takePart returns a failure, or nil once running has ended and the group is left.
func (m *member) takePart() (err error) {
	if m.client, err = m.newClient(m.life); err != nil {
		return err
	}
	defer m.watchdogs.Wait() // closing the clients ends their requests
	defer m.client.close()
	defer m.pulse.close()
	defer m.coordinator.close()
	if err := m.reach(); err != nil {
		return err
	}
	consumer, err := sarama.NewConsumerGroupFromClient(m.group, m.client)
	if err != nil {
		return err
	}
	var watcher sync.WaitGroup
	watcher.Go(func() { m.watch(consumer.Errors()) })
	m.fail(m.consume(consumer))
	if err := consumer.Close(); err != nil {
		m.log.Debug("could not leave the group in order", "error", err.Error())
	}
	watcher.Wait()
	return nil
}

// reach fails at once if no broker answers, as dialling a sender does. A wrong
// address should not take an outage timeout to show.
func (m *member) reach() error {
	keep := context.AfterFunc(m.running, m.cut) // there is no group to leave yet
	defer keep()
	_, err := m.client.RefreshController()
	if err != nil && !errors.Is(err, sarama.ErrControllerNotAvailable) {
		return fault.JudgeEOF(nil, fmt.Errorf("connecting: %w", m.client.explain(err)))
	}
	return nil
}

// consume runs one session after the other, and returns why it stopped.
func (m *member) consume(consumer sarama.ConsumerGroup) error {
	var joining outage
	for m.running.Err() == nil {
		ctx, leave := context.WithCancel(m.running)
		s := newSession(m, leave)
		err := consumer.Consume(ctx, m.topics, s)
		leave()
		if err == nil {
			joining = outage{}
			if s.claimFailed() {
				wait.Sleep(m.running, retryPause)
			}
			continue
		}
		if m.running.Err() != nil {
			return context.Cause(m.running)
		}
		err = fmt.Errorf("joining group %q: %w", m.group, m.client.explain(err))
		if !mayPass(err) {
			return err
		}
		if joining.since.IsZero() {
			m.log.Warn("cannot join the group; retrying", "error", err.Error())
		}
		if err := joining.add(err, m.outage); err != nil {
			return err
		}
		if wait.Sleep(m.running, retryPause) {
			// After a lost connection, sarama would ask the same broker again.
			_ = m.client.RefreshCoordinator(m.group) // the next join reports its trouble
		}
	}
	return context.Cause(m.running)
}
