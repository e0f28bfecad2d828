package pgformat

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// Config has Debezium's settings for its records. With only a Prefix it is [DebeziumFormat].
type Config struct {
	// Prefix is topic.prefix.
	Prefix string
	// Key and Value turn the two into bytes. The default is [JSON].
	Key, Value Converter
	Types      Types
	// Masks hide columns in values. A column gets the first that matches it. They go by
	// names, so also give the source [pgsource.WithMaskedColumns], or a column that is renamed is sent in the clear.
	Masks []Mask
	// KeyColumns chooses a table's key, as indexes in its Columns. The default is the table's Key;
	// see also [DebeziumKey]. A table is refused if its deletes would not have those columns.
	KeyColumns func(t *pgsource.Table) ([]int, error)
	// NoTombstones leaves out the tombstone that follows a delete.
	NoTombstones bool
	// Skip has the operations that are not sent.
	Skip                    []pgsource.Op
	SchemaNames, FieldNames Names
	// Transactions, if set, has the start and end of each transaction sent to the topic PREFIX.Transactions,
	// and each event numbered within its transaction. Debezium's name for it is "transaction".
	Transactions string
	// ContextHeaders adds the headers __debezium.context.*, as Debezium's extended.headers.enabled does.
	ContextHeaders bool
	// Steps are applied in their order, as Connect's transforms are.
	Steps []Step
	// Logger gets the warnings of steps. The default is slog.Default.
	Logger *slog.Logger

	// mapping, if set, takes the place of Types. A column that is Unknown is then left out.
	mapping func(pgsource.Type) mapping
	name    string
	context []*node
}

// Types says how columns are written. Its zero value has Debezium's defaults, except for Unknown.
type Types struct {
	Decimals Decimals
	Times    Times
	Binary   Binary
	Unknown  UnknownTypes
	// IntervalStrings writes an interval as in ISO 8601, and HstoreMaps an hstore as a map.
	IntervalStrings, HstoreMaps bool

	decimalNumbers bool
}

// Decimals is Debezium's decimal.handling.mode.
type Decimals string

// The ways to write numeric and money.
const (
	DecimalsPrecise Decimals = ""
	DecimalsDouble  Decimals = "double"
	DecimalsString  Decimals = "string"
)

// Times is Debezium's time.precision.mode.
type Times string

// The ways to write date, time and timestamp.
const (
	TimesAdaptive             Times = ""
	TimesAdaptiveMicroseconds Times = "adaptive_time_microseconds"
	TimesConnect              Times = "connect"
	TimesISO                  Times = "isostring"
	TimesMicroseconds         Times = "microseconds"
	TimesNanoseconds          Times = "nanoseconds"
	TimesStructured           Times = "structured" // also for interval, timetz and timestamptz
)

// Binary is Debezium's binary.handling.mode.
type Binary string

// The ways to write bytea.
const (
	BinaryBytes   Binary = ""
	BinaryBase64  Binary = "base64"
	BinaryURLSafe Binary = "base64-url-safe"
	BinaryHex     Binary = "hex"
)

// UnknownTypes says what becomes of a column whose type Debezium does not know, such as a composite.
type UnknownTypes string

// The ways to treat such a column.
const (
	UnknownAsText   UnknownTypes = ""
	UnknownLeftOut  UnknownTypes = "left out" // Debezium's default
	UnknownAsBinary UnknownTypes = "binary"   // include.unknown.datatypes
)

func oneOf[T ~string](value T, allowed ...T) error {
	if value != "" && !slices.Contains(allowed, value) {
		return fmt.Errorf("%q is not a value of %T", value, value)
	}
	return nil
}

// New returns the format for Debezium's events under some settings.
func New(c Config) (pgsource.Format, error) {
	err := errors.Join(
		oneOf(c.Types.Decimals, DecimalsDouble, DecimalsString),
		oneOf(c.Types.Times, TimesAdaptiveMicroseconds, TimesConnect, TimesISO, TimesMicroseconds, TimesNanoseconds, TimesStructured),
		oneOf(c.Types.Binary, BinaryBase64, BinaryURLSafe, BinaryHex),
		oneOf(c.Types.Unknown, UnknownLeftOut, UnknownAsBinary),
		oneOf(c.SchemaNames, NamesAvro, NamesAvroUnicode), oneOf(c.FieldNames, NamesAvro, NamesAvroUnicode))
	if slices.ContainsFunc(c.Steps, func(s Step) bool { return s.apply == nil }) || slices.ContainsFunc(c.Masks, func(m Mask) bool { return m.columns == nil }) {
		err = errors.Join(err, errors.New("a Step or a Mask was not made by this package"))
	}
	if err != nil {
		return pgsource.Format{}, err
	}
	if c.ContextHeaders {
		c.context = contextHeaders(c.Prefix)
	}
	ch := newChain(c)
	f := ch.format()
	if c.Transactions != "" {
		f.Commit, ch.event.transaction.index = ch.commit, map[pgsource.TableName]int{}
		ch.boundary, err = ch.config.boundary()
	}
	return f, err
}

// DebeziumFormat returns the format for the events of Debezium's PostgreSQL connector, as Kafka
// Connect writes them in JSON without schemas. prefix is its topic.prefix.
func DebeziumFormat(prefix string) pgsource.Format { return newChain(Config{Prefix: prefix}).format() }

// Debezium returns the encoder of [DebeziumFormat], for a source that does not read its topics back.
func Debezium(prefix string) pgsource.Encoder { return DebeziumFormat(prefix).Encode }

// DebeziumKey is a [Config.KeyColumns] that chooses as Debezium does: the primary key, or
// else the first unique index, whatever the replica identity.
func DebeziumKey(t *pgsource.Table) ([]int, error) {
	for _, key := range [][]int{t.PrimaryKey, t.UniqueKey} {
		if len(key) > 0 {
			return key, nil
		}
	}
	return t.Key, nil
}
