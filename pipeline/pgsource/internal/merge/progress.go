// Package merge decides how a table's snapshot joins the stream of changes, and what a
// position may claim. It has no I/O, clock or goroutine.
//
// A reader selects a chunk of rows, notes which transactions its query could see, and then
// writes a watermark to the log. When the watermark comes by, the stream has sent every
// transaction that the query saw. It may also have sent some that the query did not see:
// those that committed in between, and those that were in the log before they became
// visible, as while they wait for a standby. The rows that they touched are stale, and
// are left out. Every other row is as it is at the watermark, so it is sent there.
//
// That needs the keys of every change that a chunk may have missed. A [Window] keeps them from
// the moment at which the reader starts, and [Read] first waits for the transactions that
// were writing to the table by then.
package merge

// Place is where a change lies in the log. The changes of one transaction come in the
// order of their LSNs, and the rows of one COPY can share an LSN.
type Place struct {
	Commit uint64 `json:"commit"`
	LSN    uint64 `json:"lsn"`
	Index  uint32 `json:"index"` // among the changes at LSN
}

// covers reports whether the change at other is this one, or before it in the same transaction.
func (p Place) covers(other Place) bool {
	return p.Commit == other.Commit && (other.LSN < p.LSN || other.LSN == p.LSN && other.Index <= p.Index)
}

// Progress is how much of the log has been sent. It changes after a send, never before.
type Progress struct {
	// LSN is the end of a commit, or a keepalive's position between two transactions.
	// Every transaction that committed before it has been sent.
	LSN uint64
	// Partial is the last change that has been sent of the next transaction, if any has.
	Partial Place

	resumed Place // Partial, as the last attempt left it
	at      Place // of the change in hand
	open    bool
}

// Resume returns the progress of a stream that goes on from a position.
func Resume(lsn uint64, partial Place) Progress {
	return Progress{LSN: lsn, Partial: partial, resumed: partial}
}

// At returns the place of the change in hand.
func (p *Progress) At() Place { return p.at }

// InTransaction reports whether a transaction has begun and not ended.
func (p *Progress) InTransaction() bool { return p.open }

// Keepalive takes in how far the server has read. Inside a transaction, that can be past its commit.
func (p *Progress) Keepalive(lsn uint64) {
	if !p.open {
		p.reach(lsn)
	}
}

// Begin opens the transaction whose commit record starts at commit.
func (p *Progress) Begin(commit uint64) { p.open, p.at = true, Place{Commit: commit} }

// Change calls send for the next change, unless an earlier attempt has sent it.
func (p *Progress) Change(lsn uint64, send func() error) error {
	if lsn == p.at.LSN {
		p.at.Index++
	} else {
		p.at.LSN, p.at.Index = lsn, 0
	}
	if p.resumed.covers(p.at) {
		return nil
	}
	if err := send(); err != nil {
		return err
	}
	p.Partial = p.at
	return nil
}

// Commit closes the transaction, and reports whether an earlier attempt had begun it.
func (p *Progress) Commit(end uint64) (resumed bool) {
	p.open = false
	p.reach(end)
	return p.at.Commit == p.resumed.Commit
}

func (p *Progress) reach(lsn uint64) {
	if p.LSN = max(p.LSN, lsn); p.LSN > p.Partial.Commit {
		p.Partial = Place{}
	}
}
