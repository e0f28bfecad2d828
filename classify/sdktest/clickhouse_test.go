package sdktest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/stretchr/testify/require"
)

func pingClickHouse(t *testing.T, protocol clickhouse.Protocol, addr string) error {
	t.Helper()
	conn, err := clickhouse.Open(&clickhouse.Options{
		Protocol: protocol,
		Addr:     []string{strings.TrimPrefix(addr, "http://")},
		Auth:     clickhouse.Auth{Username: "id", Password: "secret"},
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()
	return conn.Ping(t.Context())
}

// exceptionPacket is the native protocol's answer to a failed hello.
func exceptionPacket(code proto.Error, message string) []byte {
	var b proto.Buffer
	proto.ServerCodeException.Encode(&b)
	b.PutInt32(int32(code))
	b.PutString("DB::Exception")
	b.PutString(message)
	b.PutString("")  // the stack
	b.PutBool(false) // nothing nested
	return b.Buf
}

func TestClickHouse(t *testing.T) {
	for _, tc := range []struct {
		code                 proto.Error
		message, want, label string
	}{
		{proto.ErrAuthenticationFailed, "Authentication failed", authn, "516"},
		{proto.ErrAccessDenied, "Not enough privileges", authz, "497"},
		{proto.ErrUnknownTable, "Table does not exist", readFatal, "60"},
		{proto.ErrTypeMismatch, "Type mismatch", oursFatal, "53"},
		{proto.ErrMemoryLimitExceeded, "Memory limit exceeded", readRetry, "241"},
		{proto.ErrTooManyParts, "Too many parts (300)", readRetry, "252"},
		{proto.ErrTooManyParts, "Too many partitions for single INSERT block", oursFatal, "252_partitions"},
		{proto.ErrLogicalError, "Logical error", oursUnknown, "other"},
	} {
		label := "clickhouse_" + tc.label
		native := greet(t, exceptionPacket(tc.code, tc.message))
		expect(t, pingClickHouse(t, clickhouse.Native, native), tc.want, label)

		_, err := ch.Dial(t.Context(), ch.Options{Address: native, User: "id", Password: "secret"})
		expect(t, err, tc.want, label)

		body := fmt.Sprintf("Code: %d. DB::Exception: %s. (version 25.8)", tc.code, tc.message)
		expect(t, pingClickHouse(t, clickhouse.HTTP, answer(t, 500, body)), tc.want, label)
	}
	expect(t, pingClickHouse(t, clickhouse.HTTP, answer(t, 403, htmlPage)), authz, "http_403")
	expect(t, pingClickHouse(t, clickhouse.HTTP, answer(t, 502, "")), readRetry, "http_502")
	expect(t, pingClickHouse(t, clickhouse.Native, refusing(t)), readRetry, "connection_refused")
	expect(t, &clickhouse.OpError{Op: "Append", Err: &clickhouse.Exception{Code: 60}}, readFatal, "clickhouse_60")
	expect(t, proto.ErrUnknownDatabase, readFatal, "clickhouse_81")
}
