package deadletters

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/deadletter"
)

func TestDamagedLineHidesNoOtherExcusedRecord(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dead")
	lines := []string{`{"version":1,"stream":"a"}`, "damaged", `{"version":1,"stream":"b"}`, strings.Repeat("x", 5<<20), `{"version":1,"stream":"c"}`}
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	var streams []string
	require.NoError(t, ReadExcused(path, func(l deadletter.Letter) { streams = append(streams, l.Stream) }))
	assert.Equal(t, []string{"a", "b", "c"}, streams)
	assert.ErrorContains(t, ReadExcused(t.TempDir(), nil), "--dead-letter: ")
}
