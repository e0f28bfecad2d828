//go:build unix

package kafkatest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/gofrs/flock"
)

const defaultVersion = "4.4.0"

// pom binds slf4j-simple, which starts faster than Log4j and needs no file.
const pom = `<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>pawl</groupId><artifactId>kafkatest</artifactId><version>1</version><packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>%[1]s</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>%[1]s</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
`

var versionPattern = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

// Version is the Kafka release that Start runs: $PAWL_KAFKA_VERSION, or 4.4.0.
func Version() string { return cmp.Or(os.Getenv("PAWL_KAFKA_VERSION"), defaultVersion) }

// classpath returns Kafka's jars, which Maven fetches into the user's cache the
// first time.
func classpath(ctx context.Context) (string, error) {
	version := Version()
	if !versionPattern.MatchString(version) {
		return "", fmt.Errorf("PAWL_KAFKA_VERSION is %q; want a release like %s", version, defaultVersion)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "pawl", "kafka-"+version)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}

	// Test packages run side by side, and only one of them should download.
	lock := flock.New(filepath.Join(dir, "lock"))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", fmt.Errorf("lock %s: %w", dir, err)
	}
	defer func() { _ = lock.Close() }()

	libs := filepath.Join(dir, "libs")
	if _, err := os.Stat(libs); err != nil {
		if err := fetch(ctx, version, libs); err != nil {
			return "", err
		}
	}
	return filepath.Join(libs, "*"), nil
}

// fetch creates libs by a rename, so a download that was cut short is never used.
func fetch(ctx context.Context, version, libs string) error {
	dir, partial := filepath.Dir(libs), libs+".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "pom.xml"), fmt.Appendf(nil, pom, version), 0o600); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory="+partial)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("fetch Kafka %s with Maven: %w\n%s", version, err, out)
	}
	return os.Rename(partial, libs)
}
