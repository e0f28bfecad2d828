package sdktest

import (
	"net"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
)

// postgres returns an address that answers a startup message and hangs up.
func postgres(t *testing.T, replies ...pgproto3.BackendMessage) string {
	t.Helper()
	return serve(t, func(conn net.Conn) {
		backend := pgproto3.NewBackend(conn, conn)
		if _, err := backend.ReceiveStartupMessage(); err != nil {
			return
		}
		for _, reply := range replies {
			backend.Send(reply)
		}
		_ = backend.Flush()
	})
}

func TestPostgres(t *testing.T) {
	connect := func(hosts string) (*pgconn.PgConn, error) {
		return pgconn.Connect(t.Context(), "postgres://id:secret@"+hosts+"/db?sslmode=disable")
	}
	rejecting := func(state string) string {
		return postgres(t, &pgproto3.ErrorResponse{Severity: "FATAL", Code: state})
	}
	for _, tc := range []struct{ hosts, want, code string }{
		{rejecting("28P01"), authn, "postgres_28P01"},
		{rejecting("28000"), unspecified, "postgres_28000"},
		{rejecting("3D000"), readFatal, "postgres_3D000"},
		{rejecting("53300"), readRetry, "postgres_class_53"},
		{refusing(t), readRetry, "connection_refused"},
		{refusing(t) + "," + rejecting("28P01"), authn, "postgres_28P01"},
		{postgres(t), readRetry, "eof"},
	} {
		_, err := connect(tc.hosts)
		assert.Contains(t, expect(t, err, tc.want, tc.code).Target, "127.0.0.1")
	}

	expect(t, &pgconn.PgError{Code: "0A000", Routine: "RevalidateCachedQuery"}, oursRetry, "postgres_cached_plan")
	expect(t, &pgconn.PgError{Code: "0A000"}, oursFatal, "postgres_class_0A")

	_, err := pgconn.ParseConfig("postgres://id:secret@127.0.0.1/db?sslmode=perhaps")
	expect(t, err, oursFatal, "postgres_configuration")

	conn, err := connect(postgres(t, &pgproto3.AuthenticationOk{}, &pgproto3.ReadyForQuery{TxStatus: 'I'}))
	require.NoError(t, err)
	// The call that loses the connection gets a bare EOF, as a file would give.
	lost := conn.Ping(t.Context())
	expect(t, lost, oursUnknown, "unknown")
	expect(t, classify.WithEvidence(lost, classify.Evidence{Code: "postgres_08006"}), readRetry, "postgres_class_08")
	<-conn.CleanupDone()
	expect(t, conn.Ping(t.Context()), readRetry, "postgres_connection_lost")
	expect(t, pgconn.ErrConnClosed, readRetry, "postgres_connection_lost")
}
