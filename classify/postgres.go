//nolint:errorlint // A rule reads one error; the walk does the unwrapping.
package classify

const postgresPackage = "github.com/jackc/pgx/v5/pgconn"

var (
	postgresConnectError = typeName{postgresPackage, "ConnectError"}
	postgresConfigError  = typeName{postgresPackage, "ParseConfigError"}
)

// postgresStates holds SQLSTATEs, and the two-character classes that apply to
// the rest.
var postgresStates = newTable(map[class][]string{
	authentication: {"28P01"},
	refused:        {"28000"}, // no such role, or no line in pg_hba.conf
	authorization:  {"42501"},
	readFatal:      {"3D000", "3F000", "42P01", "57P04", "XX001", "XX002"},       // missing, dropped or corrupt
	readRetriable:  {"08", "40", "53", "57", "55P03", "55006", "25006", "25P03"}, // 55006: a slot in use; 25006: a standby; 25P03: idle for too long
	readUnknown:    {"58", "XX000"},
	oursUnknown:    {"57014", "25P02"}, // a timeout or our own cancel; an earlier error
	oursFatal:      {"0A", "22", "23", "42"},
})

func postgresRule(n *node) decision {
	if e, ok := n.err.(interface{ SQLState() string }); ok {
		// After a change of schema, pgx drops the prepared statement and the next try passes.
		if e.SQLState() == "0A000" && n.stringField("Routine") == "RevalidateCachedQuery" {
			return oursRetriable.as("postgres_cached_plan")
		}
		return postgresState(e.SQLState())
	}
	switch {
	case n.typ == postgresConfigError:
		return oursFatal.as("postgres_configuration")
	case n.text == "conn closed": // pgconn.ErrConnClosed
		return readRetriable.as("postgres_connection_lost")
	}
	return undecided
}

func postgresState(state string) decision {
	if len(state) != 5 {
		return undecided
	}
	return postgresStates.decide(state, "postgres_"+state).
		or(postgresStates.decide(state[:2], "postgres_class_"+state[:2])).
		or(oursUnknown.as("postgres_other"))
}
