//go:build e2e && unix

package cdc

import (
	"fmt"
	"strings"
)

// typeCases has each built-in type that a table can hold, with its edge values.
var typeCases = []struct {
	table, sqlType string
	values         []string
}{
	{"bool", "boolean", []string{"t", "f"}},
	{"int2", "smallint", []string{"0", "-32768", "32767"}},
	{"int4", "integer", []string{"1", "-2147483648", "2147483647"}},
	{"int8", "bigint", []string{"1", "-9223372036854775808", "9223372036854775807"}},
	{"oid", "oid", []string{"1", "4294967295"}},
	{"float4", "real", []string{"1.5", "0", "-0", "100", "0.1", "1e7", "1e-4", "3.4028235e38", "1e-45", "NaN", "Infinity", "-Infinity"}},
	{"float8", "double precision", []string{"1.5", "0", "1234567", "12345678.9", "0.001", "1.7976931348623157e308", "5e-324", "NaN", "Infinity", "-Infinity"}},
	{"decimal", "numeric(30,4)", []string{"1.5", "0", "-0.0001", "0.0128", "-0.0128", "-0.0129", "0.0255", "922337203685477.5808", "-99999999999999999999999999.9999", "NaN"}},
	{"whole", "numeric(10)", []string{"12", "-32768"}},
	{"rounded", "numeric(5,-2)", []string{"12300", "0"}},
	{"numeric", "numeric", []string{"1.50", "0", "0.000", "100", "-1e-20", "123456789012345678901234567890.123", "NaN", "Infinity", "-Infinity"}},
	{"money", "money", []string{"1.5", "-1234567.89", "92233720368547758.07"}},
	{"text", "text", []string{"plain", "", "NULL", "a \"quoted\" \\ {x,y} / <&>", "\t\n\r\b\f\x01\x1f\x7f", "żółw 日本 😀 \u2028"}},
	{"varchar", "varchar(10)", []string{"abc", ""}},
	{"bpchar", "char(5)", []string{"ab", ""}},
	{"char", `"char"`, []string{"a"}},
	{"name", "name", []string{"a name"}},
	{"bytea", "bytea", []string{`\x00ff10`, `\x`, `\x01`}},
	{"bit", "bit(1)", []string{"1", "0"}},
	{"bits", "bit(10)", []string{"1000000001", "0000000000", "0000000011"}},
	{"varbit", "varbit(20)", []string{"101", "", "1", "0", "00000000100000001"}},
	{"anybits", "varbit", []string{"101", "1"}},
	{"date", "date", []string{"2024-02-29", "1969-12-31", "0001-01-01", "1582-10-10", "0044-03-15 BC", "12345-01-01", "infinity", "-infinity"}},
	{"time", "time", []string{"12:34:56.789012", "00:00:00", "24:00:00"}},
	{"time3", "time(3)", []string{"12:34:56.789", "24:00:00"}},
	{"time0", "time(0)", []string{"12:34:56"}},
	{"timetz", "timetz", []string{"12:34:56.789+02", "00:30:00+05:30", "23:00:00-08", "12:00:00.000001+00", "24:00:00+00"}},
	{"timestamp", "timestamp", []string{"2024-02-29 12:34:56.789012", "1969-12-31 23:59:59.999999", "0001-01-01", "0044-03-15 12:00 BC", "12345-01-01", "infinity", "-infinity"}},
	{"timestamp3", "timestamp(3)", []string{"2024-02-29 12:34:56.789", "1969-12-31 23:59:59.999", "infinity", "-infinity"}},
	{"timestamp0", "timestamp(0)", []string{"2024-02-29 12:34:56"}},
	{"timestamptz", "timestamptz", []string{"2024-02-29 12:34:56.789012+02", "2024-01-01 00:00:00+00", "2024-01-01 00:00:00.12+00", "1800-01-01 00:00+00", "0044-03-15 12:00+00 BC", "12345-01-01 00:00+00", "infinity", "-infinity"}},
	{"timestamptz3", "timestamptz(3)", []string{"2024-02-29 12:34:56.7+02", "2024-01-01 00:00:00+00"}},
	{"timestamptz0", "timestamptz(0)", []string{"2024-01-01 00:00:00+00"}},
	{"interval", "interval", []string{"1 year 2 months 3 days 04:05:06.789", "0", "-1 month 2 days -00:00:00.000001", "1000 hours", "100 years"}},
	{"uuid", "uuid", []string{"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"}},
	{"json", "json", []string{`{"a": [1, 2.50],  "b":"\u00e9"}`, "null", `"x"`}},
	{"jsonb", "jsonb", []string{`{"b": 1, "a": {"c": null}}`, "[]"}},
	{"jsonpath", "jsonpath", []string{"$.a[*]"}},
	{"xml", "xml", []string{"<a b=\"1\">c</a>"}},
	{"inet", "inet", []string{"127.0.0.1", "::1", "127.0.0.1/8"}},
	{"cidr", "cidr", []string{"127.0.0.0/8"}},
	{"macaddr", "macaddr", []string{"08:00:2b:01:02:03"}},
	{"macaddr8", "macaddr8", []string{"08:00:2b:01:02:03:04:05"}},
	{"int4range", "int4range", []string{"[1,10)", "empty", "(,5]"}},
	{"int8range", "int8range", []string{"[1,10)"}},
	{"numrange", "numrange", []string{"[1.5,2.5]"}},
	{"daterange", "daterange", []string{"[2024-01-01,2024-02-01)"}},
	{"tsrange", "tsrange", []string{"[2024-01-01 10:00,2024-02-01)"}},
	{"tstzrange", "tstzrange", []string{"[2024-01-01 10:00+02,infinity)"}},
	{"multirange", "int4multirange", []string{"{[1,3),[5,7)}"}},
	{"point", "point", []string{"(1.5,-2)", "(0,0)"}},
	{"line", "line", []string{"{1,2,3}"}},
	{"lseg", "lseg", []string{"[(0,0),(1,1)]"}},
	{"box", "box", []string{"(1,1),(0,0)"}},
	{"path", "path", []string{"[(0,0),(1,1)]"}},
	{"polygon", "polygon", []string{"((0,0),(1,1),(1,0))"}},
	{"circle", "circle", []string{"<(0,0),1>"}},
	{"tsvector", "tsvector", []string{"a:1 fat:2"}},
	{"tsquery", "tsquery", []string{"fat & rat"}},
	{"lsn", "pg_lsn", []string{"16/B374D848"}},
	{"xid8", "xid8", []string{"42"}},
	{"enum", "mood", []string{"sad", "so, so"}},
	{"domain", "price", []string{"12.34"}},
	{"domain2", "label", []string{"x"}},
	{"composite", "pair", []string{"(1,x)"}},
	{"hstore", "hstore", []string{`a=>1, "b c"=>NULL, d=>"\"q\""`, "", "z=>1, aa=>2"}},
	{"citext", "citext", []string{"MiXed"}},
	{"ltree", "ltree", []string{"a.b.c"}},
}

const workloadSchema = `
CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
CREATE TYPE mood AS ENUM ('sad', 'so, so', 'happy');
CREATE DOMAIN price AS numeric(8,2);
CREATE DOMAIN word AS varchar(20);
CREATE DOMAIN label AS word;
CREATE TYPE pair AS (a int, b text);
CREATE TABLE orders (note text, region text, id int, amount int NOT NULL, PRIMARY KEY (id, region));
CREATE TABLE documents (id int PRIMARY KEY, n int, body text, data bytea, doc jsonb, words text[], numbers int[]);
ALTER TABLE documents ALTER body SET STORAGE EXTERNAL, ALTER data SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL,
	ALTER words SET STORAGE EXTERNAL, ALTER numbers SET STORAGE EXTERNAL;
CREATE TABLE whole_documents (LIKE documents INCLUDING ALL);
ALTER TABLE whole_documents REPLICA IDENTITY FULL;
CREATE TABLE keyless (a int, b text);
ALTER TABLE keyless REPLICA IDENTITY FULL;
CREATE TABLE indexed (code text NOT NULL, n int);
CREATE UNIQUE INDEX indexed_code ON indexed (code);
ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code;
CREATE TABLE evolving (id int PRIMARY KEY, a int);
CREATE TABLE readings (id int, day date, value int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE readings_old PARTITION OF readings FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
CREATE TABLE readings_new PARTITION OF readings DEFAULT;
CREATE TABLE defaults (id serial PRIMARY KEY, n int NOT NULL DEFAULT -7, s text NOT NULL DEFAULT 'it''s', b bool NOT NULL DEFAULT true,
	d numeric(5,2) NOT NULL DEFAULT 1.5, u uuid NOT NULL DEFAULT gen_random_uuid(), at timestamptz NOT NULL DEFAULT now(),
	local timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, i bigint GENERATED ALWAYS AS IDENTITY, m mood NOT NULL DEFAULT 'happy',
	j jsonb NOT NULL DEFAULT '{}', optional int DEFAULT 5);
CREATE TABLE keys (u uuid, t text, n numeric(6,2), at timestamptz, f float8, b bytea, PRIMARY KEY (u, t, n, at, f, b));
CREATE TABLE matrices (id int PRIMARY KEY, m int[]);
CREATE TABLE computed (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
CREATE SCHEMA "Odd Schema";
CREATE TABLE "Odd Schema"."2 Größe-x" ("The Id" int PRIMARY KEY, "a-b" text);
CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL, aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload jsonb);
`

// createWorkload returns the statements that make the workload's tables.
func createWorkload() string {
	statements := workloadSchema
	for _, c := range typeCases {
		statements += fmt.Sprintf("CREATE TABLE t_%s (id int PRIMARY KEY, optional %[2]s, required %[2]s NOT NULL, list %[2]s[]);\n", c.table, c.sqlType)
	}
	return statements
}

// insertWorkload returns statements that fill every table, with ids above base.
func insertWorkload(base int) string {
	var b strings.Builder
	for _, c := range typeCases {
		for i, value := range c.values {
			literal := "'" + value + "'::" + c.sqlType
			fmt.Fprintf(&b, "INSERT INTO t_%s VALUES (%d, %[3]s, %[3]s, ARRAY[%[3]s, NULL]);\n", c.table, base+i+1, literal)
			if i == 0 {
				fmt.Fprintf(&b, "INSERT INTO t_%s VALUES (%d, NULL, %s, '{}');\n", c.table, base, literal)
			}
		}
	}
	return b.String() + strings.ReplaceAll(`
INSERT INTO orders VALUES ('first', 'eu', BASE, 10), (NULL, 'us', BASE + 1, 20);
INSERT INTO documents SELECT BASE, 0, repeat('x', 9000), repeat('y', 9000)::bytea, to_jsonb(repeat('z', 9000)),
	ARRAY[repeat('w', 9000)], array_fill(1, ARRAY[3000]);
INSERT INTO whole_documents SELECT * FROM documents WHERE id = BASE;
INSERT INTO keyless VALUES (BASE, 'x');
INSERT INTO indexed VALUES ('cBASE', 1);
INSERT INTO evolving VALUES (BASE, 1);
INSERT INTO readings VALUES (BASE, '2023-06-01', 1), (BASE + 1, '2024-06-01', 2);
INSERT INTO defaults (optional) VALUES (1), (NULL);
INSERT INTO keys VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', E'é"\\/\n\x1f😀', BASE, '2024-01-01 10:00:00.5+00', 1e10, '\x01');
INSERT INTO matrices VALUES (BASE, '{{1,2},{3,4}}'), (BASE + 1, '[5:6]={1,2}');
INSERT INTO computed VALUES (BASE);
INSERT INTO "Odd Schema"."2 Größe-x" VALUES (BASE, 'x');
INSERT INTO outbox VALUES (md5('aBASE')::uuid, 'order', '17', 'Placed', '{"total": 12.50}'), (md5('bBASE')::uuid, 'order', '18', 'Emptied', NULL);
`, "BASE", fmt.Sprint(base))
}

// changeWorkload returns transactions that change the rows with ids from 100.
func changeWorkload() []string {
	var b strings.Builder
	for _, c := range typeCases {
		fmt.Fprintf(&b, "UPDATE t_%s SET optional = required WHERE id = 100; DELETE FROM t_%[1]s WHERE id = 101;\n", c.table)
	}
	return []string{
		b.String(),
		`UPDATE orders SET amount = 11 WHERE id = 100; UPDATE orders SET id = 150 WHERE id = 101; DELETE FROM orders WHERE id = 100`,
		`BEGIN; INSERT INTO orders VALUES ('kept', 'eu', 160, 1); SAVEPOINT s; INSERT INTO orders VALUES ('undone', 'eu', 161, 1);
		 ROLLBACK TO s; SAVEPOINT r; INSERT INTO orders VALUES ('kept too', 'eu', 162, 1); RELEASE r; COMMIT`,
		`BEGIN; INSERT INTO orders VALUES ('undone', 'eu', 170, 1); ROLLBACK`,
		`UPDATE documents SET n = 1 WHERE id = 100; UPDATE documents SET id = 101 WHERE id = 100; DELETE FROM documents WHERE id = 101`,
		`UPDATE whole_documents SET n = 1 WHERE id = 100; UPDATE whole_documents SET id = 101 WHERE id = 100; DELETE FROM whole_documents WHERE id = 101`,
		`UPDATE keyless SET b = 'y' WHERE a = 100; DELETE FROM keyless WHERE a = 100`,
		`UPDATE indexed SET n = 2 WHERE code = 'c100'; UPDATE indexed SET code = 'd' WHERE code = 'c100'; DELETE FROM indexed WHERE code = 'd'`,
		`UPDATE readings SET value = 3 WHERE id = 101; UPDATE readings SET day = '2024-07-01' WHERE id = 100`,
		`DELETE FROM defaults WHERE id = 3; DELETE FROM keys WHERE n = 100`,
		`UPDATE outbox SET type = 'Changed' WHERE aggregateid = '17'; DELETE FROM outbox`,
		`ALTER TABLE evolving ADD b text; INSERT INTO evolving VALUES (110, 1, 'added')`,
		`ALTER TABLE evolving ALTER a TYPE bigint; INSERT INTO evolving VALUES (111, 5000000000, 'widened')`,
		`ALTER TABLE evolving RENAME b TO c; INSERT INTO evolving VALUES (112, 1, 'renamed')`,
		`ALTER TABLE evolving DROP a; INSERT INTO evolving VALUES (113, 'dropped')`,
		`TRUNCATE evolving`,
	}
}
