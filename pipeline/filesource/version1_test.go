package filesource_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/pipeline/filesource"
)

// released is a folder that a stream of format version 1 has read, with what it stored and sent.
// The code of that version wrote testdata/version1.json, so it must never be made anew.
type released struct {
	Name  string
	Files []struct {
		Name     string
		Modified int64
		Content  []byte
	}
	Checkpoint string
	Sent       []struct{ Value, Position string }
}

func forEachReleased(t *testing.T, test func(t *testing.T, c released)) {
	data, err := os.ReadFile("testdata/version1.json")
	require.NoError(t, err)
	var cases []released
	require.NoError(t, json.Unmarshal(data, &cases))
	require.Len(t, cases, 6)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) { test(t, c) })
	}
}

func (c released) restore(t *testing.T, position string, test func(r *rig)) {
	inFolder(t, func(r *rig) {
		for _, f := range c.Files {
			r.Add(f.Name, string(f.Content))
			require.NoError(r, os.Chtimes(r.Path(f.Name), time.Time{}, time.Unix(f.Modified, 0)))
		}
		stream := checkpoint.Stream{ID: "app", Kind: "file", Source: r.path, Destination: "mock"}
		require.NoError(r, checkpoint.NewRegistry(r.store).Add(r.Context(), stream, position))
		test(r)
	})
}

func TestCheckpointOfVersion1GoesOn(t *testing.T) {
	forEachReleased(t, func(t *testing.T, c released) {
		more := "more\n"
		if c.Name == "UTF-16" {
			more = "m\x00o\x00r\x00e\x00\n\x00"
		}
		for _, upgradeFirst := range []bool{true, false} {
			c.restore(t, c.Checkpoint, func(r *rig) {
				if upgradeFirst {
					r.expect(nil)
					assert.Contains(r, r.position(), `"version":3`)
				}
				r.Add(live, more)
				r.Rotate("head\nnext\n")
				r.Compress(live+".1", ".gz")
				r.expect([]string{"more", "head", "next"}, filesource.WithHeaders("app"))
				assert.Regexp(r, "^v2:", r.headers(1)[1], "a file that version 1 never saw")
				r.expect(nil)
			})
		}
	})
}

func TestHeadersOfVersion1ArePositionsAndAreRepeated(t *testing.T) {
	forEachReleased(t, func(t *testing.T, c released) {
		for i, from := range c.Sent {
			if from.Value == "head" {
				continue // a header alone does not tell which file it is from
			}
			c.restore(t, from.Position, func(r *rig) {
				require.NoError(r, r.relay(r.Context(), filesource.WithHeaders("app")))
				require.Len(r, r.values(), len(c.Sent)-i-1)
				for j, want := range c.Sent[i+1:] {
					assert.Equal(r, want.Value, r.values()[j])
					if sameFile := want.Position[:5] == from.Position[:5]; sameFile {
						assert.Equal(r, want.Position, r.headers(1)[j])
					}
				}
			})
		}
	})
}

func TestCoveredGivesTheHeadersOfVersion1(t *testing.T) {
	forEachReleased(t, func(t *testing.T, c released) {
		c.restore(t, c.Checkpoint, func(r *rig) {
			var want []string
			for _, record := range c.Sent {
				if record.Position[:5] == c.Checkpoint[:5] {
					want = append(want, record.Position)
				}
			}
			r.expect(nil)
			for _, position := range []string{c.Checkpoint, r.position()} {
				var got []string
				_, err := tail.Covered(r.Context(), r.config(), position, func(line *tail.Line) error {
					if line.ID.String()[:5] == c.Checkpoint[:5] {
						got = append(got, line.ID.String())
					}
					return nil
				})
				require.NoError(r, err)
				assert.Equal(r, want, got)
			}
		})
	})
}
