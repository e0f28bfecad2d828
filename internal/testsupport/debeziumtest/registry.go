//go:build unix

package debeziumtest

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// Registry is the address of an Apicurio Registry.
type Registry struct{ Port int }

// Command returns the command line of a registry that keeps its schemas in memory.
func (r Registry) Command(t testing.TB, javaOptions []string) []string {
	t.Helper()
	const version = "2.3.1.Final"
	archives, dir := fetch(t, "apicurio-"+version, "io.apicurio:apicurio-registry-app:"+version+":tar.gz:all"), t.TempDir()
	out, err := exec.CommandContext(t.Context(), "tar", "-xzf", filepath.Join(archives, "apicurio-registry-app-"+version+"-all.tar.gz"), "-C", dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	args := append([]string{"java", "-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port=" + strconv.Itoa(r.Port),
		"-Dquarkus.thread-pool.max-threads=1", // its store fails when two clients register at once
	}, javaOptions...)
	return append(args, "-jar", filepath.Join(dir, "apicurio-registry-app-"+version+"-runner.jar"))
}

// URL is where the registry serves Confluent's API.
func (r Registry) URL() string { return r.root() + "/apis/ccompat/v6" }

func (r Registry) root() string { return "http://127.0.0.1:" + strconv.Itoa(r.Port) }

// Converters returns the settings for keys and values in Confluent's Avro. Confluent's own
// converter is not in Maven Central, so they use Apicurio's, which derives its schemas with a fork of the same code.
func (r Registry) Converters() Properties {
	p := Properties{}
	for _, key := range []string{"key.converter", "value.converter"} {
		p[key] = "io.apicurio.registry.utils.converter.AvroConverter"
		for name, value := range map[string]string{
			"url": r.root() + "/apis/registry/v2", "auto-register": "true", "as-confluent": "true", "headers.enabled": "false", "use-id": "contentId",
		} {
			p[key+".apicurio.registry."+name] = value
		}
	}
	return p
}
