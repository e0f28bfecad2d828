package deadletters

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Checkpoints hold these positions, so their checksum must not change.
func TestFilePositionIsStable(t *testing.T) {
	in := input{path: filepath.Join(t.TempDir(), "dead.jsonl")}
	require.NoError(t, os.WriteFile(in.path, []byte(
		`{"version":1,"time":"1970-01-01T00:00:01Z","stream":"s","at":"é \"1\"","error":"e","topic":"t","key":null,"value":"AP8="}`+"\n"), 0o600))
	var positions []string
	require.NoError(t, in.readFile(t.Context(), "", func(e entry) error {
		positions = append(positions, e.position)
		return nil
	}))
	assert.Equal(t, []string{fmt.Sprintf("v1:1:%08x", crc32.ChecksumIEEE([]byte(`1000000000 "s" "é \"1\""  00ff`+"\n")))}, positions)
}
