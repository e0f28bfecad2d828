package fence

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var start = time.Unix(1_000_000, 0)

// open has a new process's sender take l, and returns the ids that it fences.
func open(t *testing.T, l *Log, id int64, after time.Duration) (*Senders, []int64) {
	var s Senders
	s.Dialled("west", id)
	var err error
	*l, err = l.Open(s, start.Add(after))
	require.NoError(t, err)
	var fenced []int64
	l.Apply(func(id int64) { fenced = append(fenced, id) })
	return &s, fenced
}

func TestOnlyAnUncleanEndIsFenced(t *testing.T) {
	var l Log
	s, _ := open(t, &l, 0, 0)
	s.Ended(false)
	l = l.Close(*s, false)
	s, fenced := open(t, &l, 1, 0)
	assert.Empty(t, fenced)

	s.Ended(true)
	l = l.Close(*s, false)
	s, fenced = open(t, &l, 2, 24*time.Hour)
	assert.Equal(t, []int64{1}, fenced, "however long ago it ended")

	s.Ended(false)
	l = l.Close(*s, false)
	s, fenced = open(t, &l, 3, 24*time.Hour+horizon-time.Second)
	assert.Equal(t, []int64{1}, fenced, "the last may have stopped before its replay reached every partition")

	s.Ended(false)
	assert.Equal(t, Log{Cluster: "west"}, l.Close(*s, true))
	l = l.Close(*s, false)
	_, fenced = open(t, &l, 4, 24*time.Hour+horizon)
	assert.Empty(t, fenced)
}

func TestAnIDStaysWhileAFenceUnderItMayBeInTheNetwork(t *testing.T) {
	var l Log
	open(t, &l, 1, 0)
	open(t, &l, 2, 0) // which first writes to some partition an hour later, and is killed
	s, fenced := open(t, &l, 3, time.Hour)
	assert.Equal(t, []int64{2, 1}, fenced)

	s.Ended(false)
	l = l.Close(*s, false)
	_, fenced = open(t, &l, 4, time.Hour+time.Minute)
	assert.Equal(t, []int64{2, 1}, fenced)
}

func TestCrashLoopIsBounded(t *testing.T) {
	var l Log
	var fenced []int64
	for id := range int64(100) {
		_, fenced = open(t, &l, id, 0)
	}
	assert.Equal(t, []int64{98, 97, 96, 95, 94, 93, 92, 91}, fenced)
}

func TestIDsAreNeverCarriedToAnotherCluster(t *testing.T) {
	l := Log{Cluster: "east", Writers: []Writer{{ProducerID: 5}}}
	var s Senders
	s.Dialled("west", 6)
	_, err := l.Open(s, start)
	require.ErrorContains(t, err, "another cluster")

	l.Reset = true
	_, fenced := open(t, &l, 6, 0)
	assert.Empty(t, fenced)
	assert.Equal(t, Log{Cluster: "west", Writers: []Writer{{ProducerID: 6}}}, l)
}

func TestMergeKeepsTheLatestHorizon(t *testing.T) {
	a, b := Log{Writers: []Writer{{1, 9}, {2, 0}}}, Log{Cluster: "west", Writers: []Writer{{1, 8}, {2, 7}, {3, 0}}}
	assert.Equal(t, Log{Cluster: "west", Writers: []Writer{{1, 9}, {2, 7}, {3, 0}}}, a.Merge(b))
}

func TestASenderThatEndedCleanlyStaysOnceAnotherHasSetOutToFenceIt(t *testing.T) {
	var l Log
	first, _ := open(t, &l, 1, 0)
	open(t, &l, 2, 0) // whose copy, under id 1, may be held in the network
	first.Ended(false)
	first.Dialled("west", 3)
	l, err := l.Open(*first, start)
	require.NoError(t, err)
	assert.Equal(t, []Writer{{1, start.Unix()}, {2, start.Unix()}, {ProducerID: 3}}, l.Writers)
}

func TestASenderThatComesBackWithAnIDThatIsBeingFencedIsToldSo(t *testing.T) {
	var l Log
	open(t, &l, 1, 0)
	_, fenced := open(t, &l, 1, 0)
	assert.Empty(t, fenced)
	open(t, &l, 2, 0)
	_, fenced = open(t, &l, 1, 0)
	assert.Equal(t, []int64{2, 1}, fenced)
}

// Senders that share connections share an id.
func TestIDIsCleanOnlyIfEachOfItsSendersEndedCleanly(t *testing.T) {
	for _, ends := range [][]bool{{true, false}, {false, true}, {false, false}} {
		var l Log
		s, _ := open(t, &l, 1, 0)
		s.Ended(ends[0])
		s.Dialled("west", 1)
		assert.True(t, l.Close(*s, false).Lists(1), "it is writing again")
		s.Ended(ends[1])
		assert.Equal(t, ends[0] || ends[1], l.Close(*s, false).Lists(1), "in doubt: %v", ends)
	}
}

func TestDoubtStaysWithItsID(t *testing.T) {
	var l Log
	s, _ := open(t, &l, 0, 0)
	s.Ended(true)
	s.Dialled("west", 1)
	l, err := l.Open(*s, start)
	require.NoError(t, err)
	s.Ended(false)
	assert.Equal(t, []Writer{{0, start.Unix()}}, l.Close(*s, false).Writers)
}

// A group's member takes over the partitions of several others.
func TestMergedLogForgetsItsOldestWriters(t *testing.T) {
	var crashLoop Log
	for id := range int64(MaxWriters + 1) {
		open(t, &crashLoop, id, 0)
	}
	l := Log{Writers: []Writer{{50, start.Unix() + 1}, {ProducerID: 51}}}.Merge(crashLoop)
	_, fenced := open(t, &l, 60, time.Minute)
	assert.Equal(t, []int64{8, 51, 50, 7, 6, 5, 4, 3}, fenced)
}

func TestRestartAfterACleanEndFencesNothing(t *testing.T) {
	var l Log
	s, _ := open(t, &l, 1, 0)
	s.Ended(false)
	s.Dialled("west", 2)
	l, err := l.Open(*s, start)
	require.NoError(t, err)
	assert.Equal(t, []Writer{{ProducerID: 2}}, l.Writers)
}

func TestDoubtThatAnotherHolderLeftAboutASharedIDIsInherited(t *testing.T) {
	for listed, want := range map[int64]bool{1: true, 2: false} {
		l := Log{Writers: []Writer{{ProducerID: listed}}}
		before := l
		s, _ := open(t, &l, 1, 0)
		s.Inherit(before)
		s.Ended(false)
		assert.Equal(t, want, l.Close(*s, false).Lists(1))
	}
}

func TestMovedPositionMayGoToAnotherCluster(t *testing.T) {
	assert.Equal(t, Log{Cluster: "east", Reset: true}, Log{Cluster: "east"}.Moved())
	assert.Zero(t, Log{}.Moved())
}

func TestLogsAreEqualOnlyInEveryField(t *testing.T) {
	assert.True(t, Log{}.Equal(Log{}))
	for _, other := range []Log{{Cluster: "east"}, {Reset: true}, {Writers: []Writer{{}}}} {
		assert.False(t, Log{}.Equal(other), other)
	}
}
