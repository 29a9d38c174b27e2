package provision_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sandmount/sandmount/mount/provision"
	"github.com/sandmount/sandmount/sandboxclient"
)

type settings = provision.Settings

func TestASandboxIsSeededOnceAndItsDriveOutlivesIt(t *testing.T) {
	w, h := newWorld(t), session("s")
	first := w.ensure(h, settings{Repo: "r"}, provision.Created).Record
	w.write(first, "work", 1)
	wantEqual(t, "the seed's label", w.record(h).Labels["source"], "r")
	wantEqual(t, "instance", w.ensure(h, settings{}, provision.Resumed).Record.Instance, first.Instance)

	instances := map[string]bool{first.Instance: true}
	for _, c := range []struct {
		name     string
		before   func()
		settings settings
		want     provision.Outcome
	}{
		{"crash", func() { w.cloud.crash(first.SandboxID) }, settings{}, provision.Replaced},
		{"loss", func() { check(t, w.cloud.Kill(t.Context(), first.SandboxID, "")) }, settings{}, provision.Replaced},
		{"stop", func() { w.stop(h) }, settings{}, provision.Created},
		{"generation", func() {}, settings{Generation: "2"}, provision.Replaced},
		{"image", func() {}, settings{Image: "other"}, provision.Replaced},
		{"network", func() {}, settings{Network: provision.NetworkNone}, provision.Replaced},
		{"paths", func() {}, settings{ReadOnly: []string{"/b/", "/a", "/b"}}, provision.Replaced},
	} {
		c.before()
		r := w.ensure(h, c.settings, c.want).Record
		if instances[r.Instance] || !w.has(r, "work") {
			t.Errorf("after a %s: instance %s is not a new one with the old work", c.name, r.Instance)
		}
		instances[r.Instance] = true
		w.ensure(h, c.settings, provision.Resumed)
		w.ensure(h, settings{}, provision.Resumed)
		w.wantCensus(census{records: 1, sandboxes: 1, drives: 1})
	}
	spec := w.cloud.sandboxes[first.SandboxID].spec
	if spec.Image != "other" || spec.Network != provision.NetworkNone || !slices.Equal(spec.ReadOnly, []string{"/a", "/b"}) {
		t.Errorf("omitted settings were not kept: %+v", spec)
	}
	wantEqual(t, "paths after an empty list", len(w.ensure(h, settings{ReadOnly: []string{}}, provision.Replaced).Record.Settings.ReadOnly), 0)
	wantEqual(t, "seedings", w.seeds.Load(), 1)
}

func TestFixedSettingsAreRefusedWhenTheyDiffer(t *testing.T) {
	w, h := newWorld(t), session("s")
	w.ensure(h, settings{Repo: "r", Ref: "main"}, provision.Created)
	for word, asked := range map[string]settings{
		`repo "r"`: {Repo: "other"}, `provider "cloud"`: {Provider: "other"}, `drive "workspace"`: {Drive: provision.DriveNone},
	} {
		wantError(t, errorOf(w.Ensure(t.Context(), w.request(h, asked))), provision.ErrSettings, word)
	}
	result := w.ensure(h, settings{Repo: "r", Provider: "cloud", Ref: "next", Generation: "2"}, provision.Replaced)
	wantWarning(t, result, `ref "next" was not checked out`)
	wantEqual(t, "ref", result.Record.Settings.Ref, "main")
}

func TestCredentialsInARepoAreNeitherComparedNorShown(t *testing.T) {
	w := newWorld(t)
	for form, shown := range map[string]string{
		"https://ada:SECRET@host/a@b.git": "https://host/a@b.git", "https://SECRET@host/x": "https://host/x", "ssh://ada:SECRET@host/x": "ssh://ada@host/x",
	} {
		h := session(shown)
		w.ensure(h, settings{Repo: form}, provision.Created)
		w.ensure(h, settings{Repo: strings.Replace(form, "SECRET", "n@w", 1)}, provision.Resumed)
		wantError(t, errorOf(w.Ensure(t.Context(), w.request(h, settings{Repo: form + "2"}))), provision.ErrSettings, `repo "`+shown+`", not "`+shown+`2"`)
	}
}

func TestBadRequestsLeaveNothing(t *testing.T) {
	w, h := newWorld(t), session("s")
	for words, req := range map[string]provision.Request{
		"name is empty":      {Holder: session("")},
		"tenant is empty":    {Holder: provision.Session("", "s")},
		"control characters": {Holder: provision.Session("a\x00b", "s")},
		"UTF-8 text":         {Holder: session("\xff")},
		"at most 512":        {Holder: session(strings.Repeat("n", 513))},
		"unknown drive":      {Holder: h, Settings: settings{Drive: "floppy"}},
		"unknown network":    {Holder: h, Settings: settings{Network: "some"}},
		"not absolute":       {Holder: h, Settings: settings{ReadOnly: []string{"here"}}},
		"not UTF-8":          {Holder: h, Settings: settings{Repo: "/src/\xff"}},
		"use cloud":          {Holder: h, Settings: settings{Provider: "fog"}},
		"cannot host":        {Holder: h, Host: provision.Environment("rival", "e")},
		"must ensure":        {Holder: h, Intent: provision.IntentEnd},
	} {
		wantError(t, errorOf(w.Ensure(t.Context(), req)), provision.ErrInvalid, words)
	}
	w.config.Secret = "short"
	wantError(t, errorOf(provision.New(t.Context(), w.config)), provision.ErrInvalid, "at least 32")
	w.wantCensus(census{})
}

func TestAFailedOrInterruptedSeedingLeavesNothing(t *testing.T) {
	w := newWorld(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	req := provision.Request{Holder: session("s"), Host: environment("e"), Settings: settings{Repo: "wrong"}}
	req.Seed = func(ctx context.Context, r provision.Record, sandbox *sandboxclient.Client) (map[string]string, error) {
		must(w.seed(ctx, r, sandbox))(t)
		cancel()
		return nil, errInjected
	}
	err := errorOf(w.Ensure(ctx, req))
	wantError(t, err, provision.ErrSeed)
	wantError(t, err, errInjected)
	w.wantCensus(census{})
	w.ensure(environment("e"), settings{Repo: "right"}, provision.Created)
}

func TestAWaiterIsToldWhyAndCanGiveUp(t *testing.T) {
	t.Parallel()
	w, h := newWorld(t), session("s")
	defer must(w.store.TryLock(t.Context(), h))(t)()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var told string
	_, err := w.Ensure(ctx, provision.Request{Holder: h, Progress: func(line string) { told = line; cancel() }})
	wantError(t, err, context.Canceled)
	wantEqual(t, "progress", told, `waiting for another process to finish with session "s" of tenant "acme"`)
}

func TestAProvidersProgressReachesTheCaller(t *testing.T) {
	var told string
	req := provision.Request{Holder: session("s"), Settings: settings{Image: "large"}, Progress: func(line string) { told = line }}
	must(newWorld(t).Ensure(t.Context(), req))(t)
	wantEqual(t, "progress", told, "pulling large")
}

func TestABadImageCostsNoRunningSandbox(t *testing.T) {
	w, h := newWorld(t), session("s")
	w.ensure(h, settings{}, provision.Created)
	wantError(t, errorOf(w.Ensure(t.Context(), w.request(h, settings{Image: "missing"}))), provision.ErrProvision, "no such image")
	w.ensure(h, settings{}, provision.Resumed)
}

func TestAttachAndRecoveryNeverUndoAStop(t *testing.T) {
	w, h := newWorld(t), session("s")
	attach := provision.Request{Holder: h, Intent: provision.IntentAttach}
	recovery := provision.Request{Holder: h, MustExist: true, UnlessStopped: true}
	for _, req := range []provision.Request{attach, recovery} {
		wantError(t, errorOf(w.Ensure(t.Context(), req)), provision.ErrNotFound)
	}
	r := w.ensure(h, settings{}, provision.Created).Record
	wantEqual(t, "attach", must(w.Ensure(t.Context(), attach))(t).Outcome, provision.Resumed)

	w.cloud.crash(r.SandboxID)
	wantError(t, errorOf(w.Ensure(t.Context(), attach)), provision.ErrVanished)
	wantError(t, errorOf(w.hooked(failAt("before Create")).Ensure(t.Context(), recovery)), errInjected)
	wantEqual(t, "recovery, after one that failed", must(w.Ensure(t.Context(), recovery))(t).Record.Instance, "i2")

	w.stop(h)
	for _, req := range []provision.Request{attach, recovery} {
		wantError(t, errorOf(w.Ensure(t.Context(), req)), provision.ErrStopped)
	}
	w.wantCensus(census{records: 1, drives: 1})
}

func TestAProbeThatFailsResumes(t *testing.T) {
	w, h := newWorld(t), session("s")
	w.ensure(h, settings{}, provision.Created)
	result := must(w.hooked(failAt("before Inspect")).Ensure(t.Context(), w.request(h, settings{})))(t)
	wantEqual(t, "outcome", result.Outcome, provision.Resumed)
	wantWarning(t, result, "cannot tell")
	w.wantRunning(result.Record)
}

func TestAdoption(t *testing.T) {
	w, h := newWorld(t), session("s")
	old := w.ensure(h, settings{Network: provision.NetworkNone}, provision.Created).Record

	successor := w.cloud.restart(old.SandboxID)
	r := w.ensure(h, settings{}, provision.Resumed).Record
	wantEqual(t, "instance", r.Instance, successor.Instance)
	wantEqual(t, "the successor's network", w.cloud.sandboxes[r.SandboxID].confined, provision.NetworkNone)
	if !strings.HasPrefix(r.NetworkProof, successor.Instance+":") || !r.StorageMeasuredAt.IsZero() {
		t.Errorf("the record keeps facts about the old instance: %+v", r)
	}

	w.cloud.restart(old.SandboxID)
	fleeting := w.hooked(at(2, "before Inspect", func() { w.cloud.crash(old.SandboxID) }))
	wantError(t, errorOf(fleeting.Ensure(t.Context(), w.request(h, settings{}))), provision.ErrVanished)
	wantEqual(t, "instance", w.record(h).Instance, successor.Instance)
}

func TestAWorkspaceThatOutlivedItsRecordIsKept(t *testing.T) {
	for name, stopped := range map[string]bool{"running": false, "stopped": true} {
		t.Run(name, func(t *testing.T) {
			w, h := newWorld(t), session("s")
			w.write(w.ensure(h, settings{}, provision.Created).Record, "work", 1)
			if stopped {
				w.stop(h)
			}
			w.forget(h)
			wantError(t, errorOf(w.hooked(failAt("before Confine")).Ensure(t.Context(), w.request(h, settings{}))), errInjected)
			if r := w.ensure(h, settings{}, "").Record; !w.has(r, "work") || w.seeds.Load() != 1 {
				t.Error("the workspace was seeded again")
			}
		})
	}
}

func TestAStoredKeyOutlivesANewSecret(t *testing.T) {
	w, h := newWorld(t), session("s")
	old := w.ensure(h, settings{}, provision.Created).Record
	w.stop(h)
	w.config.Secret = strings.Repeat("n", 32)
	w.Core = w.hooked(failAt())
	wantEqual(t, "sandbox", w.ensure(h, settings{}, provision.Created).Record.SandboxID, old.SandboxID)
}

func TestASandboxNeverStartsWithoutItsWorkspaceDrive(t *testing.T) {
	w, h := newWorld(t), session("s")
	wantError(t, errorOf(w.hooked(failAt("before CreateDrive")).Ensure(t.Context(), w.request(h, settings{}))), provision.ErrDriveUnavailable)
	w.wantCensus(census{})

	w.ensure(h, settings{}, provision.Created)
	w.stop(h)
	clear(w.cloud.drives)
	wantError(t, errorOf(w.Ensure(t.Context(), w.request(h, settings{}))), provision.ErrDriveLost)
	wantError(t, w.Remove(t.Context(), h, false), provision.ErrVetoed, "cannot tell")
	check(t, w.Remove(t.Context(), h, true))
	w.wantCensus(census{})
}

func TestASandboxStartsWithoutItsAttachmentsDrive(t *testing.T) {
	w, attachments := newWorld(t), settings{Drive: provision.DriveAttachments}
	wantWarning(t, must(w.hooked(failAt("before CreateDrive")).Ensure(t.Context(), w.request(session("s"), attachments)))(t), "attachments will not")
	wantWarning(t, w.ensure(session("s"), settings{}, provision.Resumed), "attachments will not")
	w.stop(session("s"))
	wantEqual(t, "warnings once the drive is back", len(w.ensure(session("s"), settings{}, provision.Created).Warnings), 0)

	w.config.Providers = map[string]provision.Provider{"plain": struct{ provision.Provider }{w.cloud}}
	w.Core = must(provision.New(t.Context(), w.config))(t)
	wantWarning(t, w.ensure(session("t"), attachments, provision.Created), "has no drives")
	wantEqual(t, "default drive", w.ensure(session("u"), settings{}, provision.Created).Record.Settings.Drive, provision.DriveNone)
	_, err := w.Ensure(t.Context(), w.request(session("v"), settings{Drive: provision.DriveWorkspace}))
	wantError(t, err, provision.ErrInvalid, "has no drives")
}

func TestAWorkspaceOnNoDrive(t *testing.T) {
	w, h := newWorld(t), session("s")
	r := w.ensure(h, settings{Drive: provision.DriveNone, Repo: "r"}, provision.Created).Record
	w.write(r, "work", 1)
	wantError(t, errorOf(w.Ensure(t.Context(), w.request(h, settings{Generation: "2"}))), errUnpublished, "will not replace")
	wantError(t, errorOf(w.Stop(t.Context(), h, false)), errUnpublished, "will not stop")
	w.ensure(h, settings{}, provision.Resumed)

	w.cloud.crash(r.SandboxID)
	wantWarning(t, w.ensure(h, settings{}, provision.Replaced), "was lost")
	wantEqual(t, "seedings", w.seeds.Load(), 2)

	w.stop(h)
	req := w.request(h, settings{})
	req.Seed = func(context.Context, provision.Record, *sandboxclient.Client) (map[string]string, error) {
		return nil, errors.New("the remote is down")
	}
	wantError(t, errorOf(w.Ensure(t.Context(), req)), provision.ErrSeed)
	w.wantCensus(census{records: 1})
	wantEqual(t, "repo", w.ensure(h, settings{}, provision.Created).Record.Settings.Repo, "r")
}

func TestLabelsMerge(t *testing.T) {
	w, h := newWorld(t), session("s")
	wantError(t, w.SetLabels(t.Context(), h, nil), provision.ErrNotFound)
	w.ensure(h, settings{Repo: "r"}, provision.Created)
	together(8, func(i int) {
		if err := w.SetLabels(t.Context(), h, map[string]string{string(rune('a' + i)): "x", "source": ""}); err != nil {
			t.Error(err)
		}
	})
	wantError(t, w.SetLabels(t.Context(), h, map[string]string{"branch": "\xff"}), provision.ErrInvalid)
	labels := w.ensure(h, settings{Generation: "2"}, provision.Replaced).Record.Labels
	if len(labels) != 8 || labels["source"] != "" {
		t.Errorf("labels %v", labels)
	}
}
