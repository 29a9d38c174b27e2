package provision_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sandmount/sandmount/mount/provision"
)

// The racers in this file have lost their locks, so only the record's version keeps order.

// A sandbox's name never changes, so a compare-and-swap on it would let every racer win.
func TestOneRacerWinsWhateverTheRecordHeldBefore(t *testing.T) {
	for name, before := range map[string]func(*world, provision.Holder){
		"first":   func(*world, provision.Holder) {},
		"revival": func(w *world, h provision.Holder) { w.ensure(h, settings{}, ""); w.stop(h) },
		"heal":    func(w *world, h provision.Holder) { w.cloud.crash(w.ensure(h, settings{}, "").Record.SandboxID) },
	} {
		for _, label := range []string{"before Put", "before Create", "after Create"} {
			t.Run(name+" "+label, func(t *testing.T) {
				w, h := newWorld(t), session("s")
				before(w, h)
				var winner provision.Result
				loser := w.unlocked(at(1, label, func() { winner = w.ensure(h, settings{}, "") }))
				result, err := loser.Ensure(t.Context(), w.request(h, settings{}))
				if label == "after Create" {
					// The winner cannot know what became of an unrecorded sandbox, and makes its own.
					wantError(t, err, provision.ErrRaceLost)
				} else if err != nil || result.Outcome != provision.Resumed || winner.Outcome == provision.Resumed {
					t.Errorf("outcomes %q and %q, %v", winner.Outcome, result.Outcome, err)
				}
				w.wantRunning(winner.Record)
				w.wantCensus(census{records: 1, sandboxes: 1, drives: 1})
			})
		}
	}
}

func TestAConcurrentStopIsNotErased(t *testing.T) {
	for name, before := range map[string]func(*world, provision.Record){
		"revival": func(w *world, r provision.Record) { w.stop(r.Holder) },
		"heal":    func(w *world, r provision.Record) { w.cloud.crash(r.SandboxID) },
	} {
		t.Run(name, func(t *testing.T) {
			w, h := newWorld(t), session("s")
			before(w, w.ensure(h, settings{}, provision.Created).Record)
			loser := w.unlocked(at(1, "before Create", func() { w.stop(h) }))
			wantError(t, errorOf(loser.Ensure(t.Context(), w.request(h, settings{}))), provision.ErrRaceLost)
			wantEqual(t, "ended", w.record(h).EndedAt.IsZero(), false)
			w.wantCensus(census{records: 1, drives: 1})
		})
	}
	t.Run("adoption", func(t *testing.T) {
		w, h := newWorld(t), session("s")
		w.cloud.restart(w.ensure(h, settings{}, provision.Created).Record.SandboxID)
		loser := w.unlocked(at(1, "before Put", func() { w.stop(h) }))
		wantError(t, errorOf(loser.Ensure(t.Context(), provision.Request{Holder: h, UnlessStopped: true})), provision.ErrStopped)
	})
}

func TestALoserNeverKillsTheWinnersSandbox(t *testing.T) {
	for _, c := range []struct {
		name             string
		blind, anonymous bool
	}{{"its re-read fails", true, false}, {"there are no instance ids", false, true}, {"both", true, true}} {
		t.Run(c.name, func(t *testing.T) {
			w, h := newWorld(t), session("s")
			w.cloud.anonymous = c.anonymous
			var winner *provision.Record
			_, err := w.unlocked(func(label string) error {
				if label == "before Create" {
					winner = new(w.ensure(h, settings{}, provision.Created).Record)
				}
				if label == "before Get" && winner != nil && c.blind {
					return errInjected
				}
				return nil
			}).Ensure(t.Context(), w.request(h, settings{}))
			wantEqual(t, "the loser fails", err != nil, c.blind)
			w.gc()
			w.wantRunning(*winner)
			w.wantCensus(census{records: 1, sandboxes: 1, drives: 1})
		})
	}
}

func TestALoserThatCannotKillEnqueuesOrElseLogs(t *testing.T) {
	var log strings.Builder
	w := newWorld(t, func(c *provision.Config) { c.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
	lose := func(h provision.Holder, failing ...string) {
		w.ensure(h, settings{}, provision.Created)
		w.stop(h)
		rival := at(1, "before Create", func() { w.stop(h) })
		loser := w.unlocked(func(label string) error { _ = rival(label); return failAt(failing...)(label) })
		wantError(t, errorOf(loser.Ensure(t.Context(), w.request(h, settings{}))), provision.ErrRaceLost)
	}
	lose(session("a"), "before Kill")
	wantEqual(t, "the instance in the outbox", w.outbox()[0].Instance, "i2")
	wantEqual(t, "a leak is logged", strings.Contains(log.String(), "level=ERROR"), false)
	lose(session("b"), "before Kill", "before Enqueue")
	wantEqual(t, "a leak is logged", strings.Contains(log.String(), "level=ERROR"), true)
	w.gc()
	w.wantCensus(census{records: 2, drives: 2})
}

func TestAnOldReclaimNeverDestroysAReplacementInUse(t *testing.T) {
	for _, instance := range []string{"an earlier one", ""} {
		w, h := newWorld(t), session("s")
		r := w.ensure(h, settings{}, provision.Created).Record
		check(t, w.store.Enqueue(t.Context(), provision.Reclaim{
			Holder: h, Provider: "cloud", SandboxID: r.SandboxID, Instance: instance, Drive: w.cloud.sandboxes[r.SandboxID].spec.Drive,
		}))
		wantTally(t, w.gc(), tally{skipped: 1})
		wantTally(t, w.gc(), tally{})
		w.wantRunning(r)
	}
}

func TestEndingAReopenedTornDownSessionSucceeds(t *testing.T) {
	w, h := newWorld(t), session("s")
	w.ensure(h, settings{}, provision.Created)
	w.stop(h)
	r := w.record(h)
	r.EndedAt = time.Time{}
	check(t, w.store.Put(t.Context(), &r, provision.Unlimited))
	w.stop(h)
	wantEqual(t, "ended", w.record(h).EndedAt.IsZero(), false)
}

func TestReprovisionGivesANewDisk(t *testing.T) {
	w, h := newWorld(t), session("s")
	w.write(w.ensure(h, settings{Drive: provision.DriveNone}, provision.Created).Record, "clutter", 1)
	result := must(w.Ensure(t.Context(), provision.Request{Holder: h, Intent: provision.IntentReprovision, Seed: w.seed}))(t)
	wantEqual(t, "outcome", result.Outcome, provision.Replaced)
	w.wantRunning(result.Record)
	wantEqual(t, "the old disk is back", w.has(result.Record, "clutter"), false)
}

func TestStopGivesUpOnARecordThatNeverHoldsStill(t *testing.T) {
	w, h := newWorld(t), session("s")
	w.ensure(h, settings{}, provision.Created)
	tries := 0
	_, err := w.unlocked(func(label string) error {
		if label == "before Put" {
			tries++
			w.ensure(h, settings{}, provision.Resumed)
		}
		return nil
	}).Stop(t.Context(), h, false)
	wantError(t, err, provision.ErrRaceLost)
	wantEqual(t, "tries", tries, 5)
}
