package wal

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// script is a connection whose reads give its parts, with a timeout after each.
type script struct {
	net.Conn
	parts   [][]byte
	written bytes.Buffer
}

func (c *script) Read(b []byte) (int, error) {
	switch {
	case len(c.parts) == 0:
		return 0, io.EOF
	case len(c.parts[0]) == 0:
		c.parts = c.parts[1:]
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(b, c.parts[0])
	c.parts[0] = c.parts[0][n:]
	return n, nil
}

func (c *script) Write(b []byte) (int, error)      { return c.written.Write(b) }
func (c *script) SetWriteDeadline(time.Time) error { return nil }

func streamOf(parts ...[]byte) (*Stream, *script) {
	conn := &script{parts: parts}
	return &Stream{conn: conn, frontend: pgproto3.NewFrontend(conn, conn)}, conn
}

func encoded(t *testing.T, m pgproto3.BackendMessage) []byte {
	data, err := m.Encode(nil)
	require.NoError(t, err)
	return data
}

// framed returns a message of the replication protocol, with an LSN and then rest.
func framed(t *testing.T, kind byte, lsn uint64, rest ...byte) []byte {
	return encoded(t, &pgproto3.CopyData{Data: append(binary.BigEndian.AppendUint64([]byte{kind}, lsn), rest...)})
}

func TestAStatusFlushesOnlyWhatHasBeenConfirmed(t *testing.T) {
	s, conn := streamOf(slices.Concat(framed(t, 'k', 500, make([]byte, 9)...), framed(t, 'k', 900, append(make([]byte, 8), 1)...)))
	status := func() (receivedFlushedAppliedReply [4]uint64) {
		data := conn.written.Next(5 + 34)[5:]
		require.EqualValues(t, 'r', data[0])
		return [4]uint64{binary.BigEndian.Uint64(data[1:]), binary.BigEndian.Uint64(data[9:]), binary.BigEndian.Uint64(data[17:]), uint64(data[33])}
	}
	m, err := s.Next()
	require.NoError(t, err)
	assert.Equal(t, Message{LSN: 500}, m)
	assert.Zero(t, conn.written.Len())

	require.NoError(t, s.Ping())
	assert.Equal(t, [4]uint64{500, 0, 0, 1}, status())
	require.NoError(t, s.Confirm(99))
	assert.Equal(t, [4]uint64{500, 99, 99, 0}, status())
	_, err = s.Next()
	require.NoError(t, err)
	assert.Equal(t, [4]uint64{900, 0, 0, 0}, status(), "the reply that a keepalive asks for")
	require.NoError(t, s.Ping())
	assert.Equal(t, [4]uint64{900, 99, 99, 1}, status())
}

func TestAMessageThatIsCutAnywhereComesWholeOrNotAtAll(t *testing.T) {
	whole := framed(t, 'w', 7, append(make([]byte, 16), "change"...)...)
	for cut := range len(whole) {
		s, _ := streamOf(whole[:cut], whole[cut:])
		_, err := s.Next()
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		m, err := s.Next()
		require.NoError(t, err)
		assert.Equal(t, Message{LSN: 7, Data: []byte("change")}, m)

		s, _ = streamOf(whole[:cut])
		_, _ = s.Next() // the timeout
		_, err = s.Next()
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}
}

func TestWhatEndsAStream(t *testing.T) {
	next := func(data []byte) error {
		s, _ := streamOf(append(encoded(t, &pgproto3.NoticeResponse{Code: "01000"}), data...))
		_, err := s.Next()
		return err
	}
	assert.Equal(t, &pgconn.PgError{Code: "57P01"}, next(encoded(t, &pgproto3.ErrorResponse{Code: "57P01"})))
	assert.ErrorIs(t, next(encoded(t, &pgproto3.ErrorResponse{Code: "42704"})), ErrNoPublication)
	assert.ErrorIs(t, next(encoded(t, &pgproto3.NoticeResponse{Code: "55000", Routine: "LoadPublications"})), ErrNoPublication)
	assert.ErrorIs(t, next(encoded(t, &pgproto3.CopyDone{})), ErrEnded)
	for _, short := range [][]byte{encoded(t, &pgproto3.CopyData{}), framed(t, 'k', 1, make([]byte, 8)...), framed(t, 'w', 1, make([]byte, 16)...), framed(t, 'x', 1, make([]byte, 20)...)} {
		assert.ErrorIs(t, next(short), ErrMalformed)
	}
}
