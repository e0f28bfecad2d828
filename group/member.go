package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
)

const (
	// leaveTimeout bounds the request to leave the group, after the last commit.
	leaveTimeout = 3 * time.Second
	// reportInterval is the pause between two reports to the stream's status.
	reportInterval = 500 * time.Millisecond
)

// member is one call of Read: it joins the group, runs one session per generation, and leaves.
type member struct {
	*settings
	source *source
	out    *pipeline.Output

	runCtx    context.Context // ends, with the reason, when no more is to be read
	stop      context.CancelCauseFunc
	sourceCtx context.Context // Read's own, which ends when the pipeline asks the source to stop
	drainCtx  context.Context // ends a grace period after sourceCtx, and every connection with it

	client      *kgo.Client // for the partitions' leaders
	coordinator *coordinator
	heartbeats  *coordinator // a second connection, so that heartbeats never wait for a commit

	// These pass from one session to the next.
	id           string // empty until the coordinator has given one
	userData     []byte // the balance strategy's
	shareChecked bool   // see checkOldShare
	topics       []string
	stalls       stalls
	diverged     map[partition]storedOffset // where a leader's log differs from what was read

	latest atomic.Pointer[session] // the only session that may commit
	lag    atomic.Int64
	// retrying has the last error of each kind of request, from its failure until one succeeds.
	retrying struct {
		join, heartbeat, fetch, commit, discovery atomic.Pointer[error]
	}
}

func newMember(ctx context.Context, s *source, out *pipeline.Output) *member {
	m := &member{settings: s.settings, source: s, out: out, sourceCtx: ctx, drainCtx: out.DrainContext(), stalls: stalls{}}
	m.diverged = map[partition]storedOffset{}
	m.runCtx, m.stop = context.WithCancelCause(ctx)
	m.coordinator = &coordinator{settings: s.settings, connCtx: m.drainCtx}
	m.heartbeats = &coordinator{settings: s.settings, connCtx: m.drainCtx}
	out.GuardWrites(m.guardWrite)
	return m
}

// run returns why the member stopped. A topic has no end, so that is never nil.
func (m *member) run() (err error) {
	if m.client, err = m.newClient(m.drainCtx); err != nil {
		return err
	}
	defer m.client.Close()
	defer m.heartbeats.close()
	defer m.coordinator.close()
	var reporter sync.WaitGroup
	defer reporter.Wait()
	reporter.Go(m.reportStatus)

	if err = m.checkBrokers(); err == nil {
		err = m.findTopics(m.runCtx)
	}
	if err == nil {
		err = m.consume()
	}
	m.fail(noPartition, err)
	m.leave()
	return context.Cause(m.runCtx)
}

// fail stops the member, unless it has stopped already.
func (m *member) fail(p partition, err error) {
	m.stop(&pawl.Error{Code: pawl.CodeSourceFailed, Topic: p.topic, Partition: p.number, Err: err})
}

// checkBrokers fails at once if no broker answers, as dialling a sender does. A wrong
// address should not take an outage timeout to show.
func (m *member) checkBrokers() error {
	_, ports, err := m.tether(m.runCtx)
	if err != nil {
		return err
	}
	for range m.brokers { // each try begins with another
		if _, err = describe(m.runCtx, m.client.Request, []string{}); err == nil {
			return nil
		}
	}
	return fault.JudgeEOF(nil, ports.Explain(m.runCtx, m.brokers, fmt.Errorf("connecting: %w", sarama.Wrap(sarama.ErrOutOfBrokers, err))))
}

// consume runs one session after the other, until runCtx ends or it returns a failure.
func (m *member) consume() error {
	var joining outage
	for notBefore := time.Now(); wait.Sleep(m.runCtx, time.Until(notBefore)); {
		notBefore = time.Now().Add(retryPause)
		a, err := m.join(m.runCtx, m.topics)
		if err == nil {
			err = newSession(m, a).run()
		}
		if err == nil || isRebalance(err) || m.runCtx.Err() != nil {
			joining = outage{}
			continue
		}
		if err = fmt.Errorf("joining group %q: %w", m.group, err); !isTransient(err) {
			return err
		}
		if m.retrying.join.Swap(&err) == nil {
			m.log.Warn("cannot join the group; retrying", "error", err.Error())
		}
		if err := joining.add(err, m.outage); err != nil {
			return err
		}
		if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
			_ = m.findTopics(m.runCtx) // a deleted topic may no longer be wanted
		}
	}
	return m.runCtx.Err()
}

// reportStatus keeps the status current while the member runs. It asks no broker, so that it
// goes on when they are silent.
func (m *member) reportStatus() {
	for r := &m.retrying; wait.Sleep(m.runCtx, reportInterval); {
		status := pipeline.SourceStatus{LagRecords: m.lag.Load()}
		if err := cmp.Or(r.join.Load(), r.heartbeat.Load(), r.fetch.Load()); err != nil {
			status.Waiting, status.Retrying = (*err).Error(), fault.JudgeEOF(nil, *err)
		} else if err := r.commit.Load(); err != nil {
			status.Retrying = fault.Wrap(pawl.CodeCheckpointFailed, fault.JudgeEOF(nil, *err))
		}
		if err := r.discovery.Load(); err != nil {
			status.Retrying = cmp.Or(status.Retrying, fault.JudgeEOF(nil, *err))
			if errors.Is(*err, ErrTopicsLeftOut) {
				status.Waiting, status.Incomplete = (*err).Error(), true
			}
		}
		m.out.Report(status)
	}
}
