package cdc

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/connector"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/pipeline/pgsource"
)

// streamFlags say which stream is meant. They are the same for cdc and its subcommands.
type streamFlags struct {
	url, prefix, slot, publication, state, stream string
	config                                        *pgx.ConnConfig

	connectorPath string
	connector     *connector.Connector // nil without a file
}

func (f *streamFlags) register(cmd *cobra.Command) {
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&f.connectorPath, "connector-config", "", "take the settings from a Debezium connector's `FILE`, in JSON or as properties; flags win")
	set.StringVar(&f.url, "postgres", "", "the database, as a postgres:// `URL`; the password may be in PGPASSWORD or ~/.pgpass")
	set.StringVar(&f.prefix, "topic-prefix", "", "each table's topic is `PREFIX`.SCHEMA.TABLE")
	set.StringVar(&f.slot, "slot", "", "`NAME` of the replication slot (default: pawl_PREFIX)")
	set.StringVar(&f.publication, "publication", "", "`NAME` of the publication (default: the slot's)")
	set.StringVar(&f.state, "state", state.Default(), "where checkpoints are kept: a `FOLDER` or a postgres:// URL")
	set.StringVar(&f.stream, "stream", "", "`ID` of the checkpoint (default: the slot's name)")
}

// resolve checks the flags, and fills in the defaults.
func (f *streamFlags) resolve() (err error) {
	switch err := f.readConnector(connector.Given{StreamOnly: true}); {
	case err != nil:
		return err
	case f.config == nil && !state.IsDatabaseURL(f.url):
		return exit.Usagef("--postgres must be a URL, such as postgres://USER@HOST:5432/DATABASE")
	case f.prefix == "" && f.slot == "":
		return exit.Usagef("say which stream: --topic-prefix PREFIX, or --slot NAME")
	case f.prefix != "":
		if err := connect.CheckTopic("--topic-prefix", f.prefix); err != nil {
			return err
		}
	}
	f.slot = cmp.Or(f.slot, slotFor(f.prefix))
	if f.stream = cmp.Or(f.stream, f.slot); !registry.ValidID(f.stream) {
		return exit.Usagef("--stream, which defaults to --slot, must match [a-z][a-z0-9_]*, in at most %d bytes", registry.MaxIDBytes)
	}
	if f.config == nil {
		f.config, err = state.ParseDatabaseURL("--postgres", f.url)
	}
	return err
}

var notInSlot = regexp.MustCompile(`[^a-z0-9_]`)

// slotFor makes a slot's name of a topic prefix. Slots are found by it, so the rule must
// not change. Two prefixes must not share a slot, so a name that had to be altered gets a checksum.
func slotFor(prefix string) string {
	name := notInSlot.ReplaceAllString(strings.ToLower(prefix), "_")
	if name = name[:min(len(name), 40)]; name != prefix {
		name += fmt.Sprintf("_%08x", crc32.ChecksumIEEE([]byte(prefix)))
	}
	return "pawl_" + name
}

func (f *streamFlags) options() []pgsource.Option {
	return []pgsource.Option{pgsource.WithSlot(f.slot), pgsource.WithPublication(f.publication)}
}

// checkOwn refuses another stream's checkpoint.
func (f *streamFlags) checkOwn(info checkpoint.Info) error {
	if info.Stream.Kind != "postgres" || !strings.HasSuffix(info.Stream.Source, "/"+f.slot) {
		return fmt.Errorf("checkpoint %s belongs to the %s source %s, and not to slot %s", f.stream, info.Stream.Kind, info.Stream.Source, f.slot)
	}
	return nil
}

// arguments repeats the flags for a command that the user is told to run.
func (f *streamFlags) arguments() string {
	text := "--postgres URL --slot " + f.slot // the URL may hold a password
	if f.publication != "" {
		text += fmt.Sprintf(" --publication %q", f.publication)
	}
	if f.stream != f.slot {
		text += " --stream " + f.stream
	}
	return text + state.Argument(f.state)
}

// nameList is a flag for SQL names, with commas between them. A StringSlice would take
// their double quotes for those of CSV.
type nameList []string

var listItem = regexp.MustCompile(`(?:"[^"]*"?|[^,"])+`)

func (l *nameList) String() string { return strings.Join(*l, ",") }
func (l *nameList) Type() string   { return "names" }

func (l *nameList) Set(text string) error {
	before := len(*l)
	for _, item := range listItem.FindAllString(text, -1) {
		if item = strings.TrimSpace(item); item != "" {
			*l = append(*l, item)
		}
	}
	if len(*l) == before {
		return errors.New("it names nothing") // an unset variable must not mean every table
	}
	return nil
}

func noOutboxError(name string) error {
	return fault.Fatal("postgres_setup", fmt.Errorf("%w: the outbox %s is not among the captured tables; create it, or correct its name", pgsource.ErrSetup, name))
}
