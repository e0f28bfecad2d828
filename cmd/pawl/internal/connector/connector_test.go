package connector

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
	"github.com/pawl/pawl/producer"
)

// e2e/cdc gives Debezium and pawl the same files, and compares their records.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const least = `connector.class=io.debezium.connector.postgresql.PostgresConnector
database.hostname=127.0.0.1
database.user=app
database.dbname=shop
topic.prefix=p
key.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter=org.apache.kafka.connect.json.JsonConverter
value.converter.schemas.enable=false
`

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "settings")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func read(t *testing.T, lines ...string) *Connector {
	t.Helper()
	c, err := Read(write(t, least+strings.ReplaceAll(strings.Join(lines, "\n"), `\`, `\\`)), Given{})
	require.NoError(t, err)
	return c
}

func change(op pgsource.Op) *pgsource.Change {
	row := pgsource.Row{{Kind: pgsource.Present, Text: []byte("1")}}
	c := &pgsource.Change{Op: op, Time: time.Unix(1, 0), After: row, Table: &pgsource.Table{
		TableName: pgsource.TableName{Schema: "public", Name: "t"}, Key: []int{0}, Columns: []pgsource.Column{{Name: "id", Type: pgsource.Type{Name: "int4"}}},
	}}
	if op == pgsource.OpDelete {
		c.Before, c.After = row, nil
	}
	return c
}

func records(t *testing.T, c *Connector, op pgsource.Op) (lines []string, err error) {
	f, err := pgformat.New(c.Config)
	require.NoError(t, err)
	err = f.Encode(t.Context(), change(op), func(r producer.Record) error {
		lines = append(lines, fmt.Sprintf("%s %s", r.Topic, r.Value))
		return nil
	})
	return lines, err
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	t.Setenv("PAWL_TEST_HOST", "127.0.0.1")
	secrets := strings.ReplaceAll(write(t, "password=p@ss/w:rd é\n"), `\`, `/`)
	members := `"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "database.hostname": "${env:PAWL_TEST_HOST}", "database.port": 6543,
		"database.user": "app", "database.password": "${file:` + secrets + `:password}", "database.dbname": "my shop", "database.server.name": "p",
		"tombstones.on.delete": false, "table.exclude.list": null, "table.include.list": "public\\.a, public.b", "heartbeat.interval.ms": "1"`
	properties := "# a comment\nconnector.class=PostgresConnector\ndatabase.hostname = ${env:PAWL_TEST_HOST} \ndatabase.port:6543\ndatabase.user app\n" +
		"database.password=${file:" + secrets + ":password}\ndatabase.dbname=my shop\ndatabase.server.name=p\ntombstones.on.delete=False\n" +
		"table.include.list=public\\\\.a, \\\n  public.b\nheartbeat.interval.ms=1"
	for _, clean := range []string{"{" + members + "}", `{"name": "n", "config": {` + members + `}, "tasks": [], "type": "source"}`, properties} {
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		require.NoError(t, err)
		for _, text := range []string{clean, "\ufeff\n" + strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n\r\n", wide} {
			c, err := Read(write(t, text), Given{Format: "debezium"})
			require.NoError(t, err, text)
			d := c.Database
			assert.Equal(t, "127.0.0.1 6543 app p@ss/w:rd é my shop", fmt.Sprint(d.Host, " ", d.Port, " ", d.User, " ", d.Password, " ", d.Database))
			assert.Equal(t, "p debezium dbz_publication", c.Prefix+" "+c.Slot+" "+c.Publication)
			assert.Contains(t, c.NoEffect, "heartbeat.interval.ms")
			assert.True(t, c.Config.NoTombstones)
			for name, want := range map[string]bool{"a": true, "B": true, "ab": false} {
				assert.Equal(t, want, c.Admits(pgsource.TableName{Schema: "public", Name: name}, false, false))
			}
		}
	}
	for text, want := range map[string]string{"{\n// x\n}": "line 2", "[]": "one connector", `{"a": {}}`: "a must be a string", "": "connector.class", "a=\xff": "UTF-8"} {
		_, err := Read(write(t, text), Given{})
		assert.ErrorContains(t, err, want)
	}
}

func TestAllThatCannotBeHonouredIsNamedAtOnce(t *testing.T) {
	t.Setenv("PAWL_TEST_EMPTY", "")
	refused := []string{
		"snapshot.select.statement.overrides=SECRET", "table.whitelist=a", "time.precision.mode=SECRET", "snapshot.mode=custom", "slot.drop.on.stop=true",
		"column.exclude.lst=a", "database.password=${vault:SECRET}", "database.sslmode=${env:PAWL_TEST_UNSET}", "column.include.list=${env:PAWL_TEST_EMPTY}",
		"schema.include.list=(?!a).*", "transforms.a.type=x.InsertField", "transforms.b.replacement=$2", "transforms.b.predicate=none", "transforms.b.other=1",
		"value.converter=io.confluent.connect.protobuf.ProtobufConverter", "key.converter.replace.null.with.default=maybe", "skipped.operations=x",
		"producer.override.partitioner.class=a", "topic.creation.default.partitions=many", "column.mask.hash.MD2.with.salt.SECRET=a",
		"table.include.list=,", "message.prefix.include.list=a", "producer.override.max.request.size=10MB",
	}
	text := least + "transforms=a,b\ntransforms.b.type=org.apache.kafka.connect.transforms.RegexRouter\ntransforms.b.regex=(.*)\n" + strings.Join(refused, "\n")
	_, err := Read(write(t, text), Given{})
	for _, line := range refused {
		key, _, _ := strings.Cut(line, "=")
		assert.ErrorContains(t, err, "\n  "+display(key)+": ")
	}
	assert.NotContains(t, err.Error(), "SECRET")
	_, err = Read(write(t, text), Given{Database: true, StreamOnly: true})
	assert.NoError(t, err, "a stream can be dropped whatever else its file says")
}

func TestConvertersAreNotGuessed(t *testing.T) {
	path := write(t, strings.ReplaceAll(least, "value.converter=", "#"))
	_, err := Read(path, Given{})
	assert.ErrorContains(t, err, "value.converter: it is not in this file")
	assert.NotContains(t, err.Error(), "give --format", "which would change the keys")
	_, err = Read(write(t, strings.NewReplacer("key.converter=", "#", "value.converter=", "#").Replace(least)), Given{})
	assert.ErrorContains(t, err, "give --format")
	c, err := Read(path, Given{Format: "debezium-schema", Prefix: "flag"})
	require.NoError(t, err)
	lines, _ := records(t, c, pgsource.OpInsert)
	assert.Regexp(t, `^flag.public.t {"schema":`, lines[0])
	assert.Regexp(t, `^\[--format takes the place of key.converter[^.]*\.\]$`, c.Differences)
}

func TestWhichTablesAFileAdmits(t *testing.T) {
	for line, want := range map[string]string{
		"table.include.list=.*": "a.t a.u b.t", "table.exclude.list=.*t": "a.u", "schema.include.list=b": "b.t", "schema.exclude.list=b": "a.t a.u",
	} {
		c := read(t, line)
		admitted := slices.DeleteFunc([]string{"a.t", "a.u", "b.t", "a.spatial_ref_sys"}, func(id string) bool {
			schema, name, _ := strings.Cut(id, ".")
			return !c.Admits(pgsource.TableName{Schema: schema, Name: name}, false, false)
		})
		assert.Equal(t, want, strings.Join(admitted, " "), line)
	}
}

func TestHashesKeysAndPredicates(t *testing.T) {
	const routed = "transforms=r transforms.r.type=" + connectTransforms + "RegexRouter transforms.r.regex=.* transforms.r.replacement=routed " +
		"transforms.r.predicate=q predicates=q predicates.q.type=" + connectTransforms + "predicates.TopicNameMatches predicates.q.pattern=p.*"
	for settings, want := range map[string]string{
		"column.mask.hash.MD5.with.salt.x=public.t.s":    `"s":"2882bd02f7c63f33be58ec74aad64d89"`,
		"column.mask.hash.v2.MD5.with.salt.x=public.t.s": `"s":"53e59fface936ea788f7cf51e7b25531"`,
		"message.key.columns=public.t:s,id":              `p.public.t {"s":"a","id":1} `,
		routed:                                           `routed {"id":1} `,
		routed + " transforms.r.negate=true":             `p.public.t {"id":1} `,
	} {
		f, err := pgformat.New(read(t, strings.Fields(settings)...).Config)
		require.NoError(t, err)
		c, got := change(pgsource.OpInsert), ""
		c.Table.Columns, c.Table.FullIdentity = append(c.Table.Columns, pgsource.Column{Name: "s", Type: pgsource.Type{Name: "text"}}), true
		c.After = append(c.After, pgsource.Value{Kind: pgsource.Present, Text: []byte("a")})
		require.NoError(t, f.Encode(t.Context(), c, func(r producer.Record) error {
			got = fmt.Sprintf("%s %s %s", r.Topic, r.Key, r.Value)
			return nil
		}))
		assert.Contains(t, got, want, settings)
	}
}

func TestJavasPatterns(t *testing.T) {
	for _, java := range []string{`[a-z&&[^b]]`, `[[:alpha:]]`, `a*+`, `(a)\1`, `\p{Alpha}`, `(?U)a`, `(?x)a b`, `(?<=a)b`, `\bid`, `a{1`, `a{01}`, `[]a]`, `[é]`, `\012`, `a\`, `(a`} {
		_, err := translate(java, true)
		assert.Error(t, err, java)
	}
	for java, names := range map[string][2]string{
		`a|ab`: {"AB", "abc"}, `\Qa.b\E\d{1,2}`: {"a.b12", "axb1"}, `größe`: {"GRöße", "GRÖße"}, `[^\s.]+\s`: {"a\v", "a.b "}, `[\s-_]`: {"-", "A"}, `(?<n>a)(?-i:b)`: {"Ab", "AB"},
	} {
		s := newFile(nil)
		matches := s.matcher("key", true, java)
		require.NoError(t, s.err())
		assert.True(t, matches(names[0]), java)
		assert.False(t, matches(names[1]), java)
	}
	for regex, topics := range map[string][2]string{`p\.(\w+)\.t`: {`$1_$10\$$0`, "public_public0$p.public.t"}, `p\..*?`: {"x", "xpublic.t"}, `public`: {"x", "p.public.t"}} {
		lines, _ := records(t, read(t, "transforms=r", "transforms.r.type="+connectTransforms+"RegexRouter", "transforms.r.regex="+regex, "transforms.r.replacement="+topics[0]), pgsource.OpInsert)
		assert.Equal(t, topics[1], strings.Fields(lines[0])[0])
	}
}

func TestTheOlderNamesOfFlattening(t *testing.T) {
	for settings, want := range map[string][]string{
		"drop.tombstones=true": nil, "drop.tombstones=false": {"p.public.t "}, "delete.handling.mode=none": {"p.public.t null"},
		"delete.handling.mode=rewrite add.source.fields=table":             {`p.public.t {"id":1,"__deleted":"true","__table":"t"}`},
		"delete.handling.mode=rewrite delete.tombstone.handling.mode=drop": nil,
	} {
		c := read(t, "transforms=u", "transforms.u.type="+debeziumTransforms+"ExtractNewRecordState", strings.ReplaceAll(" "+settings, " ", "\ntransforms.u."))
		lines, _ := records(t, c, pgsource.OpDelete)
		assert.Equal(t, want, lines, settings)
	}
}

func TestSnapshotModes(t *testing.T) {
	const based = "configuration_based\nsnapshot.mode.configuration.based.start.stream=true\nsnapshot.mode.configuration.based.snapshot.data="
	for mode, want := range map[string][3]bool{
		"initial": {}, "no_data": {true}, based + "false": {true}, "always": {1: true}, based + "true": {1: true}, "INITIAL_ONLY": {2: true},
	} {
		c := read(t, "snapshot.mode="+mode)
		assert.Equal(t, want, [3]bool{c.NoSnapshot, c.AlwaysSnapshot, c.SnapshotOnly}, mode)
	}
	_, err := Read(write(t, least+"snapshot.mode=configuration_based"), Given{})
	assert.ErrorContains(t, err, "start.stream: ")
}

func TestTopicGroups(t *testing.T) {
	assert.Nil(t, read(t, "topic.creation.enable=true").Creation)
	c := read(t, "topic.creation.default.partitions=3", "topic.creation.default.retention.ms=5", "topic.creation.groups=g",
		"topic.creation.g.include=a.*", "topic.creation.g.exclude=ab", "topic.creation.g.replication.factor=2", "topic.creation.g.cleanup.policy=compact")
	assert.Equal(t, TopicSettings{3, 2, map[string]string{"retention.ms": "5", "cleanup.policy": "compact"}}, c.Creation("a"))
	assert.Equal(t, TopicSettings{3, -1, map[string]string{"retention.ms": "5"}}, c.Creation("ab"))
}

func TestTheRegistrysCredentialsAndTLS(t *testing.T) {
	for header, setting := range map[string]string{"Basic dTpw": "basic.auth.user.info=u:p", "Bearer token": "bearer.auth.token=token"} {
		registry := srfake.NewRegistry(srfake.WithAuth(header))
		server := httptest.NewTLSServer(registry.Handler())
		t.Cleanup(server.Close)
		trust := "\nschema.registry.ssl.truststore.location=" + filepath.ToSlash(write(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))))
		try := func(properties string) error {
			c, err := Read(write(t, least), Given{Format: "avro", Registry: Registry{server.URL, write(t, properties)}})
			require.NoError(t, err)
			_, err = records(t, c, pgsource.OpInsert)
			return err
		}
		assert.NoError(t, try(setting+trust))
		assert.Equal(t, classify.Auth, classify.Classify(try(trust)).Category)
		assert.ErrorContains(t, try(setting), "certificate")
	}
	_, err := Registry{URL: "http://u:SECRET@127.0.0.1"}.Converter()
	assert.ErrorContains(t, err, "must not hold a password")
	assert.NotContains(t, err.Error(), "SECRET")
}

func TestTheDatabasesTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	server.Close()
	pair := server.TLS.Certificates[0]
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	require.NoError(t, err)
	certificate := write(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})))
	for _, key := range [][]byte{der, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})} {
		config := read(t, "database.sslmode=verify-full", "database.sslrootcert="+certificate, "database.sslcert="+certificate, "database.sslkey="+write(t, string(key))).Database.TLSConfig
		assert.False(t, config.InsecureSkipVerify)
		assert.NotNil(t, config.RootCAs)
		assert.True(t, bytes.Equal(pair.Certificate[0], config.Certificates[0].Certificate[0]))
	}
	assert.Equal(t, (*tls.Config)(nil), read(t, "database.sslmode=disable").Database.TLSConfig)
}

func TestNullsAndHeadersHaveDebeziumsDefaults(t *testing.T) {
	const avro = "value.converter=" + avroConverter + "\nvalue.converter.schema.registry.url=http://127.0.0.1\n"
	for _, c := range []struct {
		lines, format string
		replaced      bool
	}{
		{"", "", true}, {"", "debezium", true}, {avro, "", true}, {avro + "value.converter.replace.null.with.default=false", "", true},
		{"value.converter.replace.null.with.default=false", "", false}, {"value.converter.replace.null.with.default=false", "debezium", false},
		{avro + "value.converter.ignore.default.for.nullables=true", "", false},
	} {
		file, err := Read(write(t, least+c.lines), Given{Format: c.format})
		require.NoError(t, err)
		assert.Equal(t, c.replaced, file.Config.Value.DefaultForNull, c)
		assert.True(t, file.Config.Key.DefaultForNull && file.Config.ContextHeaders)
	}
	assert.False(t, read(t, "extended.headers.enabled=false").Config.ContextHeaders)
}
