// Package keeper carries out a lifecycle machine's operations on the store, for package
// pipeline and the simulator alike.
package keeper

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/stream/lifecycle"
)

// Keeper holds one stream's lease. Calls of Do must not overlap each other.
type Keeper struct {
	Registry *registry.Registry
	Holder   string        // this process's name
	Lease    time.Duration // zero without standbys

	lease *registry.Lease // the last that was acquired
}

// Do runs one operation on stream, and returns the machine's answer.
func (k *Keeper) Do(ctx context.Context, stream registry.Stream, u lifecycle.UseStore) (answer lifecycle.StoreAnswered) {
	switch u.Op {
	case lifecycle.OpWatch:
		answer.Seen, answer.Err = k.Registry.Observe(ctx, stream)
		answer.Mine = k.held(answer.Seen)
		return answer
	case lifecycle.OpAcquire:
		lease, replaced, err := k.Registry.Claim(ctx, stream, registry.Claim{Holder: k.Holder, Senders: u.Senders, Lease: k.Lease, Version: u.Version})
		if err != nil {
			return lifecycle.StoreAnswered{Err: err}
		}
		answer.Seen, answer.Mine = replaced, k.held(replaced)
		k.lease = lease
	case lifecycle.OpSave:
		answer.Err = k.lease.Save(ctx, u.Position)
	case lifecycle.OpSettle:
		answer.Err = k.lease.Settle(ctx)
	case lifecycle.OpRenew:
		answer.Err = k.lease.Renew(ctx)
	case lifecycle.OpRelease:
		answer.Err = k.lease.Release(ctx, u.Senders, u.Finished)
	}
	if u.Opens && u.Op != lifecycle.OpAcquire && answer.Err == nil {
		answer.Err = k.lease.Announce(ctx, u.Senders)
	}
	answer.Entry = k.lease.Info()
	return answer
}

// Check returns what an attempt's committer is to call to see whether it has been fenced. That is nil
// if there is no store, or if renewals show it.
func (k *Keeper) Check() func(context.Context) error {
	if k.lease == nil || k.Lease > 0 {
		return nil
	}
	return k.lease.Check
}

func (k *Keeper) held(seen registry.Sighting) bool { return k.lease != nil && k.lease.Holds(seen) }
