// Package connector reads the configuration of a Debezium connector for PostgreSQL. Each key
// means what it means to Debezium 3.7, is known to have no effect here, or is refused.
package connector

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

// Given is what the flags say, which wins over the file.
type Given struct {
	Database bool
	Prefix   string
	// Format is debezium, debezium-schema, avro or empty.
	Format   string
	Registry Registry
	// StreamOnly reads no more than tells which stream is meant.
	StreamOnly bool
}

// Connector is what a file says.
type Connector struct {
	// Database is nil if one was given.
	Database                  *pgx.ConnConfig
	Prefix, Slot, Publication string
	// Name is the connector's, and is read only with SnapshotOnly.
	Name string
	// PublicationMode is publication.autocreate.mode.
	PublicationMode string

	// Config has the settings of the records.
	Config pgformat.Config
	// Options has what the file says of the source, as far as no flag can overrule it.
	Options []pgsource.Option
	// MaxRecordBytes is the producer's max.request.size, or 0.
	MaxRecordBytes int

	NoSnapshot, AlwaysSnapshot, SnapshotOnly, Truncates bool
	// Places says that a row may choose its partition.
	Places bool
	// Avro says that a converter needs the schema registry.
	Avro bool
	// Creation is nil if the file does not have topics created.
	Creation func(topic string) TopicSettings

	// NoEffect has the keys that change nothing here, and Differences a sentence for each key that
	// pawl follows where Debezium 3.7 does not.
	NoEffect, Differences []string

	schemas, tables lists
}

// Read reads a file. Its error names all that is wrong there.
func Read(path string, given Given) (*Connector, error) {
	s, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if s.text("connector.class", "") != "io.debezium.connector.postgresql.PostgresConnector" && s.text("connector.class", "") != "PostgresConnector" {
		return nil, errors.New("its connector.class is not io.debezium.connector.postgresql.PostgresConnector")
	}
	c := new(Connector)
	if c.readStream(s, given); given.StreamOnly {
		s.ignore(".*")
		return c, s.err()
	}
	c.readSelection(s)
	c.readRecords(s)
	c.readSteps(s)
	c.Config.Key, c.Config.Value = c.readConverter(s, "key", given), c.readConverter(s, "value", given)
	c.Creation = readCreation(s.in("topic.creation."))
	for key, only := range fixed {
		s.choice(key, only...)
	}
	s.ignore(strings.Join(noEffect, "|"))
	c.NoEffect = slices.Sorted(slices.Values(s.noEffect))
	if err := s.err(); err != nil {
		return nil, err
	}
	_, err = pgformat.New(c.Config)
	return c, err
}

// fixed has the keys of which pawl has only some values, and which need nothing done for those.
var fixed = map[string][]string{
	"slot.drop.on.stop": {"false"}, "skip.messages.without.change": {"false"}, "include.schema.comments": {"false"},
	"flush.lsn.source": {"true"}, "lsn.flush.mode": {"connector", "connector_and_driver"},
	"table.ignore.builtin": {"true"}, "money.fraction.digits": {"2"}, "snapshot.query.mode": {"select_all"}, "topic.delimiter": {"."},
	"unavailable.value.placeholder": {pgformat.Unavailable}, "exactly.once.support": {"requested"},
	"topic.naming.strategy":   {"io.debezium.schema.SchemaTopicNamingStrategy"},
	"sourceinfo.struct.maker": {"io.debezium.connector.postgresql.PostgresSourceInfoStructMaker"},
	"header.converter":        {"org.apache.kafka.connect.storage.SimpleHeaderConverter"},
}

// noEffect matches the keys that tune Connect, the JVM or Debezium's own way of working, and
// those of other databases' connectors. None of them changes a table's records or chooses among them.
var noEffect = []string{
	`name|tasks\.max(\.enforce)?|plugin\.name|config\.(providers.*|action\.reload)|errors\..*|offsets?\..*`,
	`(topic\.)?heartbeat\..*|signal\..*|notification\..*|incremental\.snapshot\..*|read\.only`,
	`max\.(batch|queue)\.size.*|poll\.interval\.ms|query\.fetch\.size|status\.update\.interval\.ms|xmin\.fetch\.interval\.ms`,
	`snapshot\.(mode\.configuration\.based\..*|delay\.ms|fetch\.size|max\.threads.*|lock\.timeout\.ms|locking\.mode|isolation\.mode|tables\.order\.by\.row\.count)|streaming\.delay\.ms`,
	`slot\.(max\.retries|retry\.delay\.ms|failover)|lsn\.flush\.timeout\..*|retriable\.restart\.connector\.wait\.ms|schema\.refresh\.mode`,
	`event\.(processing|converting)\.failure\.handling\.mode|message\.prefix\.exclude\.list`,
	`database\.(server\.(name|id)|tcpKeepAlive|query\.timeout\.ms|history.*)|schema\.history\..*|include\.schema\.changes`,
	`connection\.validation\.timeout\.ms|executor\.shutdown\.timeout\.ms|custom\.(metric\.tags|sanitize\.pattern)|statistics\.metrics\.enabled|topic\.cache\.size`,
	`memory\.management\..*|openlineage\..*|guardrail\..*|topic\.transaction`,
	`producer\.override\.(acks|batch\.size|buffer\.memory|linger\.ms|compression\.type|retries|enable\.idempotence|.*timeout\.ms|max\.in\.flight.*)`,
}

func (c *Connector) readStream(s section, given Given) {
	if given.Database {
		s.ignore(`database\.(hostname|port|user|password|dbname|ssl.*)`)
	} else {
		c.Database = readDatabase(s.in("database."))
	}
	// Before Debezium 2, the prefix had the other name.
	if c.Prefix = cmp.Or(given.Prefix, s.text("topic.prefix", "")); c.Prefix == "" {
		if c.Prefix = s.text("database.server.name", ""); c.Prefix == "" {
			s.refuse("topic.prefix", "it is required")
		}
	}
	c.Slot, c.Publication = s.text("slot.name", "debezium"), s.text("publication.name", "dbz_publication")
	c.PublicationMode = s.choice("publication.autocreate.mode", "all_tables", "filtered", "disabled", "no_tables")
	if c.PublicationMode == "filtered" {
		c.Options = append(c.Options, pgsource.WithUnpublishedTables())
	}
	if !s.isTrue("publish.via.partition.root") {
		c.Options = append(c.Options, pgsource.WithPartitionsAsTables())
	}
	if c.SnapshotOnly = strings.EqualFold(s.text("snapshot.mode", ""), "initial_only"); c.SnapshotOnly {
		c.Name, c.Options = s.text("name", ""), append(c.Options, pgsource.WithSnapshotOnly())
	}
	if given.StreamOnly {
		return
	}
	mode := s.choice("snapshot.mode", "initial", "when_needed", "exported", "no_data", "never", "always", "initial_only", "configuration_based")
	if based := s.in("snapshot.mode.configuration.based."); mode == "configuration_based" {
		if mode = "no_data"; based.isTrue("snapshot.data") {
			mode = "always"
		}
		if !based.isTrue("start.stream") {
			based.refuse("start.stream", "pawl has only true; for a snapshot alone, set snapshot.mode to initial_only")
		}
	}
	c.NoSnapshot, c.AlwaysSnapshot = mode == "no_data" || mode == "never", mode == "always"
}

func tableID(t pgsource.TableName) string { return t.Schema + "." + t.Name }

// Admits reports whether the file wants a table. Flags may have taken the place of its include lists.
// Whatever the lists say, Debezium leaves out PostGIS's table of coordinate systems.
func (c *Connector) Admits(t pgsource.TableName, schemasGiven, tablesGiven bool) bool {
	return !strings.EqualFold(t.Name, "spatial_ref_sys") && c.schemas.admit(t.Schema, schemasGiven) && c.tables.admit(tableID(t), tablesGiven)
}

func (c *Connector) readSelection(s section) {
	c.schemas, c.tables = s.lists("schema"), s.lists("table")
	switch columns := s.lists("column"); {
	case columns.included != nil:
		c.Options = append(c.Options, pgsource.WithOnlyColumns(ofColumns(columns.included)))
	case columns.excluded != nil:
		c.Options = append(c.Options, pgsource.WithColumnFilter(ofColumns(func(name string) bool { return !columns.excluded(name) })))
	}
	if s.text("message.prefix.include.list", "") != "" {
		s.refuse("message.prefix.include.list", "pawl sends no logical messages; remove it if you can do without them")
	}
	c.Truncates = true
	for _, letter := range s.list("skipped.operations", "t") {
		switch letter = strings.ToLower(letter); letter {
		case "t":
			c.Truncates = false
		case "c", "u", "d":
			c.Config.Skip = append(c.Config.Skip, pgsource.Op(letter[0]))
		case "none":
		default:
			s.refuse("skipped.operations", "it takes c, u, d, t or none")
		}
	}
}

func ofColumns(matches func(string) bool) func(pgsource.TableName, string) bool {
	return func(t pgsource.TableName, column string) bool { return matches(tableID(t) + "." + column) }
}

func readNames(s section, key string) pgformat.Names {
	return pgformat.Names(s.mode(key, "none", "avro", "avro_unicode"))
}

func (c *Connector) readRecords(s section) {
	config := &c.Config
	config.Prefix, config.NoTombstones = c.Prefix, s.isFalse("tombstones.on.delete")
	config.ContextHeaders = !s.isFalse("extended.headers.enabled")
	config.SchemaNames, config.FieldNames = readNames(s, "schema.name.adjustment.mode"), readNames(s, "field.name.adjustment.mode")
	config.Types = pgformat.Types{
		Decimals:        pgformat.Decimals(s.mode("decimal.handling.mode", "precise", "double", "string")),
		Times:           pgformat.Times(s.mode("time.precision.mode", "adaptive", "adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds", "structured")),
		Binary:          pgformat.Binary(s.mode("binary.handling.mode", "bytes", "base64", "base64-url-safe", "hex")),
		IntervalStrings: s.choice("interval.handling.mode", "numeric", "string") == "string",
		HstoreMaps:      s.choice("hstore.handling.mode", "json", "map") == "map",
		Unknown:         pgformat.UnknownLeftOut,
	}
	if s.isTrue("include.unknown.datatypes") {
		config.Types.Unknown = pgformat.UnknownAsBinary
	}
	if s.isTrue("provide.transaction.metadata") {
		config.Transactions = s.text("topic.transaction", "transaction")
	}
	const limit = "producer.override.max.request.size"
	var err error
	if c.MaxRecordBytes, err = strconv.Atoi(s.text(limit, "0")); err != nil {
		s.refuse(limit, "it must be a number")
	}
	config.Masks, config.KeyColumns = c.readMasks(s), readKeyColumns(s)
}
