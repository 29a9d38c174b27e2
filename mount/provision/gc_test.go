package provision_test

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/sandmount/sandmount/mount/provision"
)

type tally struct {
	tornDown, skipped, failed int
	capped, incomplete        bool
}

func wantTally(t *testing.T, r provision.Report, want tally) {
	t.Helper()
	got := tally{r.TornDown, r.Skipped, r.Failed, r.Capped, r.Incomplete}
	if got != want || r.Processed != r.TornDown+r.Skipped+r.Failed || len(r.Items) != r.Processed {
		t.Fatalf("got %+v, want %+v; the report is %+v", got, want, r)
	}
}

func TestGCRetriesTheOutboxWithoutLimit(t *testing.T) {
	w, broken := newWorld(t), failAt("before Kill")
	for _, h := range []provision.Holder{session("a"), session("b")} {
		w.ensure(h, settings{}, provision.Created)
		wantError(t, w.hooked(broken).Remove(t.Context(), h, false), provision.ErrTeardown)
	}
	wantTally(t, must(w.hooked(broken).GC(t.Context(), false))(t), tally{failed: 2})
	if r := w.outbox()[0]; r.Attempts != 2 || r.LastAttemptAt.IsZero() || r.LastError != "kill the sandbox: injected fault" {
		t.Errorf("entry %+v", r)
	}

	kills := 0
	wantTally(t, must(w.hooked(func(label string) error {
		if label == "before Kill" {
			kills++
		}
		if kills == 1 {
			return broken(label)
		}
		return nil
	}).GC(t.Context(), false))(t), tally{tornDown: 1, failed: 1})
	wantTally(t, w.gc(), tally{tornDown: 1})
	w.wantCensus(census{})
}

func TestGCRepointsAnEntryAtAReplacementThatNobodyOwns(t *testing.T) {
	w, h := newWorld(t), session("s")
	r := w.ensure(h, settings{}, provision.Created).Record
	wantError(t, w.hooked(failAt("before Kill")).Remove(t.Context(), h, false), provision.ErrTeardown)
	successor := w.cloud.restart(r.SandboxID)
	wantTally(t, w.gc(), tally{skipped: 1})
	wantEqual(t, "instance", w.outbox()[0].Instance, successor.Instance)
	wantTally(t, w.gc(), tally{tornDown: 1})
	w.wantCensus(census{})
}

func TestGCFinishesAStopUnlessItIsWithdrawnOrWouldLoseWork(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"finished", "withdrawn", "working"} {
		w.ensure(session(name), settings{Drive: provision.DriveNone}, provision.Created)
		wantError(t, errorOf(w.hooked(failAt("before Kill")).Stop(t.Context(), session(name), false)), provision.ErrTeardown)
	}
	w.write(w.record(session("working")), "work", 1)
	core := w.hooked(at(1, "before Kill", func() { w.ensure(session("withdrawn"), settings{}, provision.Resumed) }))
	wantTally(t, must(core.GC(t.Context(), false))(t), tally{tornDown: 1, skipped: 2})
	w.wantRunning(w.record(session("withdrawn")))
	w.wantRunning(w.record(session("working")))
	wantEqual(t, "the finished one is ended", w.record(session("finished")).EndedAt.IsZero(), false)
}

func TestGCPrunesOrphansButNeverWork(t *testing.T) {
	w := newWorld(t)
	for _, drive := range []provision.DriveMode{provision.DriveWorkspace, provision.DriveAttachments, provision.DriveNone} {
		for _, name := range []string{"clean", "dirty", "owned"} {
			h := session(name + string(drive))
			r := w.ensure(h, settings{Drive: drive}, provision.Created).Record
			if name == "dirty" {
				w.write(r, "work", 1)
			}
			if name != "owned" {
				w.forget(h)
			}
		}
	}
	w.stop(session("ownedworkspace"))
	before := census{records: 3, sandboxes: 8, drives: 6}
	w.wantCensus(before)

	forecast := must(w.GC(t.Context(), true))(t)
	w.wantCensus(before)
	report := w.gc()
	wantTally(t, report, tally{tornDown: 6, skipped: 4})
	if !reflect.DeepEqual(forecast, report) {
		t.Errorf("the dry run said\n%+v\nbut gc did\n%+v", forecast, report)
	}
	w.wantCensus(census{records: 3, sandboxes: 4, drives: 4})
	for _, drive := range []provision.DriveMode{provision.DriveWorkspace, provision.DriveAttachments, provision.DriveNone} {
		r := w.ensure(session("dirty"+string(drive)), settings{Drive: drive}, "").Record
		wantEqual(t, "work on drive "+string(drive), w.has(r, "work"), true)
	}
}

type anotherStore struct{ *memoryStore }

func (s anotherStore) Identity(ctx context.Context) (id, secret string, err error) {
	_, secret, err = s.memoryStore.Identity(ctx)
	return "another", secret, err
}

func TestGCLeavesOtherStoresAndBusyHoldersAlone(t *testing.T) {
	w := newWorld(t)
	neighbour := must(provision.New(t.Context(), provision.Config{Store: anotherStore{newMemoryStore()}, Providers: w.config.Providers}))(t)
	must(neighbour.Ensure(t.Context(), provision.Request{Holder: session("theirs")}))(t)
	must(w.cloud.Create(t.Context(), provision.Spec{Name: "stranger"}))(t)

	busy := w.hooked(at(1, "after Create", func() { wantTally(t, w.gc(), tally{skipped: 1}) }))
	w.wantRunning(must(busy.Ensure(t.Context(), w.request(session("ours"), settings{})))(t).Record)
	wantTally(t, w.gc(), tally{})
	w.wantCensus(census{records: 1, sandboxes: 3, drives: 2})
}

func TestGCIsCappedAndTakesTheOldestFirst(t *testing.T) {
	w := newWorld(t)
	for i := range 201 {
		check(t, w.store.Enqueue(t.Context(), provision.Reclaim{
			Holder: session(fmt.Sprint(i)), Provider: "cloud", SandboxID: fmt.Sprint(i), RecordedAt: time.Unix(int64(1000-i), 0),
		}))
	}
	wantTally(t, w.gc(), tally{tornDown: 200, capped: true})
	wantEqual(t, "left over", w.outbox()[0].SandboxID, "0")
	wantTally(t, w.gc(), tally{tornDown: 1})
}

type unlistable struct{ provision.Store }

func (unlistable) List(context.Context, string) ([]provision.Record, error) { return nil, errInjected }

func TestGCSaysWhenASourceCannotBeListed(t *testing.T) {
	w, unreachable := newWorld(t), failAt("before List")
	wantTally(t, must(w.hooked(unreachable).GC(t.Context(), false))(t), tally{})
	w.ensure(session("s"), settings{}, provision.Created)
	wantTally(t, must(w.hooked(unreachable).GC(t.Context(), false))(t), tally{incomplete: true})
	wantTally(t, must(w.process(unlistable{w.store}, failAt()).GC(t.Context(), false))(t), tally{incomplete: true})
	w.ensure(session("s"), settings{}, provision.Resumed)
}
