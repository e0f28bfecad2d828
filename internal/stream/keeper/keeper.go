// Package keeper carries out a lifecycle machine's operations on the store, for package
// pipeline and the simulator alike.
package keeper

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/stream/lifecycle"
)

// Keeper holds one stream's lease. Calls of Do must not overlap.
type Keeper struct {
	Registry *registry.Registry
	Holder   string        // this process's name
	Lease    time.Duration // zero without standbys

	lease *registry.Lease // the last that was acquired
}

// Do runs one operation on stream, and returns the machine's answer.
func (k *Keeper) Do(ctx context.Context, stream registry.Stream, senders fence.Senders, u lifecycle.UseStore) (answer lifecycle.StoreAnswered) {
	switch u.Op {
	case lifecycle.OpWatch:
		k.watch(ctx, stream, &answer)
		return answer
	case lifecycle.OpAcquire:
		if k.acquire(ctx, stream, registry.Claim{Holder: k.Holder, Senders: senders, Lease: k.Lease, Version: u.Version}, &answer); answer.Err != nil {
			return answer
		}
	case lifecycle.OpSave:
		answer.Err = k.lease.Save(ctx, u.Position)
	case lifecycle.OpCheck:
		answer.Err = k.lease.Refresh(ctx)
	case lifecycle.OpSettle:
		answer.Err = k.lease.Settle(ctx)
	case lifecycle.OpRenew:
		answer.Err = k.lease.Renew(ctx)
	case lifecycle.OpRelease:
		answer.Err = k.lease.Release(ctx, senders, u.Finished)
	}
	if u.Opens && u.Op != lifecycle.OpAcquire && answer.Err == nil {
		answer.Err = k.lease.Announce(ctx, senders)
	}
	answer.Senders = k.lease.Senders()
	answer.Entry = registry.Info{Position: k.lease.Position(), Epoch: k.lease.Epoch(), UpdatedAt: k.lease.UpdatedAt()}
	return answer
}

func (k *Keeper) watch(ctx context.Context, stream registry.Stream, answer *lifecycle.StoreAnswered) {
	answer.Seen, answer.Err = k.Registry.Observe(ctx, stream)
	answer.Mine = k.held(answer.Seen)
}

func (k *Keeper) acquire(ctx context.Context, stream registry.Stream, claim registry.Claim, answer *lifecycle.StoreAnswered) {
	lease, replaced, err := k.Registry.Claim(ctx, stream, claim)
	if answer.Err = err; err == nil {
		answer.Seen, answer.Mine = replaced, k.held(replaced)
		k.lease = lease
	}
}

func (k *Keeper) held(seen registry.Sighting) bool { return k.lease != nil && k.lease.Holds(seen) }
