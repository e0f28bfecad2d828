// Package wal reads a logical replication stream in pgoutput's protocol 1, which
// carries committed transactions only.
//
// It has its own parser, which works in place. The usual one, pglogrepl's, allocates for every column, and
// takes 2.3 µs for a row of 50 where this one takes 0.2.
package wal

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// LSN is a position in the write-ahead log.
type LSN uint64

func (lsn LSN) String() string { return fmt.Sprintf("%X/%X", uint32(lsn>>32), uint32(lsn)) }

// ParseLSN is the reverse of String.
func ParseLSN(text string) (LSN, error) {
	var high, low uint32
	_, err := fmt.Sscanf(text, "%X/%X", &high, &low)
	return LSN(high)<<32 | LSN(low), err
}

// Scan reads a query's result.
func (lsn *LSN) Scan(text any) (err error) {
	*lsn, err = ParseLSN(fmt.Sprint(text))
	return err
}

var (
	// ErrEnded means that the server ended the stream, as it does when it shuts down.
	ErrEnded = errors.New("the server ended the replication stream")
	// ErrNoPublication means that the log holds changes from when a publication did not exist.
	ErrNoPublication = errors.New("the publication did not exist when these changes were made")
)

const (
	readBufferBytes = 256 << 10
	shortReadBytes  = 32 << 10
	readPause       = time.Millisecond
	writeTimeout    = 30 * time.Second
)

// Config returns a copy of config for a replication connection.
func Config(config *pgconn.Config) *pgconn.Config {
	config = config.Copy()
	config.RuntimeParams["replication"] = "database"
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &bufferedConn{conn, bufio.NewReaderSize(&pacedReader{reader: conn}, readBufferBytes)}, nil
	}
	return config
}

// bufferedConn lies beneath TLS, whose reads are all short.
type bufferedConn struct {
	net.Conn
	buffer *bufio.Reader
}

func (c *bufferedConn) Read(b []byte) (int, error) { return c.buffer.Read(b) }

// pacedReader lets input gather for a moment after a short read. The server writes each
// message by itself, and waking up for each costs both sides more than the message does.
type pacedReader struct {
	reader io.Reader
	next   time.Time
}

func (p *pacedReader) Read(b []byte) (int, error) {
	time.Sleep(time.Until(p.next))
	n, err := p.reader.Read(b)
	if n < shortReadBytes {
		p.next = time.Now().Add(readPause)
	}
	return n, err
}

// Stream is a replication connection that is streaming. One goroutine calls Next and
// SetDeadline; the other methods are safe beside it.
type Stream struct {
	conn     net.Conn
	frontend *pgproto3.Frontend

	received  atomic.Uint64 // the server has sent everything before it
	confirmed atomic.Uint64 // the server may forget everything before it
	writing   sync.Mutex
}

// Start takes conn over, and streams the transactions that commit at or after from.
func Start(ctx context.Context, conn *pgconn.PgConn, slot string, publications []string, from LSN) (*Stream, error) {
	quoted := make([]string, len(publications))
	for i, name := range publications {
		quoted[i] = pgx.Identifier{name}.Sanitize()
	}
	names := strings.ReplaceAll(strings.Join(quoted, ","), "'", "''")
	conn.Frontend().Send(&pgproto3.Query{String: fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL %s (proto_version '1', publication_names '%s', messages 'true')",
		pgx.Identifier{slot}.Sanitize(), from, names)})
	err := conn.Frontend().Flush()
	for started := false; err == nil && !started; {
		var reply pgproto3.BackendMessage
		reply, err = conn.ReceiveMessage(ctx)
		if refusal, refused := reply.(*pgproto3.ErrorResponse); refused {
			err = pgconn.ErrorResponseToPgError(refusal)
		}
		_, started = reply.(*pgproto3.CopyBothResponse)
	}
	if err != nil {
		return nil, err
	}
	raw, err := conn.Hijack() // a PgConn cannot write while another goroutine reads
	if err != nil {
		return nil, err
	}
	return &Stream{conn: raw.Conn, frontend: raw.Frontend}, nil
}

// Message is a message of pgoutput, or a keepalive.
type Message struct {
	// LSN is where the change was logged. For a keepalive, it is how far the server has read.
	LSN LSN
	// Data is nil for a keepalive, and valid until the next call of Next.
	Data []byte
}

// SetDeadline makes Next return os.ErrDeadlineExceeded at t, after which it can be called again.
func (s *Stream) SetDeadline(t time.Time) error { return s.conn.SetReadDeadline(t) }

// Next returns the next message.
func (s *Stream) Next() (Message, error) {
	for {
		received, err := s.frontend.Receive()
		if err != nil {
			return Message{}, err
		}
		switch m := received.(type) {
		case *pgproto3.CopyData:
			return s.unwrap(m.Data)
		case *pgproto3.ErrorResponse:
			if m.Code == "42704" {
				return Message{}, fmt.Errorf("%w: %s", ErrNoPublication, m.Message)
			}
			return Message{}, pgconn.ErrorResponseToPgError(m)
		case *pgproto3.NoticeResponse:
			if m.Code == "55000" && m.Routine == "LoadPublications" { // since PostgreSQL 18, which then skips the changes
				return Message{}, fmt.Errorf("%w: %s", ErrNoPublication, m.Message)
			}
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return Message{}, ErrEnded
		}
	}
}

func (s *Stream) unwrap(data []byte) (_ Message, err error) {
	const logData, keepalive = 'w', 'k'
	in := input{rest: data}
	kind, lsn, _ := in.byte(), LSN(in.uint64()), in.take(8)
	if kind == logData && len(in.rest) > 8 {
		return Message{LSN: lsn, Data: in.rest[8:]}, nil
	}
	wantsReply := in.byte() != 0
	if kind != keepalive || in.bad {
		return Message{}, ErrMalformed
	}
	if s.received.Store(uint64(lsn)); wantsReply {
		// A server that shuts down waits until we have flushed all that it sent, which
		// takes Kafka and the store. If we name no flushed position, it goes by the
		// received one instead, and leaves the slot where it is.
		err = s.writeStatus(0, false)
	}
	return Message{LSN: lsn}, err
}

// Confirm lets the slot advance to lsn.
func (s *Stream) Confirm(lsn LSN) error {
	s.confirmed.Store(uint64(lsn))
	return s.writeStatus(lsn, false)
}

// Ping shows the server that we are alive, and asks it for a keepalive.
func (s *Stream) Ping() error { return s.writeStatus(LSN(s.confirmed.Load()), true) }

func (s *Stream) writeStatus(flushed LSN, wantReply bool) error {
	status := []byte{'r'}
	for _, n := range []uint64{max(s.received.Load(), uint64(flushed)), uint64(flushed), uint64(flushed), uint64(time.Since(epoch).Microseconds())} {
		status = binary.BigEndian.AppendUint64(status, n)
	}
	if status = append(status, 0); wantReply {
		status[len(status)-1] = 1
	}
	return s.write(&pgproto3.CopyData{Data: status}, writeTimeout)
}

func (s *Stream) write(m pgproto3.FrontendMessage, timeout time.Duration) error {
	encoded, err := m.Encode(nil)
	if err != nil {
		return err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.conn.SetWriteDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err = s.conn.Write(encoded)
	return err
}

// Close ends the stream, once Next has returned. It waits up to a second for the server
// to hang up, which shows that it has read the last confirmation and released the slot.
func (s *Stream) Close() {
	if s.write(&pgproto3.Terminate{}, time.Second) == nil && s.SetDeadline(time.Now().Add(time.Second)) == nil {
		_, _ = io.Copy(io.Discard, s.conn)
	}
	_ = s.conn.Close() // nothing is left to lose
}
