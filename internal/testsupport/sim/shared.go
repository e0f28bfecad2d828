package sim

import (
	"errors"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/stream/share"
)

const stallAge = 5 * time.Second

// sharedSender is a client that streams share, through the real core in package share.
type sharedSender struct {
	client *client
	books  share.Group

	following commit.Barrier
	covered   int
}

// join returns a share of the process's present sender.
func (p *process) join(guard func() error) sender {
	if p.group == nil || p.group.client.gone() {
		if p.group != nil {
			p.group.advance() // its members have yet to hear of it
		}
		g := &sharedSender{}
		g.client = newClient(p, g.guard)
		p.group = g
	}
	return &member{p.group, p.group.books.Join(guard)}
}

func (g *sharedSender) guard() error {
	for _, m := range g.books.BusyMembers() {
		if err := m.Guard(); err != nil {
			g.books.Cut(m, fault.WithCode(pawl.CodeProduceDataFailed, err))
			break
		}
	}
	return g.books.Err()
}

func (g *sharedSender) advance() {
	for g.books.Err() == nil && (g.following != nil || g.books.Pending() > 0) {
		if g.following == nil {
			g.covered, g.following = g.books.Pending(), g.client.barrier()
			g.client.p.after(stallAge, func() {})
		}
		if decided, err := outcome(g.following); !decided || err != nil {
			break
		}
		g.books.Passed(g.covered, 0)
		g.following = nil
	}
	if g.books.Err() != nil {
		_ = g.client.cut()
	} else if err, failed := errors.AsType[*pawl.Error](g.client.failure()); failed && errors.Is(err, errTimeout) {
		g.books.FailAll(err)
	} else if failed {
		g.books.FailTopic(err)
	} else if oldest := g.client.ledger.Oldest(); oldest != nil && g.client.p.now()-oldest.Item.since >= stallAge &&
		g.books.HoldsOthersBack(oldest.Item.stream.id) {
		g.client.p.w.note("a stalled topic is evicted")
		g.books.FailTopic(&pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: oldest.Item.stream.id, Err: errOutage})
		_ = g.client.cut()
	}
}

type member struct {
	group *sharedSender
	books *share.Member
}

func (m *member) offer(o outgoing) (bool, error) {
	if err := m.failure(); err != nil {
		return false, err
	}
	g := m.group
	g.books.Hand(share.Record{Member: m.books, Topic: o.stream.id})
	taken, err := g.client.offer(o)
	if err != nil {
		g.advance()
	}
	if m.books.Wants = ""; !taken {
		m.books.Wants = o.stream.id
	}
	return taken, g.books.Handed(taken, 1)
}

func (m *member) hole(err error)       { _ = m.books.Hole(err) }
func (m *member) failure() error       { return m.books.Ledger.Err() }
func (m *member) acknowledged() uint64 { return m.books.Acknowledged }

func (m *member) barrier() commit.Barrier {
	return barrier[share.Record]{m.books.Ledger, m.books.Ledger.Barrier()}
}

func (m *member) pending() int {
	if !m.group.books.Busy(m.books) {
		return 0
	}
	records, _ := m.books.Ledger.Pending()
	return records
}

func (m *member) cut() error {
	g := m.group
	if g.books.Busy(m.books) {
		g.books.Cut(m.books, errAborted)
	}
	if empty := g.books.Leave(m.books); empty || g.books.Err() != nil {
		_ = g.client.cut()
	}
	if m.books.Ledger.Accepted() == m.books.Acknowledged {
		return nil
	}
	return m.books.Ledger.Latched()
}
