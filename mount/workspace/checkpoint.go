package workspace

import (
	"context"
	"errors"
	"time"

	"github.com/sandmount/sandmount/mount/provision"
)

// Checkpoint is called before [Ensure] by a caller whose next step may fail. Given
// that Ensure's result, undo then removes the holders that it made, and stops a
// sandbox that it started, unless somebody has ensured that sandbox since. Zero
// holders are ignored, so a request's Holder and Host can be passed as they are.
func Checkpoint(ctx context.Context, core *provision.Core, holders ...provision.Holder) (undo func(provision.Result) error) {
	absent := map[provision.Holder]bool{}
	for _, h := range holders {
		_, err := core.Get(ctx, h)
		absent[h] = errors.Is(err, provision.ErrNotFound)
	}
	return func(result provision.Result) (err error) {
		// The failure may be that ctx has ended.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		owner := result.Record.Holder
		for _, guest := range holders {
			if absent[guest] && guest != owner {
				err = errors.Join(err, core.Remove(ctx, guest, false))
			}
		}
		if result.Outcome != provision.Created {
			return err // it ran before, or a racer made it
		}
		if now, lookupErr := core.Get(ctx, owner); lookupErr != nil || !now.LastActiveAt.Equal(result.Record.LastActiveAt) {
			return errors.Join(err, lookupErr) // a racer may be at work in it
		}
		if absent[owner] {
			// All that it holds is a copy, even uncommitted work.
			return errors.Join(err, core.Remove(ctx, owner, true))
		}
		_, stopErr := core.Stop(ctx, owner, true)
		return errors.Join(err, stopErr)
	}
}
