//go:build e2e

package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// clientID is the command's, to which a quota applies.
const clientID = "pawl"

// inflict starts a fault, and notes what repair has to undo. It returns what was hit.
func (r *run) inflict(f fault) (hit string) {
	r.inflicted[f.kind]++
	broker, s := int32(f.target%brokers), r.streams[f.target%len(r.streams)]
	switch f.kind {
	case killBroker:
		require.NoError(r, r.cluster.Kill(broker))
		return fmt.Sprint(broker)
	case freezeBroker:
		require.NoError(r, r.cluster.Freeze(broker))
		return fmt.Sprint(broker)
	case moveLeaders:
		return fmt.Sprint(r.moveLeaders(broker))
	case cutSockets:
		return fmt.Sprint(r.cluster.CutConnections())
	case quota:
		require.NoError(r, r.cluster.SetQuota(r.ctx, clientID, slowRate()))
		r.undo = append(r.undo, func() { require.NoError(r, r.cluster.SetQuota(r.ctx, clientID, 0)) })
	case slowLinks:
		r.cluster.LimitLinks(slowRate())
		r.undo = append(r.undo, func() { r.cluster.LimitLinks(0) })
	case lateRequests:
		deliver := r.cluster.DelayWrites(1500 * time.Millisecond) // longer than the pauses of the feeds
		r.undo = append(r.undo, func() { r.Log(deliver(), "late requests were answered") })
		for _, s := range r.streams {
			if s.killable {
				s.launch(s.victim(f.choice)) // so that a replay overtakes them
			}
		}
	case killProcess:
		killable := slices.DeleteFunc(slices.Clone(r.streams), func(s *stream) bool { return !s.killable })
		s = killable[f.target%len(killable)]
		s.launch(s.victim(f.choice))
		return s.name
	case freezeProcess:
		s.freeze(f.choice)
		// The others stay frozen until another process has taken over, and the stream delivers again.
		if len(s.processes) == 1 || f.choice%3 == 0 {
			r.undo = append(r.undo, s.thaw)
		}
		return s.name
	case crashStore:
		r.storeServer.Crash(r)
		r.undo = append(r.undo, func() { r.storeServer.Restart(r) })
	case stallStores:
		r.stallStores()
	case crashDatabase:
		r.sourceServer.Crash(r)
		r.undo = append(r.undo, func() { r.sourceServer.Restart(r) })
	case migrate:
		for _, s := range r.captures() {
			s.capture.table.migrate()
		}
	case truncate:
		for _, s := range r.captures() {
			s.capture.table.truncate()
		}
	}
	return ""
}

// repair ends a round's faults, except that brokers are left to the cluster's Heal.
func (r *run) repair() {
	for _, undo := range r.undo {
		undo()
	}
	r.undo = nil
}

// slowRate is about half of the bytes that the feeds give each broker in a second.
func slowRate() int64 {
	const recordBytes = 45 // on average, since most records are compressed
	return max(int64(float64(*records)/duration.Seconds())*recordBytes/brokers/2, 50_000)
}

// moveLeaders gives one partition of each topic a new leader, and some groups a new coordinator.
func (r *run) moveLeaders(partition int32) (moved int) {
	var topics []string
	for _, s := range r.streams {
		topics = append(topics, s.topics...)
	}
	if slices.Contains(pipelineNames(), "mirror") {
		topics = append(topics, "__consumer_offsets")
	}
	r.command.Until("a leader moved", func() bool {
		var err error
		moved, err = r.cluster.RotateLeaders(r.ctx, partition, topics...)
		require.NoError(r, err)
		return moved > 0
	})
	return moved
}

// stallStores takes the locks that every write to a checkpoint needs, so that writes hang.
func (r *run) stallStores() {
	tx, err := r.storeDB.BeginTx(r.ctx, nil)
	require.NoError(r, err)
	// Waiting for the lock stalls writers as well as having it, and a frozen one may be in the way.
	var locking sync.WaitGroup
	ctx, cancel := context.WithCancel(r.ctx)
	locking.Go(func() { _, _ = tx.ExecContext(ctx, "LOCK pawl.checkpoints IN EXCLUSIVE MODE") })
	r.undo = append(r.undo, func() {
		cancel()
		locking.Wait()
		_ = tx.Rollback() // fails if the wait was cut short, which has closed the connection
	})
	for _, s := range r.streams {
		if s.lockFile != "" {
			lock := flock.New(s.lockFile)
			locking.Go(func() {
				_, _ = lock.TryLockContext(ctx, 10*time.Millisecond)
				<-ctx.Done()
				_ = lock.Close()
			})
		}
	}
}
