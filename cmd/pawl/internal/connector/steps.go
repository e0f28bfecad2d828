package connector

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

const debeziumTransforms, connectTransforms = "io.debezium.transforms.", "org.apache.kafka.connect.transforms."

func (c *Connector) readSteps(file section) {
	predicates := map[string]func(string) bool{}
	for _, name := range file.list("predicates", "") {
		s := file.in("predicates." + name + ".")
		s.choice("type", connectTransforms+"predicates.TopicNameMatches")
		predicates[name] = s.matcher("pattern", false, s.text("pattern", ""))
	}
	for _, name := range file.list("transforms", "") {
		s := file.in("transforms." + name + ".")
		predicate, negate := s.text("predicate", ""), s.isTrue("negate")
		step := c.readStep(s)
		if test := predicates[predicate]; test != nil {
			step = pgformat.When(func(topic string) bool { return test(topic) != negate }, step)
		} else if predicate != "" {
			s.refuse("predicate", "it is not among the predicates")
		}
		c.Config.Steps = append(c.Config.Steps, step)
		for _, key := range s.keys() {
			s.refuse(key, "pawl does not have this setting")
		}
	}
	file.ignore(`(transforms|predicates)\..*`) // Connect too passes over those that are not listed
}

func (c *Connector) readStep(s section) pgformat.Step {
	switch class := s.text("type", ""); class {
	case debeziumTransforms + "ExtractNewRecordState", debeziumTransforms + "UnwrapFromEnvelope":
		return c.readFlatten(s).Step()
	case debeziumTransforms + "outbox.EventRouter":
		router := readEventRouter(s)
		c.Places = c.Places || router.Partition != ""
		return router.Step()
	case debeziumTransforms + "ByLogicalTableRouter":
		return readLogicalRouter(s, "__dbz__physicalTableIdentifier").Step()
	case debeziumTransforms + "ToLogicalTopicRouter":
		return readLogicalRouter(s, "__dbz__sourceIdentifier").Step()
	case connectTransforms + "RegexRouter":
		return pgformat.RouteTopic(s.rename("regex", "", "replacement", ""))
	case connectTransforms + "ExtractField$Key", connectTransforms + "ExtractField$Value":
		return pgformat.ExtractField{OfKey: strings.HasSuffix(class, "Key"), Path: readPath(s), DefaultForNull: !s.isFalse(replaceNull)}.Step()
	}
	s.refuse("type", "pawl has only ExtractNewRecordState, EventRouter, ByLogicalTableRouter, RegexRouter and ExtractField, by their full names")
	s.ignore(".*")
	return pgformat.Step{}
}

func readPath(s section) []string {
	field := s.text("field", "")
	nested := s.choice("field.syntax.version", "V1", "V2") == "V2"
	switch {
	case field == "" || nested && strings.Contains(field, "`"):
		s.refuse("field", "it must name a field, without backticks")
	case nested:
		return strings.Split(field, ".")
	}
	return []string{field}
}

func readLogicalRouter(s section, keyField string) (router pgformat.LogicalRouter) {
	router.Topic, router.SchemaNames = s.rename("topic.regex", "", "topic.replacement", ""), readNames(s, "schema.name.adjustment.mode")
	if keyField = s.text("key.field.name", keyField); !s.isFalse("key.enforce.uniqueness") {
		router.KeyField = keyField
	}
	if s.text("key.field.regex", "") != "" {
		router.KeyValue = s.rename("key.field.regex", "", "key.field.replacement", "")
	}
	s.ignore(`logical\.(table|destination)\.cache\.size|key\.field\.replacement`)
	return router
}

func (c *Connector) readFlatten(s section) (f pgformat.Flatten) {
	const mode, oldMode, oldTombstones = "delete.tombstone.handling.mode", "delete.handling.mode", "drop.tombstones"
	deletes := map[string]pgformat.Deletes{
		"tombstone": pgformat.DeletesAsNull, "none": pgformat.DeletesAsNull, "delete-to-tombstone": pgformat.DeletesAsTombstones,
		"drop": pgformat.DeletesDropped, "rewrite": pgformat.DeletesRewritten, "rewrite-with-tombstone": pgformat.DeletesRewritten,
	}
	if !s.has(mode) && (s.has(oldMode) || s.has(oldTombstones)) {
		f.Deletes, f.KeepTombstones = deletes[s.choice(oldMode, "drop", "rewrite", "none")], s.isFalse(oldTombstones)
		c.Differences = append(c.Differences, "pawl follows "+oldMode+" and "+oldTombstones+", as Debezium 2 does. Debezium 3.7 ignores them; to do as it does, set "+s.prefix+mode+" to tombstone.")
	} else {
		chosen := s.choice(mode, "tombstone", "drop", "rewrite", "rewrite-with-tombstone", "delete-to-tombstone")
		f.Deletes, f.KeepTombstones = deletes[chosen], chosen == "rewrite-with-tombstone"
		s.ignore(oldMode + "|" + oldTombstones)
	}
	f.Fields, f.Headers, f.TopicFrom = readAdded(s, "add.fields"), readAdded(s, "add.headers"), s.text("route.by.field", "")
	for _, field := range s.list("add.source.fields", "") {
		f.Fields = append(f.Fields, pgformat.Added{Struct: "source", Field: field, As: "__" + field})
	}
	if s.isTrue("operation.header") {
		f.Headers = append(f.Headers, pgformat.Added{Field: "op", As: "__debezium-operation"})
	}
	f.DefaultForNull = !s.isFalse(replaceNull)
	s.ignore(`drop\.fields\.(from\.key|keep\.schema\.compatible)`) // without a header that names fields
	return f
}

// readAdded reads items of the form FIELD or STRUCT.FIELD, with :NAME if the name is to be another.
func readAdded(s section, key string) (list []pgformat.Added) {
	prefix := s.text(key+".prefix", "__")
	for _, item := range s.list(key, "") {
		path, name, _ := strings.Cut(item, ":")
		added := pgformat.Added{Field: path, As: prefix + cmp.Or(name, strings.ReplaceAll(path, ".", "_"))}
		switch in, field, dotted := strings.Cut(path, "."); {
		case dotted:
			added.Struct, added.Field = in, field
		case slices.Contains([]string{"id", "total_order", "data_collection_order"}, path):
			added.Struct = "transaction"
		case !slices.Contains([]string{"op", "ts_ms", "ts_us", "ts_ns"}, path):
			added.Struct = "source"
		}
		list = append(list, added)
	}
	return list
}

func readEventRouter(s section) pgformat.EventRouter {
	router := pgformat.EventRouter{
		ID: s.text("table.field.event.id", ""), Payload: s.text("table.field.event.payload", ""), Timestamp: s.text("table.field.event.timestamp", ""),
		Key:              cmp.Or(s.text("table.field.event.key", ""), s.text("table.field.event.payload.id", "")),
		TopicFrom:        s.text("route.by.field", ""),
		SchemaVersion:    s.text("table.field.event.schema.version", ""),
		Topic:            s.rename("route.topic.regex", "(?<routedByValue>.*)", "route.topic.replacement", "outbox.event.${routedByValue}"),
		EmptyAsTombstone: s.isTrue("route.tombstone.on.empty.payload"),
		Expand:           s.isTrue("table.expand.json.payload"),
		KeepNulls:        s.mode("table.json.payload.null.behavior", "ignore", "optional_bytes") != "",
		KeepEmptyArrays:  s.mode("table.json.payload.empty.array.behavior", "ignore", "optional_string") != "",
		SkipMissing:      s.mode("table.field.additional.missing", "error", "ignore") != "",
	}
	router.SkipMissing = s.isFalse("table.fields.additional.error.on.missing") || router.SkipMissing
	for _, key := range []string{"table.op.invalid.behavior", "debezium.op.invalid.behavior"} {
		router.StopOnUpdate = s.choice(key, "warn", "error", "fatal") == "fatal" || router.StopOnUpdate
	}
	const placement = "table.fields.additional.placement"
	for _, item := range s.list(placement, "") {
		parts := strings.Split(item+"::", ":")
		placed := pgformat.Placed{Column: strings.TrimSpace(parts[0]), As: strings.TrimSpace(cmp.Or(parts[2], parts[0]))}
		switch strings.ToLower(strings.TrimSpace(parts[1])) {
		case "header":
			router.Headers = append(router.Headers, placed)
		case "envelope":
			router.Fields = append(router.Fields, placed)
		case "partition":
			router.Partition = placed.Column
		default:
			s.refuse(placement, "it takes COLUMN:header, COLUMN:envelope and COLUMN:partition, each with an optional :NAME")
		}
	}
	s.ignore(`table\.field\.event\.type|tracing\..*`)
	return router
}
