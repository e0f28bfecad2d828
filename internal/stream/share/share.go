// Package share keeps the books of a sender that several streams write through: whose records
// are pending, whose barriers have passed, and who is to blame when the sender fails.
//
// Each member has a ledger of its own, so it sees what looks like a sender of its own. Its records
// count as acknowledged when a barrier of the real sender has passed them. The latch stays
// absolute: when the real sender fails, every member's ledger latches.
//
// The package has no I/O, clock, lock or goroutine.
package share

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/latency"
	"github.com/pawl/pawl/internal/stream/lifecycle"
)

// Record is what is remembered of a pending record.
type Record struct {
	Member *Member
	Topic  string
	Since  time.Duration
}

// Member is one attempt of one stream.
type Member struct {
	Ledger       *ledger.Ledger[Record]
	Acknowledged uint64
	// Bytes and Latency describe the acknowledged records.
	Bytes   uint64
	Latency latency.Histogram
	// Wants is the topic of the record that it is waiting to send, if there is one.
	Wants string
	// Guard says whether it may still write. The group only keeps it.
	Guard func() error
	// Failed closes when the ledger has an error.
	Failed chan struct{}

	news  chan struct{}
	index int // in the group's members; -1 once it has left
}

// News returns a channel that closes when the member may no longer be busy.
func (m *Member) News() <-chan struct{} {
	if m.news == nil {
		m.news = make(chan struct{})
	}
	return m.news
}

func (m *Member) announce() {
	if m.news != nil {
		close(m.news)
		m.news = nil
	}
}

// Group is the members of one sender. It ends with its first failure.
type Group struct {
	members []*Member
	pending []*ledger.Entry[Record] // in the order in which the sender took them
	handing Record                  // the record that the sender may be taking right now
	failure error
}

// Join adds a member.
func (g *Group) Join(guard func() error) *Member {
	m := &Member{Ledger: ledger.New[Record](math.MaxInt, nil), Guard: guard, Failed: make(chan struct{}), index: len(g.members)}
	g.members = append(g.members, m)
	return m
}

// Leave removes m, which is not busy, and reports whether it was the last.
func (g *Group) Leave(m *Member) (empty bool) {
	if last := len(g.members) - 1; m.index >= 0 {
		g.members[m.index], g.members[last].index = g.members[last], m.index
		g.members, m.index = slices.Delete(g.members, last, last+1), -1
	}
	return len(g.members) == 0
}

// Err returns why the group has ended, or nil.
func (g *Group) Err() error { return g.failure }

// Hand notes that r is about to be offered to the sender. One record is offered at a time.
func (g *Group) Hand(r Record) { g.handing = r }

// Handed notes whether the sender took it. The error is the member's failure, if it has one.
func (g *Group) Handed(taken bool, size int) error {
	e := &ledger.Entry[Record]{Item: g.handing, Cost: size}
	m := e.Item.Member
	g.handing = Record{}
	if m.announce(); !taken {
		return m.Ledger.Err()
	}
	if err := m.Ledger.Offer(e); err != nil {
		g.Cut(m, err) // another of its sends has just given up, and this record is in nobody's books
		return err
	}
	g.pending = append(g.pending, e)
	return nil
}

// Pending returns how many records a barrier of the sender's would cover, if it were taken now.
func (g *Group) Pending() int { return len(g.pending) }

// Passed notes that such a barrier has passed n records, at now.
func (g *Group) Passed(n int, now time.Duration) {
	if g.failure != nil {
		return
	}
	for _, e := range g.pending[:n] {
		e.Item.Member.Ledger.Ack(e)
		e.Item.Member.Acknowledged++
		e.Item.Member.Bytes += uint64(e.Cost) //nolint:gosec // a length
		e.Item.Member.Latency.Observe(now - e.Item.Since)
		e.Item.Member.announce()
	}
	g.pending = slices.Delete(g.pending, 0, n)
}

// Busy reports whether the sender may yet write a record of m's.
func (g *Group) Busy(m *Member) bool {
	return g.failure == nil && (m.Ledger.Oldest() != nil || g.handing.Member == m)
}

// BusyMembers returns the busy members, perhaps some of them twice. It is asked before each write,
// so it goes through the pending records or through the members, whichever are fewer.
func (g *Group) BusyMembers() (busy []*Member) {
	if len(g.pending) >= len(g.members) {
		return slices.DeleteFunc(slices.Clone(g.members), func(m *Member) bool { return !g.Busy(m) })
	}
	for _, e := range g.pending {
		busy = append(busy, e.Item.Member)
	}
	if m := g.handing.Member; m != nil && g.failure == nil {
		busy = append(busy, m)
	}
	return busy
}

// Hole fails m alone, which has given up a record. What it sent before still drains.
func (m *Member) Hole(err error) error {
	if m.Ledger.Err() == nil {
		m.Ledger.Hole(err)
		close(m.Failed)
	}
	return m.Ledger.Err()
}

// writers returns the members that have a record for topic in the sender.
func (g *Group) writers(topic string) map[*Member]bool {
	found := map[*Member]bool{}
	for _, e := range g.pending {
		if e.Item.Topic == topic {
			found[e.Item.Member] = true
		}
	}
	if g.handing.Member != nil && g.handing.Topic == topic {
		found[g.handing.Member] = true
	}
	return found
}

// HoldsOthersBack reports whether a member that has nothing to do with topic is waiting.
func (g *Group) HoldsOthersBack(topic string) bool {
	writers := g.writers(topic)
	return slices.ContainsFunc(g.members, func(m *Member) bool {
		return !writers[m] && m.Wants != topic && (m.Wants != "" || g.Busy(m))
	})
}

// FailTopic ends the group for a failure of err.Topic. If one member was writing there, it is at
// fault. If several were, each resumes on a sender of its own, where the one at fault fails again.
func (g *Group) FailTopic(err *pawl.Error) {
	writers := g.writers(err.Topic)
	switch {
	case err.Topic == "":
		g.FailAll(err)
		return
	case len(writers) == 0: // an interceptor has changed the topic
		g.FailWriters(err)
		return
	}
	g.fail(err, func(m *Member) error {
		if writers[m] && len(writers) == 1 {
			return rewrap(err, &lifecycle.AtFault{Err: err.Err})
		}
		return rewrap(err, &lifecycle.Bystander{Err: err.Err, Suspect: writers[m]})
	})
}

// FailWriters ends the group, and has every busy member resume on a sender of its own. It is for
// trouble that cannot be traced to the writers of one topic.
func (g *Group) FailWriters(err *pawl.Error) {
	g.fail(err, func(m *Member) error { return rewrap(err, &lifecycle.Bystander{Err: err.Err, Suspect: g.Busy(m)}) })
}

// FailAll ends the group for a failure that no stream has caused, such as an outage. Those who
// were writing fail as they would have on senders of their own.
func (g *Group) FailAll(err *pawl.Error) {
	g.fail(err, func(m *Member) error {
		if g.Busy(m) {
			return err
		}
		return rewrap(err, &lifecycle.Bystander{Err: err.Err})
	})
}

var errCut = fault.Unavailable("sender_cut", errors.New("it was cut, so that another stream's records go no further"))

// Cut ends the group because the records of one member must not be written. That member fails
// with err. A sender cannot recall some records and keep the rest.
func (g *Group) Cut(member *Member, err error) {
	cut := &pawl.Error{Code: pawl.CodeProduceDataFailed, Partition: -1, Err: &lifecycle.Bystander{Err: errCut}}
	g.fail(cut, func(m *Member) error {
		if m == member {
			return err
		}
		return cut
	})
}

func (g *Group) fail(err error, failureOf func(*Member) error) {
	if g.failure != nil {
		return
	}
	for _, m := range g.members {
		failure := failureOf(m)
		_ = m.Hole(failure)
		m.Ledger.Latch(failure)
		m.announce()
	}
	g.failure, g.pending = err, nil
}

func rewrap(err *pawl.Error, cause error) *pawl.Error {
	wrapped := *err
	wrapped.Err = cause
	return &wrapped
}
