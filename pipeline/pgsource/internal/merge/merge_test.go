package merge

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPlaceCoversOnlyEarlierChangesOfItsTransaction(t *testing.T) {
	sent := Place{Commit: 100, LSN: 50, Index: 2}
	for other, want := range map[Place]bool{
		{100, 40, 9}: true, {100, 50, 2}: true, {100, 50, 3}: false, {100, 60, 0}: false, {200, 10, 0}: false,
	} {
		assert.Equal(t, want, sent.covers(other), other)
	}
}

func TestAResumedTransactionSendsJustTheChangesThatAreLeft(t *testing.T) {
	places := []Place{{100, 40, 0}, {100, 50, 0}, {100, 50, 1}, {100, 50, 2}, {100, 60, 0}}
	for i, last := range places {
		p, sent := Resume(10, last), []Place{}
		p.Keepalive(100)
		require.Equal(t, last, p.Partial, "the server has read up to its commit, and not past it")
		p.Begin(100)
		for _, at := range places {
			require.NoError(t, p.Change(at.LSN, func() error { sent = append(sent, p.At()); return nil }))
		}
		assert.Equal(t, places[i+1:], sent)
		assert.True(t, p.Commit(108))
		assert.Zero(t, p.Partial)
		p.Begin(200)
		assert.False(t, p.Commit(208))
	}
}

func TestAWindowIsFullOnlyPastItsLimits(t *testing.T) {
	w := Window[string]{untracked: make([]uint32, maxUntracked)}
	assert.True(t, w.Begin(1, nil))
	w.untracked = append(w.untracked, 1)
	assert.False(t, w.Begin(2, nil))

	w = Window[string]{}
	w.Begin(20, nil)
	w.Touch(make([]byte, maxWindowBytes-touchOverhead), "same")
	_, sent := sendKeys(t, &w, Visibility{Next: 20})
	assert.True(t, sent)
	w.Touch(nil, "same")
	_, sent = sendKeys(t, &w, Visibility{Next: 20})
	assert.False(t, sent, "the keys that outlast a chunk still count")
}

func TestVisibilityAcrossAWraparound(t *testing.T) {
	v, err := ParseVisibility("7:7:")
	require.NoError(t, err)
	assert.True(t, v.Sees(6))
	v, err = ParseVisibility("4294967290:4294967301:4294967294,4294967299") // xmax is 5 in the next epoch
	require.NoError(t, err)
	for xid, want := range map[uint32]bool{4294967200: true, 4294967294: false, 4294967295: true, 3: false, 4: true, 5: false, 900: false} {
		assert.Equal(t, want, v.Sees(xid), xid)
	}
}

// sendKeys sends a chunk of the shape "same", with the keys "kept" and "later".
func sendKeys(t *testing.T, w *Window[string], saw Visibility) (keys []string, sent bool) {
	sent, err := Send(w, Chunk[string, int]{
		Saw: saw, Fits: func(shape string) bool { return shape == "same" },
		Rows: func(yield func([]byte, int) bool) { _ = yield([]byte("kept"), 0) && yield([]byte("later"), 0) },
	}, func(key []byte, _ int) error { keys = append(keys, string(key)); return nil })
	require.NoError(t, err)
	return keys, sent
}

func TestKeysThatOutgrowTheWindowVoidOnlyTheChunksThatMissedThem(t *testing.T) {
	wide := []byte(strings.Repeat("k", maxWindowBytes/4))
	for name, xids := range map[string][]uint32{"one transaction": {11, 11, 11, 11, 11, 11}, "several": {11, 10, 13, 12}} {
		var w Window[string]
		for _, xid := range xids {
			w.Begin(xid, nil)
			w.Touch(wide, "same")
		}
		assert.Empty(t, w.touches, name)
		w.Begin(20, nil)
		w.Touch([]byte("later"), "same")

		keys, sent := sendKeys(t, &w, Visibility{Next: 20, Open: []uint32{11}})
		assert.False(t, sent, name)
		assert.Empty(t, keys, name)
		keys, sent = sendKeys(t, &w, Visibility{Next: 20, Open: []uint32{9}})
		assert.True(t, sent, name)
		assert.Equal(t, []string{"kept"}, keys, name)
	}
}

func TestAChunkThatMissedAChangeOfColumnsIsReadAgain(t *testing.T) {
	var w Window[string]
	w.Begin(20, nil)
	w.Touch([]byte("other"), "altered")
	_, sent := sendKeys(t, &w, Visibility{Next: 20})
	assert.False(t, sent)
	keys, _ := sendKeys(t, &w, Visibility{Next: 21})
	assert.Len(t, keys, 2)
}

func FuzzVisibility(f *testing.F) {
	f.Add("10:20:")
	f.Add("4294967290:4294967301:4294967294,4294967299")
	f.Fuzz(func(t *testing.T, text string) {
		if v, err := ParseVisibility(text); err == nil {
			for _, xid := range append(v.Open, v.Next) {
				assert.False(t, v.Sees(xid))
			}
		}
	})
}
