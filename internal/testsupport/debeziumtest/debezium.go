//go:build unix

// Package debeziumtest runs Debezium's PostgreSQL connector in a standalone Kafka
// Connect worker on loopback, for comparisons and benchmarks. It needs Java 17 or
// later, and Maven for the first download.
package debeziumtest

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Version is the Debezium release that Command runs.
const Version = "3.7.1.Final"

const apicurioConverter = "io.apicurio:apicurio-registry-utils-converter:2.6.13.Final"

var connect = []string{
	"org.apache.kafka:connect-runtime:4.4.0", "org.apache.kafka:connect-json:4.4.0", "org.apache.kafka:connect-transforms:4.4.0",
	"org.slf4j:slf4j-simple:1.7.36", "org.apache.logging.log4j:log4j-core:2.25.3",
}

// Properties are the settings of a worker or a connector.
type Properties map[string]string

// Connector returns the settings that capture a database as JSON without schemas, with
// name as the topic prefix and the slot. more is added to them.
func Connector(t testing.TB, name, databaseURL string, more Properties) Properties {
	t.Helper()
	u, err := url.Parse(databaseURL)
	require.NoError(t, err)
	password, _ := u.User.Password()
	p := Properties{
		"name": name, "topic.prefix": name, "slot.name": name, "publication.name": name,
		"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
		"database.hostname": u.Hostname(), "database.port": u.Port(), "database.dbname": u.Path[1:],
		"database.user": u.User.Username(), "database.password": password, "database.sslmode": "disable",
		"topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "1",
	}
	for _, part := range []string{"key", "value"} {
		p[part+".converter"] = "org.apache.kafka.connect.json.JsonConverter"
		p[part+".converter.schemas.enable"] = "false"
	}
	maps.Copy(p, more)
	return p
}

// Command returns the command line of a worker that runs the connectors. more is added
// to the worker's settings.
func Command(t testing.TB, brokers, javaOptions []string, more Properties, connectors ...Properties) []string {
	t.Helper()
	jars := fetch(t, "debezium-avro-"+Version, append(connect, "io.debezium:debezium-connector-postgres:"+Version, apicurioConverter)...)
	return command(t, jars, brokers, javaOptions, more, connectors)
}

// SinkCommand is [Command] for Debezium's JDBC sink, whose later releases Maven Central cannot resolve.
func SinkCommand(t testing.TB, brokers, javaOptions []string, connectors ...Properties) []string {
	t.Helper()
	jars := fetch(t, "debezium-jdbc-3.3.1", append(connect, "io.debezium:debezium-connector-jdbc:3.3.1.Final", "org.postgresql:postgresql:42.7.7", apicurioConverter)...)
	return command(t, jars, brokers, javaOptions, nil, connectors)
}

func command(t testing.TB, jars string, brokers, javaOptions []string, more Properties, connectors []Properties) []string {
	t.Helper()
	dir := t.TempDir()
	worker := Properties{
		"bootstrap.servers": strings.Join(brokers, ","),
		"listeners":         "http://127.0.0.1:0", "rest.advertised.host.name": "127.0.0.1",
		"plugin.discovery":             "service_load",
		"offset.storage.file.filename": filepath.Join(dir, "offsets"),
		"key.converter":                "org.apache.kafka.connect.json.JsonConverter",
		"value.converter":              "org.apache.kafka.connect.json.JsonConverter",
	}
	maps.Copy(worker, more)
	args := append([]string{"java", "-Duser.timezone=UTC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}, javaOptions...)
	args = append(args, "-cp", filepath.Join(jars, "*"), "org.apache.kafka.connect.cli.ConnectStandalone")
	for _, properties := range append([]Properties{worker}, connectors...) {
		args = append(args, properties.File(t))
	}
	return args
}

// File writes the settings as a properties file, and returns its path.
func (p Properties) File(t testing.TB) string {
	t.Helper()
	var text []byte
	for name, value := range p {
		text = fmt.Appendf(text, "%s=%s\n", name, strings.ReplaceAll(value, `\`, `\\`))
	}
	path := filepath.Join(t.TempDir(), "settings.properties")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

// fetch returns a folder with the artifacts and what they need. Maven fills it, in the user's
// cache, the first time. Each is GROUP:NAME:VERSION, and then :TYPE:CLASSIFIER if it is no jar.
func fetch(t testing.TB, name string, artifacts ...string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	dir := filepath.Join(cache, "pawl", name)
	require.NoError(t, os.MkdirAll(dir, 0o750))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	lock := flock.New(filepath.Join(dir, "lock"))
	_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	require.NoError(t, err)
	defer func() { _ = lock.Close() }()

	libs := filepath.Join(dir, "libs")
	if _, err := os.Stat(libs); err != nil {
		pom := `<project><modelVersion>4.0.0</modelVersion><groupId>pawl</groupId><artifactId>test</artifactId><version>1</version><dependencies>`
		for _, artifact := range artifacts {
			pom += "<dependency>"
			for i, part := range strings.Split(artifact, ":") {
				pom += fmt.Sprintf("<%s>%s</%[1]s>", [...]string{"groupId", "artifactId", "version", "type", "classifier"}[i], part)
			}
			if strings.Count(artifact, ":") > 2 { // an archive has all that it needs
				pom += "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>"
			}
			pom += "</dependency>"
		}
		pom += "</dependencies></project>"
		partial := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(partial, "pom.xml"), []byte(pom), 0o600))
		maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory="+libs+".partial")
		maven.Dir = partial
		out, err := maven.CombinedOutput()
		require.NoError(t, err, "fetch %s with Maven:\n%s", name, out)
		require.NoError(t, os.Rename(libs+".partial", libs))
	}
	return libs
}
