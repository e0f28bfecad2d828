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
