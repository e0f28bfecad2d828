package connect

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConnectionFlagsTakeAPrefix(t *testing.T) {
	t.Setenv("PAWL_TO_SASL_PASSWORD", "secret")
	var from, to Flags
	cmd := &cobra.Command{}
	from.Register(cmd, "")
	to.Register(cmd, "to-")
	require.NoError(t, cmd.ParseFlags(strings.Fields("--to-brokers 127.0.0.1:9092 --to-tls --to-sasl-mechanism scram-sha-512 --to-sasl-user u")))
	assert.False(t, from.Given())

	c, err := to.Cluster()
	require.NoError(t, err)
	config := c.SaramaConfig()
	require.NoError(t, config.Validate())
	assert.True(t, config.Net.TLS.Enable)
	assert.Equal(t, "secret", config.Net.SASL.Password)
}

// Cluster connects to nothing, so the address is never used.
func TestSecretGoesInClearOnlyByChoice(t *testing.T) {
	t.Setenv("PAWL_SASL_PASSWORD", "secret")
	const remote = "--brokers localhost:9092,kafka.invalid:9092 --sasl-user u "
	for line, refused := range map[string]bool{
		remote + "--sasl-mechanism PLAIN":                                          true,
		remote + "--sasl-token-url https://idp.invalid":                            true,
		remote + "--sasl-mechanism PLAIN --tls":                                    false,
		remote + "--sasl-mechanism PLAIN --tls=false":                              false,
		remote + "--sasl-mechanism SCRAM-SHA-512":                                  false,
		"--brokers localhost:9092,[::1]:9092 --sasl-user u --sasl-mechanism PLAIN": false,
	} {
		var f Flags
		cmd := &cobra.Command{}
		f.Register(cmd, "")
		require.NoError(t, cmd.ParseFlags(strings.Fields(line)))
		if _, err := f.Cluster(); refused {
			assert.ErrorContains(t, err, "in clear; give --tls, or --tls=false", line)
		} else {
			assert.NoError(t, err, line)
		}
	}
}
