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

const pom = `<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>pawl</groupId><artifactId>debeziumtest</artifactId><version>1</version><packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-runtime</artifactId><version>4.4.0</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-json</artifactId><version>4.4.0</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-transforms</artifactId><version>4.4.0</version></dependency>
    <dependency><groupId>io.debezium</groupId><artifactId>debezium-connector-postgres</artifactId><version>` + Version + `</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
    <dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-core</artifactId><version>2.25.3</version></dependency>
  </dependencies>
</project>
`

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
	args = append(args, "-cp", classpath(t), "org.apache.kafka.connect.cli.ConnectStandalone")
	for i, properties := range append([]Properties{worker}, connectors...) {
		var text []byte
		for name, value := range properties {
			text = fmt.Appendf(text, "%s=%s\n", name, value)
		}
		path := filepath.Join(dir, fmt.Sprintf("%d.properties", i))
		require.NoError(t, os.WriteFile(path, text, 0o600))
		args = append(args, path)
	}
	return args
}

// classpath returns the jars, which Maven fetches into the user's cache the first time.
func classpath(t testing.TB) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	dir := filepath.Join(cache, "pawl", "debezium-"+Version)
	require.NoError(t, os.MkdirAll(dir, 0o750))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	lock := flock.New(filepath.Join(dir, "lock"))
	_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	require.NoError(t, err)
	defer func() { _ = lock.Close() }()

	libs := filepath.Join(dir, "libs")
	if _, err := os.Stat(libs); err != nil {
		partial := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(partial, "pom.xml"), []byte(pom), 0o600))
		maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory="+libs+".partial")
		maven.Dir = partial
		out, err := maven.CombinedOutput()
		require.NoError(t, err, "fetch Debezium with Maven:\n%s", out)
		require.NoError(t, os.Rename(libs+".partial", libs))
	}
	return filepath.Join(libs, "*")
}
