package cdc

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

// report is --check. It reads only the database's catalog.
func (f *sourceFlags) report(ctx context.Context, out io.Writer) error {
	format, err := f.newFormat(quiet)
	if err != nil {
		return err
	}
	found, err := pgsource.Inspect(ctx, f.config, format, f.sourceOptions(quiet)...)
	if err != nil {
		return err
	}
	state := map[bool]string{true: "exists", false: "is missing"}
	fmt.Fprintf(out, "slot %s %s\npublication %s %s\n", f.slot, state[found.HasSlot], cmp.Or(f.publication, f.slot), state[found.HasPublication])
	for _, t := range found.Tables {
		fmt.Fprintf(out, "\n%s.%s\n", t.Schema, t.Name)
		d, err := f.describe(format, t)
		line := func(label string, items ...string) {
			if text := strings.Join(items, ", "); text != "" {
				fmt.Fprintf(out, "  %-12s%s\n", label, text)
			}
		}
		if err != nil {
			line("refused", strings.TrimPrefix(err.Error(), pgsource.ErrSetup.Error()+": "))
			continue
		}
		line("topic", cmp.Or(d.Topic, "chosen by "+cmp.Or(d.TopicFrom, "each row")))
		line("key", cmp.Or(strings.Join(d.Key, ", "), "none"))
		line("left out", slices.Concat(t.Excluded, d.LeftOut)...)
		line("masked", d.Masked...)
		if len(d.DefaultForNull) > 0 {
			line("nulls", strings.Join(d.DefaultForNull, ", ")+": sent as the column's default, as Connect does; see replace.null.with.default")
		}
		line("no repair", d.Limit)
		for _, difference := range d.Differences {
			line("differs", difference)
		}
	}
	if len(found.Tables) == 0 {
		fmt.Fprintln(out, "\nno table would be captured")
	}
	if c := f.connector; c != nil {
		if len(c.NoEffect) > 0 {
			fmt.Fprintf(out, "\nno effect: %s\n", strings.Join(c.NoEffect, ", "))
		}
		fmt.Fprintf(out, "\nunlike Debezium:\n  %s\n", strings.Join(append(f.differences(found.HasSlot), c.Differences...), "\n  "))
	}
	return cmp.Or(f.checkPublication(found.HasPublication), found.Refusal)
}

func (f *sourceFlags) describe(format pgsource.Format, t *pgsource.Table) (d pgformat.Description, err error) {
	if d.Route, err = format.Route(t); f.format != formatPlain && (f.outbox == "" || !d.Events) {
		return pgformat.Describe(f.formatConfig(quiet), t)
	}
	for _, i := range t.Key {
		d.Key = append(d.Key, t.Columns[i].Name)
	}
	if d.Events {
		d.Key = []string{"aggregateid"}
	}
	return d, err
}

func (f *sourceFlags) differences(slotExists bool) []string {
	differences := []string{
		"source.version, source.snapshot and source.sequence are pawl's, and a snapshot's rows have their chunk's position.",
		"Records have the header pawl-change-id. Heartbeats and logical messages are not sent.",
		"A table whose rows a migration has changed is sent again. A record that cannot be sent stops the stream, or goes to --dead-letter.",
	}
	if !f.placeholders {
		differences = append(differences, "A large value that an update left alone is fetched, where Debezium sends a placeholder; --placeholders sends that.")
	}
	if f.connector.SnapshotOnly {
		differences = append(differences, "The snapshot needs a slot, and changes that come meanwhile are sent too. pawl then drops the slot, and exits.")
	}
	if slotExists && f.snapshot != snapshotNever {
		differences = append(differences, "pawl cannot tell whether Debezium finished its snapshot, so its first start sends every row again; --snapshot never leaves that out.")
	}
	return differences
}
