package provision_test

import (
	"testing"
	"time"

	"github.com/sandmount/sandmount/mount/provision"
)

func TestStopKeepsTheDriveAndIsRepeatable(t *testing.T) {
	w, h := newWorld(t), session("s")
	wantError(t, errorOf(w.Stop(t.Context(), h, false)), provision.ErrNotFound)
	w.write(w.ensure(h, settings{}, provision.Created).Record, "work", 1)
	core := w.hooked(at(1, "before Kill", func() {
		if r := w.record(h); r.TeardownRequestedAt.IsZero() || !r.TornDownAt.IsZero() {
			t.Errorf("at the kill, only the request should be written: %+v", r)
		}
	}))
	wantEqual(t, "first stop", must(core.Stop(t.Context(), h, false))(t), true)
	wantEqual(t, "second stop", must(core.Stop(t.Context(), h, false))(t), false)
	w.wantCensus(census{records: 1, drives: 1})
}

func TestStopKillsOnlyTheRecordedInstance(t *testing.T) {
	w, h := newWorld(t), session("s")
	w.cloud.restart(w.ensure(h, settings{}, provision.Created).Record.SandboxID)
	w.stop(h)
	w.wantCensus(census{records: 1, sandboxes: 1, drives: 1})
	w.gc()
	w.wantCensus(census{records: 1, drives: 1})
}

func TestRemoveLooksForWorkWhereverItIs(t *testing.T) {
	for name, state := range map[string]func(*world, provision.Record){
		"running": func(*world, provision.Record) {},
		"stopped": func(w *world, r provision.Record) { w.stop(r.Holder) },
		"crashed": func(w *world, r provision.Record) { w.cloud.crash(r.SandboxID) },
	} {
		t.Run(name, func(t *testing.T) {
			w, clean, dirty := newWorld(t), session("clean"), session("dirty")
			state(w, w.ensure(clean, settings{}, provision.Created).Record)
			wantError(t, w.hooked(failAt("before Inspect")).Remove(t.Context(), clean, false), provision.ErrVetoed, "cannot tell")
			check(t, w.Remove(t.Context(), clean, false))
			w.wantCensus(census{})

			r := w.ensure(dirty, settings{}, provision.Created).Record
			w.write(r, "work", 1)
			state(w, r)
			wantError(t, w.Remove(t.Context(), dirty, false), errUnpublished, `will not remove session "dirty"`)
			wantEqual(t, "a sandbox is left running", len(w.cloud.sandboxes) == 1, name == "running")
			wantEqual(t, "work is kept", w.has(w.ensure(dirty, settings{}, "").Record, "work"), true)
			check(t, w.Remove(t.Context(), dirty, true))
			w.wantCensus(census{})
			wantError(t, w.Remove(t.Context(), dirty, true), provision.ErrNotFound)
		})
	}
}

func TestANewHolderInheritsNothingOfARemovedOne(t *testing.T) {
	w, h := newWorld(t), session("s")
	w.write(w.ensure(h, settings{}, provision.Created).Record, "work", 1)
	broken := w.hooked(failAt("before Kill"))
	wantError(t, broken.Remove(t.Context(), h, true), provision.ErrTeardown, "gc will try again")
	wantError(t, errorOf(broken.Ensure(t.Context(), w.request(h, settings{}))), provision.ErrTeardown)
	wantEqual(t, "the old work is there", w.has(w.ensure(h, settings{}, provision.Created).Record, "work"), false)
	w.wantCensus(census{records: 1, sandboxes: 1, drives: 1})
}

func TestListGivesStatesAndStorage(t *testing.T) {
	now := time.Unix(1e9, 0)
	w := newWorld(t, func(c *provision.Config) { c.Now = func() time.Time { return now } })
	for _, name := range []string{"crashed", "running", "stopped", "stopping"} {
		w.ensure(session(name), settings{}, provision.Created)
	}
	w.cloud.crash(w.record(session("crashed")).SandboxID)
	w.stop(session("stopped"))
	wantError(t, errorOf(w.hooked(failAt("before Kill")).Stop(t.Context(), session("stopping"), false)), provision.ErrTeardown)
	w.join(session("guest"), session("running"), provision.Resumed)
	w.join(session("left"), session("running"), provision.Resumed)
	w.stop(session("left"))

	list := func(core *provision.Core) map[string]provision.Status {
		byName := make(map[string]provision.Status)
		for _, s := range must(core.List(t.Context(), provision.ListOptions{Probe: true}))(t) {
			byName[s.Record.Holder.Name] = s
		}
		return byName
	}
	for name, s := range list(w.Core) {
		want := map[string]string{"guest": "running", "left": "stopped"}[name]
		if want == "" {
			want = name
		}
		wantEqual(t, "state of "+name, s.State, provision.State(want))
	}
	wantEqual(t, "state", list(w.hooked(failAt("before Inspect")))["running"].State, provision.StateUnknown)

	const size = 1 << 20
	r := w.record(session("running"))
	w.write(r, "large", size)
	now = now.Add(59 * time.Minute)
	if got := list(w.Core)["guest"].Owner; !got.StorageMeasuredAt.Equal(r.CreatedAt) || got.StorageBytes >= size {
		t.Errorf("within the hour, the reading should be the seeding's: %+v", got)
	}

	// A reading of an instance that has been replaced meanwhile is not stored.
	now = now.Add(time.Minute)
	w.stop(session("crashed"))
	list(w.unlocked(at(1, "before Get", func() { w.ensure(r.Holder, settings{Generation: "2"}, provision.Replaced) })))
	wantEqual(t, "stored bytes", w.record(r.Holder).StorageBytes, 0)
	list(w.Core)
	if got := w.record(r.Holder).StorageBytes; got < size || got > 2*size {
		t.Errorf("stored %d bytes for a workspace of %d", got, size)
	}
}
