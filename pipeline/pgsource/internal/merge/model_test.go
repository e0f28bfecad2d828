package merge

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// The model is a database with concurrent writers, its log, a stream that crashes and whose sends
// fail, and a topic. Every call of the reader lets the others take some steps.

const (
	keys      = 6
	chunkKeys = 2
	gone      = -1 // the value of a key that has no row
)

type record struct {
	key, value int
	lsn        uint64
}

type transaction struct {
	xid     uint32
	changes []record
	reader  int    // for a watermark, whose it is
	commit  uint64 // 0 while it is open
}

type modelChunk struct {
	saw  Visibility
	rows []record
	end  int
}

type checkpoint struct {
	lsn     uint64
	partial Place
	cursor  int
}

type model struct {
	t      *testing.T
	random *rand.Rand
	calm   bool

	end     uint64
	nextXID uint32
	table   map[int]int    // as queries see it
	writing []*transaction // open, or committed and not yet visible
	log     []*transaction

	progress Progress
	next     int // in log
	step     int // in that transaction: 0 before its begin
	cursor   int // the first key that the snapshot has not sent
	reader   int // the one that runs, or 0
	readers  int
	readFrom int
	window   Window[struct{}]
	chunks   []modelChunk
	stored   checkpoint

	topic []record
}

var errStopped = errors.New("stopped")

func (m *model) lsn() uint64 { m.end += 8; return m.end - 8 }

func (m *model) commit(tx *transaction) {
	tx.commit = m.lsn()
	m.log = append(m.log, tx)
}

// write takes one step of some writer. A row stays locked until its transaction is visible.
func (m *model) write() {
	i := m.random.IntN(3)
	if i >= len(m.writing) {
		if !m.calm {
			m.writing = append(m.writing, &transaction{xid: m.nextXID})
			m.nextXID++
		}
		return
	}
	switch tx, key := m.writing[i], m.random.IntN(keys); {
	case tx.commit != 0 && m.random.IntN(6) == 0:
		for _, c := range tx.changes {
			m.table[c.key] = c.value
		}
		m.writing = slices.Delete(m.writing, i, i+1)
	case tx.commit != 0:
	case m.calm || m.random.IntN(3) == 0:
		m.commit(tx)
	case !slices.ContainsFunc(m.writing, func(other *transaction) bool {
		return other != tx && slices.ContainsFunc(other.changes, func(c record) bool { return c.key == key })
	}):
		c := record{key: key, lsn: m.lsn()}
		if c.value = int(c.lsn); m.random.IntN(4) == 0 {
			c.value = gone
		}
		tx.changes = append(tx.changes, c)
	}
}

func (m *model) send(r record) error {
	if !m.calm && m.random.IntN(25) == 0 {
		return errStopped
	}
	m.topic = append(m.topic, r)
	return nil
}

func (m *model) store() { m.stored = checkpoint{m.progress.LSN, m.progress.Partial, m.cursor} }

func (m *model) restart() {
	m.progress, m.cursor, m.reader, m.step = Resume(m.stored.lsn, m.stored.partial), m.stored.cursor, 0, 0
	for m.next = 0; m.next < len(m.log) && m.log[m.next].commit < m.stored.lsn; {
		m.next++
	}
}

// follow hands the stream one message.
func (m *model) follow() {
	if m.next == len(m.log) {
		m.progress.Keepalive(m.end)
		return
	}
	tx := m.log[m.next]
	if m.step > 0 && m.random.IntN(4) == 0 {
		m.progress.Keepalive(tx.commit + 8)
		return
	}
	var err error
	switch m.step++; {
	case m.step == 1:
		m.progress.Begin(tx.commit)
		var oldest *Visibility
		if len(m.chunks) > 0 {
			oldest = &m.chunks[0].saw
		}
		m.window.Begin(tx.xid, oldest)
	case m.step-2 < len(tx.changes):
		c := tx.changes[m.step-2]
		err = m.progress.Change(c.lsn, func() error {
			if tx.reader != 0 {
				return m.watermark(tx.reader)
			}
			m.window.Touch([]byte{byte(c.key)}, struct{}{})
			return m.send(c)
		})
	default:
		m.progress.Commit(tx.commit + 8)
		m.next, m.step = m.next+1, 0
	}
	if err != nil {
		m.store() // an attempt marks its position as it ends
		m.restart()
	}
}

func (m *model) watermark(reader int) error {
	if reader != m.reader {
		return nil
	}
	c := m.chunks[0]
	sent, err := Send(&m.window, Chunk[struct{}, record]{Saw: c.saw, Fits: func(struct{}) bool { return true },
		Rows: func(yield func([]byte, record) bool) {
			for _, r := range c.rows {
				if !yield([]byte{byte(r.key)}, r) {
					return
				}
			}
		}}, func(_ []byte, r record) error { return m.send(r) })
	if sent {
		m.chunks, m.cursor = m.chunks[1:], c.end
	}
	return err
}

// others lets all but the reader take some steps.
func (m *model) others() error {
	reader := m.reader
	for range m.random.IntN(12) {
		switch n := m.random.IntN(100); {
		case n < 45:
			m.write()
		case n < 93:
			m.follow()
		case n < 99:
			m.store()
		case !m.calm:
			m.restart()
		}
	}
	if m.reader != reader {
		return errStopped
	}
	return nil
}

func (m *model) LogEnd() (uint64, error) { end := m.end; return end, m.others() }
func (m *model) Pause() error            { return m.others() }

func (m *model) Writers(among []string) (writers []string, _ error) {
	for _, tx := range m.writing {
		if name := strconv.Itoa(int(tx.xid)); len(tx.changes) > 0 && (among == nil || slices.Contains(among, name)) {
			writers = append(writers, name)
		}
	}
	return writers, m.others()
}

func (m *model) Chunk(lsn uint64) (last bool, _ error) {
	c := modelChunk{saw: Visibility{Next: m.nextXID}, end: m.readFrom + chunkKeys}
	for _, tx := range m.writing {
		c.saw.Open = append(c.saw.Open, tx.xid)
	}
	for ; m.readFrom < c.end; m.readFrom++ {
		if value := m.table[m.readFrom]; value != gone {
			c.rows = append(c.rows, record{m.readFrom, value, lsn})
		}
	}
	err := m.others()
	m.chunks = append(m.chunks, c)
	return c.end == keys, err
}

func (m *model) Watermark() error {
	m.commit(&transaction{xid: m.nextXID, reader: m.reader, changes: []record{{lsn: m.lsn()}}})
	m.nextXID++
	return m.others()
}

func (m *model) run() {
	for round := 0; round < 60 || m.cursor < keys || len(m.writing) > 0 || m.next < len(m.log); round++ {
		require.Less(m.t, round, 10_000, "the stream does not end")
		m.calm = round >= 40
		if round >= 5 && m.reader == 0 && m.cursor < keys && !m.progress.InTransaction() {
			m.readers++
			m.reader, m.readFrom, m.window, m.chunks = m.readers, m.cursor, Window[struct{}]{}, nil
			_ = Read(m) // a restart ends it, and the next round starts another
		}
		_ = m.others()
	}
}

func TestTheTopicEndsAsTheTable(t *testing.T) {
	for seed := range uint64(3000) {
		// The transactions' ids wrap around during the run.
		m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), end: 8, nextXID: 1<<32 - 20, table: map[int]int{}}
		byOffset, byLSN, highest := map[int]int{}, map[int]int{}, map[int]uint64{}
		for key := range keys {
			m.table[key], byOffset[key], byLSN[key] = 0, gone, gone
		}
		m.run()
		for _, r := range m.topic {
			if byOffset[r.key] = r.value; r.lsn > highest[r.key] {
				byLSN[r.key], highest[r.key] = r.value, r.lsn
			}
		}
		if !maps.Equal(m.table, byOffset) || !maps.Equal(m.table, byLSN) {
			t.Fatalf("seed %d: the table is %v, the topic by offset %v, and by LSN %v", seed, m.table, byOffset, byLSN)
		}
		for _, tx := range m.log {
			for _, c := range tx.changes {
				if tx.reader == 0 && !slices.Contains(m.topic, c) {
					t.Fatalf("seed %d: lost the change %v", seed, c)
				}
			}
		}
	}
}
