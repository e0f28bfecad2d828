package pgsource

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// serverFacts are the settings that capture depends on.
type serverFacts struct {
	version                      int
	role, database, walLevel     string
	maxSenders, maxSlots, unused int
	senderTimeout                time.Duration
	standbys                     standbyNames
	uncheckedText                bool // the database's text may be any bytes
	moneyDecimals                int32
}

// losesAddedTables reports whether the server may never send the changes of a table that is added to
// a publication while a transaction writes to it.
func (f serverFacts) losesAddedTables() bool {
	return f.version%10000 < map[int]int{15: 13, 16: 9, 17: 5}[f.version/10000]
}

func loadServerFacts(ctx context.Context, db *sharedConn) (f serverFacts, _ error) {
	var timeoutMillis int64
	err := db.scan(ctx, "read the server's settings", `SELECT current_setting('server_version_num')::int, current_user, current_database(),
		current_setting('wal_level'), current_setting('max_wal_senders')::int, current_setting('max_replication_slots')::int,
		current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
		(SELECT setting::bigint FROM pg_settings WHERE name = 'wal_sender_timeout'),
		current_setting('synchronous_standby_names'), current_setting('server_encoding') = $1, scale(1::money::numeric)`, []any{uncheckedEncoding},
		&f.version, &f.role, &f.database, &f.walLevel, &f.maxSenders, &f.maxSlots, &f.unused, &timeoutMillis, &f.standbys, &f.uncheckedText, &f.moneyDecimals)
	f.senderTimeout = time.Duration(timeoutMillis) * time.Millisecond
	switch {
	case err != nil:
		return f, err
	case f.version < 150000:
		return f, setupErrorf("the server is PostgreSQL %d, and capture needs 15 or later", f.version/10000)
	case f.walLevel != "logical":
		return f, setupErrorf("wal_level is %s; run: ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL", f.walLevel)
	case f.maxSenders == 0:
		return f, setupErrorf("max_wal_senders is 0; run: ALTER SYSTEM SET max_wal_senders = 10; and restart PostgreSQL")
	}
	return f, nil
}

// standbyNames is the setting synchronous_standby_names.
type standbyNames string

var standbyName = regexp.MustCompile(`"((?:[^"]|"")*)"|[^\s,()"]+`)

// include reports whether the server would take a replication connection of this name for a synchronous standby.
func (n standbyNames) include(application string) bool {
	return slices.ContainsFunc(standbyName.FindAllStringSubmatch(string(n), -1), func(m []string) bool {
		name := cmp.Or(strings.ReplaceAll(m[1], `""`, `"`), m[0])
		return name == "*" || strings.EqualFold(name, application)
	})
}

// check refuses to be a synchronous standby: commits would wait for Kafka, and no longer for a real
// standby. A stream that has run keeps trying, since a cluster's manager may set "*" for a while.
func (n standbyNames) check(s server, firstStart bool) error {
	if !n.include(s.config.RuntimeParams["application_name"]) {
		return nil
	}
	err := fmt.Errorf("synchronous_standby_names is %q, which makes pawl a synchronous standby that commits wait for; with the names of "+
		"the real standbys, run: ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (NAME, NAME)'; SELECT pg_reload_conf();", n)
	if firstStart {
		return setupErrorf("%w", err)
	}
	return retriable("postgres_synchronous", err)
}

// slotState is a row of pg_replication_slots.
type slotState struct {
	exists           bool
	database, plugin string
	activePID        uint32
	confirmed        wal.LSN
	invalid          string // why it is, or ""
	failover         bool
}

func loadSlot(ctx context.Context, db *sharedConn, name string) (s slotState, _ error) {
	err := db.scan(ctx, "look for the slot", `SELECT true, coalesce(database, ''), coalesce(plugin, ''), coalesce(active_pid, 0),
		coalesce(confirmed_flush_lsn, '0/0')::text,
		coalesce(to_jsonb(s)->>'invalidation_reason', CASE wal_status WHEN 'lost' THEN 'wal_removed' END, ''), to_jsonb(s) @> '{"failover": true}'
		FROM pg_replication_slots s WHERE slot_name = $1`,
		[]any{name}, &s.exists, &s.database, &s.plugin, &s.activePID, &s.confirmed, &s.invalid, &s.failover)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return s, err
}

// Records start at multiples of 8, and so do the positions that PostgreSQL gives a slot. The source confirms
// the byte before a position, which lets the server forget the same changes. That signs the slot:
// if it is ahead of the checkpoint and signed, then the store has lost a write, and no change is missing.
func signed(lsn wal.LSN) wal.LSN { return lsn - 1 }
func isSigned(lsn wal.LSN) bool  { return lsn%8 == 7 }

func unsigned(lsn wal.LSN) wal.LSN {
	if isSigned(lsn) {
		return lsn + 1
	}
	return lsn
}

// checkOwner refuses a slot that cannot be this stream's.
func (s slotState) checkOwner(name, database string) error {
	if s.exists && (s.database != database || s.plugin != "pgoutput") {
		return setupErrorf("slot %s is not a pgoutput slot of database %s, so it is someone else's; name another slot", name, database)
	}
	return nil
}

// check refuses a slot that cannot give every change after from. The server would
// start from wherever the slot is, without a word.
func (s slotState) check(name string, from position, facts serverFacts) error {
	if err := s.checkOwner(name, facts.database); err != nil {
		return err
	}
	switch {
	case !s.exists && from.LSN != 0:
		return gapErrorf("slot %s does not exist; it was dropped, or a failover or a restore left it behind", name)
	case !s.exists && facts.unused <= 0:
		return setupErrorf("all %d replication slots are taken; drop one with SELECT pg_drop_replication_slot('NAME'); "+
			"or run: ALTER SYSTEM SET max_replication_slots = %d; and restart PostgreSQL", facts.maxSlots, facts.maxSlots+5)
	case s.invalid != "":
		return gapErrorf("the server has invalidated slot %s (%s); if it fell too far behind, raise max_slot_wal_keep_size", name, s.invalid)
	case from.LSN != 0 && s.confirmed > from.LSN && !isSigned(s.confirmed):
		return gapErrorf("slot %s is at %s, ahead of the checkpoint at %s; it was made again or read by another program, "+
			"or the checkpoint is an old copy", name, s.confirmed, from.LSN)
	}
	return nil
}

// reclaimSlot ends the connection that an earlier holder of the stream has left on the slot. If that
// process is frozen or its host is lost, the server would keep the slot for wal_sender_timeout.
//
// The slot is this stream's if its checkpoint has passed the checks. Without one it may be another
// stream's, and a connection of another role or name is another program's.
func reclaimSlot(ctx context.Context, db *sharedConn, slot string, pid uint32, from position) error {
	if from.LSN != 0 {
		var free bool
		err := db.scan(ctx, "end the slot's earlier connection", `SELECT coalesce((
			SELECT CASE WHEN usename = session_user AND application_name = current_setting('application_name')
				THEN pg_terminate_backend(pid, 5000) ELSE false END
			FROM pg_stat_activity JOIN pg_replication_slots ON pid = active_pid WHERE slot_name = $1), true)`, []any{slot}, &free)
		if free || err != nil && sqlState(err) != stateNoPrivilege {
			return err
		}
	}
	return retriable("postgres_slot_in_use", fmt.Errorf("slot %s is in use by PostgreSQL's process %d; each stream needs a slot of its own, "+
		"and a lost connection holds it for up to wal_sender_timeout", slot, pid))
}

// createSlot waits for the transactions that are open. With a server that has failover
// slots, it makes one, or turns an existing slot into one.
func createSlot(ctx context.Context, conn *pgconn.PgConn, name string, s slotState, facts serverFacts) error {
	hasFailover := facts.version >= 170000
	var command string
	switch {
	case !s.exists && hasFailover:
		command = "CREATE_REPLICATION_SLOT %s LOGICAL pgoutput (SNAPSHOT 'nothing', FAILOVER true)"
	case !s.exists:
		command = "CREATE_REPLICATION_SLOT %s LOGICAL pgoutput (SNAPSHOT 'nothing')"
	case hasFailover && !s.failover:
		command = "ALTER_REPLICATION_SLOT %s (FAILOVER true)"
	default:
		return nil
	}
	_, err := conn.Exec(ctx, fmt.Sprintf(command, sqlname.Quote(name))).ReadAll()
	return serverError("create the slot", err)
}

// history says which log a server has, and where that ends.
type history struct {
	id       string
	timeline int32
	end      wal.LSN
}

// ask runs a command of the replication protocol, which gives one row of two columns or more.
func ask(ctx context.Context, conn *pgconn.PgConn, command string) (row [][]byte, _ error) {
	results, err := conn.Exec(ctx, command).ReadAll()
	if err == nil && (len(results) == 0 || len(results[0].Rows) == 0 || len(results[0].Rows[0]) < 2) {
		err = wal.ErrMalformed
	}
	if err != nil {
		return nil, err
	}
	return results[0].Rows[0], nil
}

// checkHistory refuses a server whose log does not lead through from.
func checkHistory(ctx context.Context, conn *pgconn.PgConn, from position) (system history, _ error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	row, err := ask(ctx, conn, "IDENTIFY_SYSTEM")
	if err == nil {
		var end string
		_, err = fmt.Sscan(string(bytes.Join(row, []byte(" "))), &system.id, &system.timeline, &end)
		err = cmp.Or(err, system.end.Scan(end))
	}
	switch {
	case sqlState(err) == stateSyntax:
		return system, poolerError(err) // it has dropped the request for replication
	case err != nil || from.LSN == 0:
		return system, serverError("identify the server", err)
	case system.id != from.System:
		return system, gapErrorf("this server is system %s, and the checkpoint belongs to system %s; correct the address, "+
			"unless the database was restored from a dump or upgraded", system.id, from.System)
	case system.timeline == from.Timeline && system.end < from.end():
		return system, gapErrorf("the server's log ends at %s, before the checkpoint at %s; it was restored from a backup", system.end, from.end())
	case system.timeline == from.Timeline:
		return system, nil
	}
	var forks string
	if system.timeline > from.Timeline {
		if row, err = ask(ctx, conn, fmt.Sprint("TIMELINE_HISTORY ", system.timeline)); err != nil {
			return system, serverError("read the timeline's history", err)
		}
		forks = string(row[1])
	}
	switch fork, found := timelineEnd(forks, from.Timeline); {
	case !found:
		return system, gapErrorf("the server is on timeline %d, which does not descend from the checkpoint's timeline %d; "+
			"correct the address if this is a former primary", system.timeline, from.Timeline)
	case fork < from.end():
		return system, gapErrorf("timeline %d forked at %s, before the checkpoint at %s, so Kafka may hold changes that the database has lost",
			system.timeline, fork, from.end())
	}
	return system, nil
}

// timelineEnd finds where a timeline was left in a history file, whose lines are "TIMELINE LSN REASON".
func timelineEnd(history string, timeline int32) (_ wal.LSN, found bool) {
	for line := range strings.Lines(history) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == strconv.Itoa(int(timeline)) {
			lsn, err := wal.ParseLSN(fields[1])
			return lsn, err == nil
		}
	}
	return 0, false
}
