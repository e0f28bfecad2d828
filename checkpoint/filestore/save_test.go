package filestore

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// stalledDisk creates no file until it is let go.
type stalledDisk struct {
	osDisk
	waiting atomic.Int32
	letGo   chan struct{}
}

func (d *stalledDisk) Create(path string) (file, error) {
	d.waiting.Add(1)
	<-d.letGo
	return d.osDisk.Create(path)
}

func TestStalledDiskBlocksOnlySoManyThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(t.TempDir())
		require.NoError(t, err)
		stalled := &stalledDisk{letGo: make(chan struct{})}
		s.disk = stalled
		var saves sync.WaitGroup
		for i := range 2 * maxSaves {
			saves.Go(func() {
				_, err := s.Put(t.Context(), fmt.Sprint("s", i), nil, "")
				assert.NoError(t, err)
			})
		}
		synctest.Wait()
		assert.EqualValues(t, maxSaves, stalled.waiting.Load())
		close(stalled.letGo)
		saves.Wait()
	})
}
