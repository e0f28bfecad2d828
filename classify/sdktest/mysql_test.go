package sdktest

import (
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
)

// mysqlRefusal is the packet of an error, which a server may send in place of its greeting.
func mysqlRefusal(number uint16, state string) []byte {
	body := append(binary.LittleEndian.AppendUint16([]byte{0xff}, number), "#"+state+"refused"...)
	return append([]byte{byte(len(body)), 0, 0, 0}, body...)
}

func TestMySQL(t *testing.T) {
	connect := func(address string) error {
		config := mysql.NewConfig()
		config.Net, config.Addr, config.Logger = "tcp", address, new(mysql.NopLogger)
		connector, err := mysql.NewConnector(config)
		require.NoError(t, err)
		db := sql.OpenDB(connector)
		defer db.Close()
		return db.PingContext(t.Context())
	}
	for _, tc := range []struct {
		number            uint16
		state, want, code string
	}{
		{1045, "28000", authn, "mysql_1045"},
		{1130, "HY000", unspecified, "mysql_1130"},
		{1142, "42000", authz, "mysql_1142"},
		{1049, "42000", readFatal, "mysql_1049"},
		{1040, "08004", readRetry, "mysql_1040"},
		{1226, "42000", readRetry, "mysql_1226"},
		{1290, "HY000", readRetry, "mysql_1290"},
		{1053, "08S01", readRetry, "mysql_class_08"},
		{1213, "40001", readRetry, "mysql_class_40"},
		{1064, "42000", oursFatal, "mysql_class_42"},
		{1105, "HY000", oursUnknown, "mysql_other"},
	} {
		expect(t, connect(greet(t, mysqlRefusal(tc.number, tc.state))), tc.want, tc.code)
	}
	expect(t, connect(refusing(t)), readRetry, "connection_refused")
	expect(t, connect(greet(t, nil)), readRetry, "mysql_connection_lost")
	expect(t, driver.ErrBadConn, readRetry, "sql_connection_lost")
	expect(t, mysql.ErrNoTLS, readFatal, "mysql_no_tls")
	expect(t, classify.WithEvidence(mysql.ErrMalformPkt, classify.Evidence{Code: "mysql_1045"}), authn, "mysql_1045")

	_, badDSN := mysql.ParseDSN("id:secret@tcp(127.0.0.1)")
	for _, err := range []error{badDSN, mysql.ErrUnknownPlugin, mysql.ErrCleartextPassword, mysql.ErrNativePassword, mysql.ErrOldPassword} {
		expect(t, err, oursFatal, "mysql_configuration")
	}
}
