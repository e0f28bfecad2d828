package pgformat

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// Step is one of Kafka Connect's transforms. It refuses a table whose records it could not take.
type Step struct {
	apply func(l *layout, r *record) error
	// places says that the step may choose a record's partition.
	places bool
}

// note makes a step's settings a part of the table's, so that the table is sent again when they change.
func (l *layout) note(r *record, settings string) {
	if r.op == pgsource.OpRead {
		l.route.Settings += " " + settings
	}
}

var errTopicByRow = errors.New("a step that depends on the topic cannot follow one that lets the row choose it")

// When applies a step only to the records whose topic, at that point, passes a test.
func When(test func(topic string) bool, step Step) Step {
	return Step{places: step.places, apply: func(l *layout, r *record) error {
		if r.topicFrom != nil {
			return errTopicByRow
		}
		if !test(r.topic) {
			return nil
		}
		return step.apply(l, r)
	}}
}

// Rename makes one name of another. If Pattern matches all of a name, its first match is
// replaced by Template, as [regexp.Regexp.Expand] reads it. Any other name stays as it is.
type Rename struct {
	Pattern  *regexp.Regexp
	Template string
}

type renamer func(name string) (renamed string, matched bool)

func (rn Rename) compile() renamer {
	if rn.Pattern == nil {
		return func(name string) (string, bool) { return name, false }
	}
	longest := regexp.MustCompile(rn.Pattern.String())
	longest.Longest()
	return func(name string) (string, bool) {
		if !slices.Equal(longest.FindStringIndex(name), []int{0, len(name)}) {
			return name, false
		}
		match := rn.Pattern.FindStringSubmatchIndex(name)
		return string(rn.Pattern.ExpandString(nil, rn.Template, name, match)) + name[match[1]:], true
	}
}

// RouteTopic is Connect's RegexRouter.
func RouteTopic(topic Rename) Step {
	rename := topic.compile()
	_, onlyOne := cmp.Or(topic.Pattern, regexp.MustCompile("")).LiteralPrefix()
	return Step{apply: func(l *layout, r *record) error {
		if r.topicFrom != nil {
			r.renames = append(r.renames, rename)
			return nil
		}
		var matched bool
		if r.topic, matched = rename(r.topic); matched {
			l.route.MayShare = true
			// A table that has since been dropped may have left its keys in such a topic.
			if !onlyOne && !strings.Contains(r.topic, topicOf("", pgsource.TableName{Name: l.table.Name})[2:]) {
				l.route.Limit = cmp.Or(l.route.Limit, limitShared)
			}
		}
		return nil
	}}
}

const limitShared = "other tables may share its topic"

// LogicalRouter has the settings of Debezium's ByLogicalTableRouter, which sends many tables to one topic.
type LogicalRouter struct {
	Topic Rename
	// KeyField, if set, names a field that is added to the key, to tell the tables apart. It has
	// the topic that the record had, renamed by KeyValue.
	KeyField    string
	KeyValue    Rename
	SchemaNames Names
}

// Step returns the step.
func (lr LogicalRouter) Step() Step {
	renameTopic, keyOf := lr.Topic.compile(), lr.KeyValue.compile()
	return Step{apply: func(l *layout, r *record) error {
		topic, matched := renameTopic(r.topic)
		switch {
		case r.topicFrom != nil:
			return errTopicByRow
		case !matched || topic == "":
			return nil
		case r.key != nil && (r.key.column != nil || r.key.fields == nil):
			return errors.New("the logical router needs a key that is a struct")
		}
		rename := func(n *node, suffix string) *node {
			return n.with(func(n *node) { n.name = lr.SchemaNames.adjust(topic+suffix, true) })
		}
		if r.key != nil {
			if r.key = rename(r.key, ".Key"); lr.KeyField != "" {
				source, _ := keyOf(r.topic)
				r.key.fields = append(r.key.fields, constant(lr.KeyField, false, source))
				l.note(r, lr.KeyField+"="+source)
			}
		}
		if r.envelope {
			r.value = rename(r.value, ".Envelope")
			for s := range otherKey {
				r.value.fields[s] = rename(r.value.fields[s], ".Value")
			}
		}
		r.topic, l.route.MayShare, l.route.Limit = topic, true, cmp.Or(l.route.Limit, limitShared)
		return nil
	}}
}

// ExtractField has the settings of Connect's transform, which makes one field the value or the key.
type ExtractField struct {
	OfKey bool
	// Path names the field. Each name is a field of the one before.
	Path []string
	// DefaultForNull is the transform's own replace.null.with.default, which counts only if the field is a column.
	DefaultForNull bool
}

// Step returns the step.
func (f ExtractField) Step() Step {
	return Step{apply: func(l *layout, r *record) (err error) {
		part, of := &r.value, "value"
		if r.envelope = r.envelope && f.OfKey; f.OfKey {
			part, of = &r.key, "key"
		}
		l.note(r, fmt.Sprint(of, f.Path))
		if *part, err = extract(*part, of, f.Path); *part != nil && (*part).column != nil && f.DefaultForNull {
			*part = (*part).withDefaults()
		}
		return err
	}}
}

func extract(n *node, of string, path []string) (*node, error) {
	for _, name := range path {
		if n == nil {
			break
		}
		if n = n.get(name); n == nil {
			return nil, fmt.Errorf("its records' %s has no field %s to extract", of, name)
		}
	}
	return n, nil
}

// Deletes says what [Flatten] makes of a delete.
type Deletes byte

// The ways to flatten a delete.
const (
	// DeletesAsNull leaves a null under the row's schema. Connect's JSON converter writes that as null.
	DeletesAsNull Deletes = iota
	DeletesAsTombstones
	DeletesDropped
	// DeletesRewritten leaves the old row, and gives every row the field __deleted.
	DeletesRewritten
)

// Added is a field of the envelope that [Flatten] keeps.
type Added struct {
	// Struct is empty for a field of the envelope itself, or else "source", for instance.
	Struct, Field string
	// As is the name of the new field or header.
	As string
}

// Flatten has the settings of Debezium's ExtractNewRecordState, which makes the row the value.
type Flatten struct {
	Deletes Deletes
	// KeepTombstones lets the tombstone that follows a delete pass.
	KeepTombstones  bool
	Fields, Headers []Added
	// TopicFrom, if set, names the column that has the topic.
	TopicFrom string
	// DefaultForNull is the transform's own replace.null.with.default, which counts only with DeletesRewritten.
	DefaultForNull bool
}

// Step returns the step.
func (f Flatten) Step() Step { return Step{apply: f.apply} }

func (f Flatten) apply(l *layout, r *record) (err error) {
	l.note(r, fmt.Sprint("flatten", f.Deletes == DeletesRewritten, f.Fields, f.TopicFrom))
	if r.op == opTombstone {
		r.dropped = !f.KeepTombstones
		headers, err := pick(l.envelope(pgsource.OpDelete), f.Headers) // Connect's tombstone shares those of its delete
		r.headers = append(r.headers, headers...)
		return err
	}
	if !r.envelope {
		return nil
	}
	envelope, row := r.value, r.value.get("after")
	headers, err := pick(envelope, f.Headers)
	fields, fieldsErr := pick(envelope, f.Fields)
	if err = cmp.Or(err, fieldsErr); err != nil {
		return err
	}
	r.envelope, r.headers = false, append(r.headers, headers...)
	deleted := r.op == pgsource.OpDelete
	if r.dropped = r.op == pgsource.OpTruncate || deleted && f.Deletes == DeletesDropped; deleted {
		row = envelope.get("before")
	}
	if f.TopicFrom != "" {
		if r.topicFrom = row.get(f.TopicFrom).withDefaults(); r.topicFrom == nil || r.topicFrom.kind != "string" {
			return fmt.Errorf("it has no text column %s to choose a topic by", f.TopicFrom)
		}
	}
	switch {
	case f.Deletes == DeletesRewritten:
		if f.DefaultForNull {
			row = row.withDefaults()
		}
		fields = slices.Insert(fields, 0, constant(deletedField, true, fmt.Sprint(deleted)))
	case deleted && f.Deletes == DeletesAsNull:
		r.value = envelope.get("after")
		return nil
	case deleted:
		r.value = nil
		return nil
	}
	r.value = row.with(func(n *node) { n.optional, n.absent = false, nil })
	for _, added := range fields {
		if r.value.get(added.field) != nil {
			return fmt.Errorf("its records would have the field %s twice", added.field)
		}
		if r.value.fields = append(r.value.fields, added); r.op == pgsource.OpRead {
			l.reading.added = append(l.reading.added, quote(added.field))
		}
	}
	for _, added := range f.Fields {
		if added.Struct == "source" && added.Field == "lsn" {
			l.reading.lsn = quote(added.As)
		}
	}
	return nil
}

func pick(envelope *node, list []Added) (picked []*node, _ error) {
	for _, added := range list {
		n, err := extract(envelope, "envelope", slices.DeleteFunc([]string{added.Struct, added.Field}, func(name string) bool { return name == "" }))
		if err != nil {
			return nil, err
		}
		picked = append(picked, n.with(func(n *node) { n.field, n.optional, n.defaultValue = added.As, true, "" }))
	}
	return picked, nil
}
