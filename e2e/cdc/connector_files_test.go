//go:build e2e && unix

package cdc

const connectorSchema = `
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, card varchar(20), email text, phone varchar(12) NOT NULL, bio text, photo bytea, secret text, m mood);
CREATE TABLE accounts (id int PRIMARY KEY, tenant text NOT NULL, n int);
CREATE TABLE uniques (b int NOT NULL, a text NOT NULL, n int, UNIQUE (a, b));
ALTER TABLE accounts REPLICA IDENTITY FULL;
ALTER TABLE uniques REPLICA IDENTITY FULL;
CREATE TABLE shard_1 (id int PRIMARY KEY, n int);
CREATE TABLE shard_2 (id int PRIMARY KEY, n int);
CREATE TABLE events (event_id bigint PRIMARY KEY, kind text NOT NULL, owner int NOT NULL, body jsonb, raw bytea, at timestamp NOT NULL, trace text DEFAULT 'none',
	place int, revision int);
CREATE TABLE nulls (id int PRIMARY KEY, n int DEFAULT 5, s text DEFAULT 'it''s', d numeric(5,2) DEFAULT 1.5, at timestamptz DEFAULT now(), plain int);
CREATE TABLE zz_last (id int PRIMARY KEY);
`

const connectorRows = `
INSERT INTO people VALUES (BASE, 'Zoë 😀', '4111111111111111', 'a@example.com', '555', 'żółw 日本 and more', '\x0102030405', 'hidden', 'sad'),
	(BASE + 1, '', NULL, NULL, repeat('9', 12), NULL, NULL, NULL, NULL);
INSERT INTO accounts VALUES (BASE, 'tBASE', 1), (BASE + 1, 'uBASE', 1);
INSERT INTO uniques VALUES (BASE, 'a', 1);
INSERT INTO shard_1 VALUES (BASE, 1);
INSERT INTO shard_2 VALUES (BASE, 2);
INSERT INTO events VALUES (BASE, 'Paid', BASE, '{"a": {"b": [1, 2], "gone": null}, "none": [], "s": "é\"", "f": 1.5}', '\x4869', '2026-02-01 10:00:00.123456', 'abc', 3, 1),
	(BASE + 1, 'Sent', BASE + 1, NULL, NULL, '2026-02-01 10:00:00', NULL, 0, 2), (BASE + 2, 'Sent', BASE + 2, '[1]', '\x', '2026-02-01 10:00:00', '', NULL, NULL);
INSERT INTO events SELECT BASE + 10 + i, 'Shape' || i, BASE + 10 + i, body::jsonb, NULL, '2026-02-01', 't', i % 4, 10 + i FROM unnest(ARRAY[
	'{"big": 5000000000, "yes": true, "deep": {"er": {}}, "lists": [[1], [2, null]]}', '{"items": [{"a": 1}, {"a": 2, "b": "x"}], "same": [{"a": 1}, null]}',
	'{"mixed": [1, "a"]}', '{"numbers": [1, 2.5]}', '{"nulls": [null]}', '{"huge": 100000000000000000000}', '{}']) WITH ORDINALITY bodies(body, i);
INSERT INTO nulls VALUES (BASE, NULL, NULL, NULL, NULL, NULL), (BASE + 1, 1, 'a', 1, '2026-02-01', 1);
`

var connectorChanges = []string{
	`UPDATE people SET email = 'b@example.com' WHERE id = 100; UPDATE people SET id = 102 WHERE id = 101; DELETE FROM people WHERE id = 100`,
	`UPDATE accounts SET n = 2 WHERE id = 100; UPDATE accounts SET tenant = 'v' WHERE id = 100; UPDATE accounts SET id = 7 WHERE id = 101; DELETE FROM accounts WHERE id = 7`,
	`UPDATE uniques SET n = 2 WHERE b = 100; UPDATE uniques SET a = 'b' WHERE b = 100; DELETE FROM uniques WHERE b = 100`,
	`UPDATE nulls SET n = NULL WHERE id = 101; DELETE FROM nulls WHERE id = 100`,
	`DELETE FROM shard_2 WHERE id = 100; UPDATE events SET trace = 'x'; DELETE FROM events`,
}

// Without "warn" and "all", a value that Debezium cannot write would stop it.
const connectorDefaults = `
	publication.name=everything
	publication.autocreate.mode=disabled
	publish.via.partition.root=true
	event.processing.failure.handling.mode=warn
	errors.tolerance=all
	key.converter.schemas.enable=true
	value.converter.schemas.enable=true
	topic.creation.default.partitions=1`

const (
	typedTables = `
	table.include.list=public\.t_(decimal|whole|numeric|money|date|time.*|interval|bytea|hstore|composite|lsn),public.keys,public.defaults,public.nulls,public.zz_last`
	flatTables = `
	table.include.list=public.(orders|people|keyless|evolving|nulls|zz_last)
	transforms=flat
	transforms.flat.type=io.debezium.transforms.ExtractNewRecordState`
	// The table that ends the test keeps its topic.
	exceptLast = `
	predicates=last
	predicates.last.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
	predicates.last.pattern=.*zz_last
	transforms=step
	transforms.step.predicate=last
	transforms.step.negate=true`
	eventRouter = exceptLast + `
	table.include.list=public.events,public.zz_last
	transforms.step.type=io.debezium.transforms.outbox.EventRouter
	transforms.step.table.field.event.id=event_id
	transforms.step.table.field.event.key=owner
	transforms.step.table.field.event.payload=body
	transforms.step.route.by.field=kind`
)

// connectorFiles together have every key that changes records. Each name is also the topic prefix.
var connectorFiles = map[string]string{
	"doubles": typedTables + `
	decimal.handling.mode=double
	time.precision.mode=connect
	binary.handling.mode=hex
	interval.handling.mode=string
	hstore.handling.mode=map`,

	"strings": typedTables + `
	decimal.handling.mode=string
	time.precision.mode=isostring
	binary.handling.mode=base64-url-safe
	extended.headers.enabled=false
	value.converter.replace.null.with.default=false`,

	"structured": `
	table.include.list=public\.t_(date|time.*|interval),public.keys,public.defaults,public.nulls,public.zz_last
	time.precision.mode=structured`,

	"rewrittennulls": flatTables + `
	table.include.list=public.(nulls|zz_last)
	transforms.flat.delete.tombstone.handling.mode=rewrite
	value.converter.replace.null.with.default=false`,

	"keptnulls": flatTables + `
	table.include.list=public.(nulls|zz_last)
	transforms.flat.delete.tombstone.handling.mode=rewrite
	transforms.flat.replace.null.with.default=false
	value.converter.replace.null.with.default=false`,

	"column": exceptLast + `
	table.include.list=public.(nulls|zz_last)
	skipped.operations=d
	transforms.step.type=org.apache.kafka.connect.transforms.ExtractField$Value
	transforms.step.field.syntax.version=V2
	transforms.step.field=after.s
	value.converter.replace.null.with.default=false`,

	"nanos": typedTables + `
	time.precision.mode=nanoseconds
	binary.handling.mode=base64
	include.unknown.datatypes=true
	value.converter.decimal.format=NUMERIC`,

	"micros": `
	schema.include.list=odd.schema,PUBLIC
	table.include.list=public.t_time(stamp)?\d{0\,1},odd.*,public.zz_last
	time.precision.mode=microseconds
	schema.name.adjustment.mode=avro_unicode
	field.name.adjustment.mode=avro_unicode
	skipped.operations=u,d`,

	"masks": `
	schema.exclude.list=Odd Schema
	table.exclude.list=public.(t_.*|defaults|matrices|computed|.*documents|readings.*|outbox|events)
	column.exclude.list=public.people.secret,.*\.NOTE
	column.mask.with.4.chars=public.people.card,public.people.m
	column.mask.hash.SHA-256.with.salt.pepper=public.people.name
	column.mask.hash.v2.MD5.with.salt.s.a.l.t=public.people.(email|phone)
	column.truncate.to.3.chars=public.people.(bio|photo)
	message.key.columns=public.accounts:tenant
	tombstones.on.delete=false
	skipped.operations=none
	topic.creation.groups=wide
	topic.creation.wide.include=masks.public.(people|orders|keys)
	topic.creation.wide.exclude=.*orders
	topic.creation.wide.partitions=5`,

	"transactions": `
	table.include.list=public.(orders|people|zz_last)
	provide.transaction.metadata=true
	topic.transaction=boundaries`,

	"flat": flatTables + `
	column.include.list=.*\.(id|region|amount|name|a|b|c)
	transforms.flat.add.fields=op,table:from,source.lsn,ts_ms,source.ts_ms,txId
	transforms.flat.add.headers=op,source.db:database
	transforms.flat.add.headers.prefix=h_`,

	"rewritten": flatTables + `
	transforms=flat,route
	transforms.flat.delete.tombstone.handling.mode=rewrite-with-tombstone
	transforms.flat.add.fields=op
	transforms.flat.add.fields.prefix=
	transforms.flat.add.headers=op,table
	transforms.route.type=org.apache.kafka.connect.transforms.RegexRouter
	transforms.route.regex=([^.]+)\.[^.]+\.(?<table>[a-y]+)
	transforms.route.replacement=$1_${table}$10
	key.converter=org.apache.kafka.connect.storage.StringConverter`,

	"extracted": flatTables + `
	table.include.list=public.(people|shard_2|zz_last)
	transforms=flat,key
	transforms.flat.delete.tombstone.handling.mode=delete-to-tombstone
	transforms.key.type=org.apache.kafka.connect.transforms.ExtractField$Key
	transforms.key.field=id
	key.converter.schemas.enable=false
	value.converter.schemas.enable=false`,

	"byrow": exceptLast + `
	table.include.list=public.(accounts|zz_last)
	transforms.step.type=io.debezium.transforms.ExtractNewRecordState
	transforms.step.delete.tombstone.handling.mode=drop
	transforms.step.route.by.field=tenant
	snapshot.mode=no_data
	value.converter=org.apache.kafka.connect.storage.StringConverter`,

	"logical": `
	table.include.list=public.(shard_.|t_time3|zz_last)
	time.precision.mode=adaptive_time_microseconds
	transforms=shards
	transforms.shards.type=io.debezium.transforms.ByLogicalTableRouter
	transforms.shards.topic.regex=(.*)shard_\d
	transforms.shards.topic.replacement=$1shards
	transforms.shards.key.field.regex=.*_(\d)
	transforms.shards.key.field.replacement=$1`,

	"after": `
	table.include.list=public.(orders|zz_last)
	transforms=after
	transforms.after.type=org.apache.kafka.connect.transforms.ExtractField$Value
	transforms.after.field=after
	value.converter.schemas.enable=false`,

	"expanded": eventRouter + `
	transforms.step.route.topic.replacement=expanded.${routedByValue}
	transforms.step.table.expand.json.payload=true
	transforms.step.table.field.event.timestamp=at
	transforms.step.table.fields.additional.placement=trace:header,owner:header:stamped,missing:header
	transforms.step.table.field.additional.missing=ignore
	transforms.step.route.tombstone.on.empty.payload=true
	key.converter=org.apache.kafka.connect.storage.StringConverter
	value.converter.schemas.enable=false`,

	"enveloped": eventRouter + `
	transforms.step.route.topic.regex=(.)(?<routedByValue>.*)
	transforms.step.route.topic.replacement=enveloped.${routedByValue}.$1
	transforms.step.table.fields.additional.placement=trace:envelope,at:envelope:when`,

	"inferred": eventRouter + `
	transforms.step.route.topic.replacement=inferred.${routedByValue}
	transforms.step.table.expand.json.payload=true
	transforms.step.table.json.payload.null.behavior=optional_bytes
	transforms.step.table.json.payload.empty.array.behavior=optional_string
	transforms.step.table.fields.additional.placement=place:partition
	topic.creation.default.partitions=4`,

	"avroversioned": eventRouter + `
	transforms.step.route.topic.replacement=avroversioned.${routedByValue}
	transforms.step.table.expand.json.payload=true
	transforms.step.table.field.event.schema.version=revision
	transforms.step.table.fields.additional.placement=trace:envelope
	snapshot.mode=no_data`,

	"binary": eventRouter + `
	transforms.step.table.field.event.payload=raw
	transforms.step.route.topic.replacement=binary.public.${routedByValue}
	table.include.list=public.events
	value.converter=io.debezium.converters.BinaryDataConverter`,

	// The registry cannot serve a schema of Debezium's that has the default "{}".
	"avro": `
	table.include.list=public.(t_(bool|int2|float.|decimal|numeric|money|text|bytea|bits|date|timestamptz|uuid|point|polygon|enum|hstore|xml|multirange)|orders|defaults|nulls|evolving|zz_last),Odd.*
	column.exclude.list=public.defaults.j
	hstore.handling.mode=map
	schema.name.adjustment.mode=avro
	field.name.adjustment.mode=avro`,

	"avrostructured": `
	table.include.list=public.(t_date|t_interval|t_timestamptz|zz_last)
	time.precision.mode=structured`,

	"avroflat": flatTables + `
	table.include.list=public.(orders|keys|t_time3|t_timestamp3|zz_last)
	time.precision.mode=connect
	transforms.flat.delete.tombstone.handling.mode=rewrite
	transforms.flat.add.fields=op,lsn`,
}
