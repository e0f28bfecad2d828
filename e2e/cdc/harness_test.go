//go:build e2e && unix

package cdc

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
	"github.com/pawl/pawl/producer"
)

// patience bounds each wait. The benchmarks raise it.
var patience = 3 * time.Minute

// logical are the settings of a server that can be captured.
var logical = []string{"wal_level=logical", "fsync=off", "max_replication_slots=60", "max_wal_senders=30", "max_prepared_transactions=2"}

var shared = pgtest.Shared{Settings: logical}

type closeShared struct{ *testing.M }

func (m closeShared) Run() int {
	status := m.M.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return status
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(closeShared{m}) }

// database is a database of one test.
type database struct {
	t   testing.TB
	url string
	*sql.DB
}

func connectTo(t testing.TB, url string) database {
	db := database{t, url, pgtest.Connect(t, url)}
	db.SetMaxIdleConns(0) // a kept connection would not survive a restart
	return db
}

func newDatabase(t *testing.T, statements ...string) database {
	db := connectTo(t, shared.NewDatabase(t))
	t.Cleanup(func() { // the server has fewer slots than there are tests; one that is still in use stays
		_, _ = db.ExecContext(context.Background(), `SELECT pg_drop_replication_slot(slot_name)
			FROM pg_replication_slots WHERE database = current_database() AND NOT active`)
	})
	db.exec(statements...)
	return db
}

// exec runs each text as a transaction of its own.
func (db database) exec(texts ...string) {
	db.t.Helper()
	for _, text := range texts {
		_, err := db.ExecContext(context.Background(), text)
		require.NoError(db.t, err, "%.200s", text)
	}
}

func (db database) text(query string, args ...any) string {
	db.t.Helper()
	var text sql.NullString
	require.NoError(db.t, db.QueryRowContext(context.Background(), query, args...).Scan(&text), query)
	return text.String
}

func (db database) holds(condition string, args ...any) bool {
	db.t.Helper()
	return db.text("SELECT coalesce(("+condition+"), false)::text", args...) == "true"
}

// begin opens a transaction, and runs statements in it.
func (db database) begin(statements string) *sql.Tx {
	db.t.Helper()
	tx, err := db.BeginTx(db.t.Context(), nil)
	require.NoError(db.t, err)
	_, err = tx.Exec(statements)
	require.NoError(db.t, err)
	return tx
}

func until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(25 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "out of time before %s", what)
	}
}

// logBuffer collects a log.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// stream is a source that runs in this process, into a mock cluster, in the plain format.
type stream struct {
	database
	slot    string
	options []pgsource.Option
	kafka   *mocks.Cluster
	store   *mocks.Store
	log     logBuffer
	format  pgsource.Format
	// encoder, if set, takes the format's place, in a source that cannot read its topics.
	encoder pgsource.Encoder
	// readErr, if set, is what reading a topic fails with.
	readErr atomic.Pointer[error]
	// read counts the records that have been read back, and beforeRead, if set, precedes each read.
	read       atomic.Int64
	beforeRead func()
	// expired is how many of each topic's first records retention removes.
	expired int64
	// before, if set, sees each change first, and may hold the stream up.
	before func(context.Context, *pgsource.Change) error
	// These apply from the next start, if set. deadLetters gets the values of bad records.
	dialErr     error
	dial        pgconn.DialFunc
	deadLetters chan<- []byte

	pipeline *pipeline.Pipeline
	cancel   context.CancelFunc
	done     chan error
}

func newStream(db database, options ...pgsource.Option) *stream {
	s := &stream{
		database: db, slot: "s_" + strings.ToLower(rand.Text()), options: options,
		kafka: mocks.NewCluster(), store: mocks.NewStore(), format: pgformat.PlainFormat("p"),
	}
	db.t.Cleanup(func() {
		if s.done != nil {
			s.cancel()
			db.t.Log("the stream ended with:", <-s.done)
		}
		if db.t.Failed() {
			db.t.Log(s.log.String())
		}
	})
	return s
}

func (s *stream) config() *pgx.ConnConfig {
	config, err := pgx.ParseConfig(s.url)
	require.NoError(s.t, err)
	if s.dial != nil {
		config.DialFunc = s.dial
	}
	return config
}

func (s *stream) start() *stream {
	s.t.Helper()
	logger := slog.New(slog.NewTextHandler(&s.log, nil))
	before, format := s.before, s.format
	encode := format.Encode
	if s.encoder != nil {
		encode = s.encoder
	}
	format.Encode = func(ctx context.Context, c *pgsource.Change, send func(producer.Record) error) error {
		if before != nil {
			if err := before(ctx, c); err != nil {
				return err
			}
		}
		return encode(ctx, c, send)
	}
	options := append([]pgsource.Option{pgsource.WithSlot(s.slot), pgsource.WithLogger(logger)}, s.options...)
	source, err := pgsource.NewWithRepair(s.config(), format, s.topics(), options...)
	if s.encoder != nil {
		source, err = pgsource.New(s.config(), format.Encode, options...)
	}
	require.NoError(s.t, err)
	spec := pipeline.Stream{ID: "cdc", Source: source, Destination: "mock", Dial: s.kafka.Dial, Store: s.store}
	if err := s.dialErr; err != nil {
		spec.Dial = func(context.Context, ...producer.Option) (*producer.NonTransactionalSender, error) { return nil, err }
	}
	if letters := s.deadLetters; letters != nil {
		spec.DeadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
			letters <- bytes.Clone(d.Record.Value)
			return nil
		}
	}
	s.pipeline, err = pipeline.New([]pipeline.Stream{spec},
		pipeline.WithLogger(logger), pipeline.WithCheckpointInterval(10*time.Millisecond),
		pipeline.WithBackoff(50*time.Millisecond, 200*time.Millisecond), pipeline.WithMaxRestarts(1000))
	require.NoError(s.t, err)
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	done, p := make(chan error, 1), s.pipeline
	s.done = done
	go func() { done <- p.Run(ctx) }()
	return s
}

// topic returns a topic's records.
func (s *stream) topic(name string) []producer.Record {
	return slices.DeleteFunc(s.kafka.Records(), func(r producer.Record) bool { return r.Topic != name })
}

// topics reads the mock cluster, as if each topic had one partition.
func (s *stream) topics() pgsource.Topics {
	return pgsource.Topics{
		Describe: func(_ context.Context, names []string, offsets bool) (map[string]pgsource.Topic, error) {
			all := map[string]pgsource.Topic{}
			for _, name := range names {
				if all[name] = (pgsource.Topic{Partitions: 1}); offsets {
					end := int64(len(s.topic(name)))
					all[name] = pgsource.Topic{Partitions: 1, Expires: s.expired > 0, Start: []int64{min(s.expired, end)}, End: []int64{end}}
				}
			}
			return all, nil
		},
		Read: func(_ context.Context, topic string, from, to []int64, visit func(int32, int64, *producer.Record) error) error {
			if err := s.readErr.Load(); err != nil {
				return *err
			}
			if s.beforeRead != nil {
				s.beforeRead()
			}
			s.read.Add(to[0] - from[0])
			for i, r := range s.topic(topic)[from[0]:to[0]] {
				if err := visit(0, from[0]+int64(i), &r); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (s *stream) status() pipeline.Status { return s.pipeline.Status()[0] }

func (s *stream) until(what string, holds func() bool) {
	s.t.Helper()
	until(s.t, what, func() bool {
		require.NotEqual(s.t, pipeline.StateFailed, s.status().State, "before %s: %v", what, s.status().LastFailure)
		return holds()
	})
}

// settle waits until the stream has a checkpoint, and no snapshot to finish.
func (s *stream) settle() *stream {
	s.t.Helper()
	s.until("the snapshot ends", func() bool {
		position := s.status().Position
		return position != "" && !strings.Contains(position, `"pending"`) && !strings.Contains(position, `"due"`)
	})
	return s
}

// look waits until the stream has taken in a look at the catalog as it is now.
func (s *stream) look() *stream {
	s.t.Helper()
	lsn := s.text(`SELECT pg_logical_emit_message(true, 'pawl:' || $1, 'look') - '0/0'`, s.slot)
	s.until("the stream has looked", func() bool {
		_, looked, _ := strings.Cut(s.status().Position, `"looked":`)
		looked, _, _ = strings.Cut(looked, ",")
		return len(looked) > len(lsn) || len(looked) == len(lsn) && looked >= lsn
	})
	return s
}

func (s *stream) stop() {
	s.t.Helper()
	s.cancel()
	err := <-s.done
	s.done = nil
	require.Equal(s.t, context.Canceled, err)
	until(s.t, "the slot is free", func() bool {
		return !s.holds("SELECT active FROM pg_replication_slots WHERE slot_name = $1", s.slot)
	})
}

// fails waits for a terminal failure of this kind, whose one line has each of the texts.
func (s *stream) fails(kind error, texts ...string) (line string) {
	s.t.Helper()
	until(s.t, "the stream fails", func() bool { return s.status().State == pipeline.StateFailed })
	err := <-s.done
	s.cancel()
	s.done = nil
	require.ErrorIs(s.t, err, kind)
	require.Equal(s.t, classify.Fatal, classify.Classify(err).Disposition)
	require.NotContains(s.t, err.Error(), "\n")
	for _, text := range texts {
		require.ErrorContains(s.t, err, text)
	}
	return err.Error()
}

func header(r producer.Record, name string) string {
	for _, h := range r.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

// events returns each record as "TABLE OP VALUE", or with its key for a tombstone.
func (s *stream) events() (events []string) {
	for _, r := range s.kafka.Records() {
		if r.Value == nil {
			r.Value = r.Key
		}
		events = append(events, fmt.Sprintf("%s %s %s", strings.TrimPrefix(r.Topic, "p.public."), header(r, pgformat.HeaderOp), r.Value))
	}
	return events
}

func (s *stream) await(records int) {
	s.t.Helper()
	s.until(fmt.Sprint(records, " records come"), func() bool { return len(s.kafka.Records()) >= records })
}

// expect waits for the events, which must be all that there are.
func (s *stream) expect(events ...string) {
	s.t.Helper()
	s.await(len(events))
	require.Equal(s.t, events, s.events())
}

// expectFirst waits for the events, which a repair may follow.
func (s *stream) expectFirst(events ...string) {
	s.t.Helper()
	s.await(len(events))
	require.Equal(s.t, events, s.events()[:len(events)])
}

// replica is what a consumer makes of plain records: each key's columns.
type replica map[string]map[string]json.RawMessage

func (rep replica) apply(key, value []byte) error {
	if value == nil {
		delete(rep, string(key))
		return nil
	}
	var row map[string]json.RawMessage
	if err := json.Unmarshal(value, &row); err != nil {
		return err
	}
	rep[string(key)] = row
	return nil
}

// replicaOf reads a table whose key is one integer column.
func (db database) replicaOf(table, key string) replica {
	rows, err := db.Query(fmt.Sprintf(`SELECT '{"%s":' || %[1]s || '}', row_to_json(t) FROM %s t`, key, table))
	require.NoError(db.t, err)
	defer rows.Close()
	rep := replica{}
	for rows.Next() {
		var key, value []byte
		require.NoError(db.t, rows.Scan(&key, &value))
		require.NoError(db.t, rep.apply(key, value))
	}
	require.NoError(db.t, rows.Err())
	return rep
}

// requireEqual names one row that differs, where a diff of the whole would be unreadable.
func (rep replica) requireEqual(t testing.TB, want replica) {
	t.Helper()
	for key, row := range want {
		if len(row) != len(rep[key]) {
			t.Fatalf("row %s: the topic has %.100s, and the table %.100s", key, rep[key], row)
		}
		for name, v := range row {
			if !bytes.Equal(v, rep[key][name]) {
				t.Fatalf("row %s, column %s: the topic has %.100s, and the table %.100s", key, name, rep[key][name], v)
			}
		}
	}
	require.Len(t, rep, len(want), "the topic has rows that the table lacks")
}

// requireReplica waits until all that was committed is stored, and compares a table with its topic.
func (s *stream) requireReplica(table string) {
	s.t.Helper()
	s.look().settle()
	s.exec(fmt.Sprintf("INSERT INTO %s (id) VALUES (-1)", table))
	s.until("the last row comes", func() bool {
		records := s.kafka.Records()
		return len(records) > 0 && string(records[len(records)-1].Key) == `{"id":-1}`
	})
	rep := replica{}
	for _, r := range s.kafka.Records() {
		if r.Key != nil {
			require.NoError(s.t, rep.apply(r.Key, r.Value))
		}
	}
	rep.requireEqual(s.t, s.replicaOf(table, "id"))
}

// gate holds a stream up at the first change for which at is true.
type gate struct {
	stream        *stream
	once          sync.Once
	reached, open chan struct{}
}

func (s *stream) holdAt(at func(*pgsource.Change) bool) *gate {
	g := &gate{stream: s, reached: make(chan struct{}), open: make(chan struct{})}
	s.before = func(ctx context.Context, c *pgsource.Change) (err error) {
		if at(c) {
			g.once.Do(func() {
				close(g.reached)
				select {
				case <-g.open:
				case <-ctx.Done():
					err = ctx.Err()
				}
			})
		}
		return err
	}
	return g
}

func (g *gate) wait(t testing.TB) {
	t.Helper()
	g.stream.until("the stream reaches the gate", func() bool {
		select {
		case <-g.reached:
			return true
		default:
			return false
		}
	})
}

func nth(n int) func(*pgsource.Change) bool {
	return func(*pgsource.Change) bool { n--; return n == 0 }
}
