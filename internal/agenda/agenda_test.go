package agenda_test

import (
	"context"
	"errors"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

const sweep = time.Minute

// expiry closes each issue once the duration in its title has passed. For as
// long as jammed is set, it fails after closing one whose body is "jams".
type expiry struct {
	jammed atomic.Bool
	looks  atomic.Int64
}

func (*expiry) All(v *fold.View, project proto.UID) iter.Seq[proto.UID] {
	return v.Issues(project, fold.IssueQuery{Open: true})
}

func (*expiry) MayAdvanceDue(change fold.Change) bool { return change.Type == proto.IssueCreated }

func (*expiry) Affected(_ *fold.View, _, issue proto.UID) iter.Seq[proto.UID] {
	return slices.Values([]proto.UID{issue})
}

func (e *expiry) Due(v *fold.View, project, uid proto.UID) (time.Time, error) {
	e.looks.Add(1)
	issue, _ := v.IssueHead(project, uid)
	if issue.Status == proto.StatusClosed {
		return time.Time{}, nil
	}
	life, err := time.ParseDuration(issue.Title)
	return issue.CreatedAt.Add(life), err
}

func (e *expiry) Do(tx *fold.Tx, project, uid proto.UID) (int, error) {
	if due, err := e.Due(tx.View, project, uid); err != nil || due.IsZero() || due.After(tx.Now()) {
		return 0, err
	}
	err := tx.Emit(fold.Draft{
		Project: project,
		Issue:   uid,
		Type:    proto.IssueClosed,
		Actor:   proto.SystemActor,
		Payload: &proto.Transition{},
	})
	if issue, _ := tx.IssueHead(project, uid); issue.Body == "jams" && e.jammed.Load() {
		return 1, errors.New("jammed")
	}
	return 1, err
}

// bench is a store on the bubble's clock, which moves only in pass.
type bench struct {
	*testing.T
	expiry
	store   *fold.Store
	project proto.UID
	logged  strings.Builder
	kind    agenda.Kind
	chores  []agenda.Chore
}

func onBench(t *testing.T, test func(b *bench, start func())) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := &bench{T: t, project: proto.NewUID(time.Now())}
		log, err := eventlog.Open(filepath.Join(t.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
		b.must(err)
		defer func() { b.must(log.Close()) }()
		b.store, err = fold.Open(t.Context(), log, fold.Options{Now: time.Now})
		b.must(err)
		b.emit(proto.UID{}, proto.ProjectCreated, &proto.ProjectName{Name: "ops"})
		ctx, cancel := context.WithCancel(t.Context())
		defer synctest.Wait()
		defer cancel()
		test(b, func() {
			logger := hclog.New(&hclog.LoggerOptions{Output: &b.logged})
			b.kind.Work = &b.expiry
			go agenda.Run(ctx, agenda.Options{
				Store: b.store, Logger: logger, Sweep: sweep, Kinds: []agenda.Kind{b.kind}, Chores: b.chores,
			})
			synctest.Wait()
		})
	})
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) emit(issue proto.UID, event proto.EventType, payload proto.Payload) {
	b.Helper()
	b.must(b.store.Update(b.Context(), func(tx *fold.Tx) error {
		return tx.Emit(fold.Draft{Project: b.project, Issue: issue, Type: event, Actor: "auditor", Payload: payload})
	}))
	synctest.Wait()
}

func (b *bench) add(life, body string) proto.UID {
	b.Helper()
	uid := proto.NewUID(time.Now())
	b.emit(uid, proto.IssueCreated, &proto.IssueCreation{Title: life, Body: body})
	return uid
}

func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func (b *bench) wantClosedAfter(uid proto.UID, want time.Duration) {
	b.Helper()
	var issue proto.Issue
	b.must(b.store.View(func(v *fold.View) error { issue, _ = v.IssueHead(b.project, uid); return nil }))
	if got := issue.ClosedAt.Sub(issue.CreatedAt); got != want || issue.Revision != 2 {
		b.Errorf("%s is %s after %s at revision %d, want it closed once, after %s",
			issue.Title, issue.Status, got, issue.Revision, want)
	}
}

func TestEachTaskIsDoneAtItsInstantAndAnOverdueOneAtStart(t *testing.T) {
	onBench(t, func(b *bench, start func()) {
		overdue, known := b.add("1s", ""), b.add("95s", "")
		pass(10 * time.Second)
		start()
		later, sooner := b.add("200s", ""), b.add("7s", "")
		pass(time.Hour)
		b.wantClosedAfter(overdue, 10*time.Second)
		b.wantClosedAfter(known, 95*time.Second)
		b.wantClosedAfter(later, 200*time.Second)
		b.wantClosedAfter(sooner, 7*time.Second)
	})
}

func TestAnIdleSweepLooksAtNoTask(t *testing.T) {
	onBench(t, func(b *bench, start func()) {
		b.add("24h", "")
		start()
		before := b.looks.Load()
		b.emit(proto.UID{}, proto.ProjectRenamed, &proto.ProjectName{Name: "platform"})
		pass(10 * sweep)
		if looks := b.looks.Load() - before; looks != 0 {
			b.Errorf("%d looks while nothing was due", looks)
		}
	})
}

func TestAFailingTaskIsLoggedOnceRetriedEachSweepAndHoldsUpNoOther(t *testing.T) {
	onBench(t, func(b *bench, start func()) {
		b.jammed.Store(true)
		start()
		b.add("not a duration", "")
		before, jams, after := b.add("10s", ""), b.add("10s", "jams"), b.add("10s", "")
		pass(3 * sweep)
		b.jammed.Store(false)
		pass(sweep)
		b.wantClosedAfter(before, 10*time.Second)
		b.wantClosedAfter(after, 10*time.Second)
		b.wantClosedAfter(jams, 10*time.Second+3*sweep)
		logged := b.logged.String()
		if strings.Count(logged, "jammed") != 1 || strings.Count(logged, "not a duration") != 1 {
			b.Errorf("want each failure logged once, got:\n%s", logged)
		}
	})
}

func TestAHoldPutsOffTasksAndABatchGathersChanges(t *testing.T) {
	onBench(t, func(b *bench, start func()) {
		b.kind = agenda.Kind{Hold: 20 * time.Second, Batch: 3 * time.Second}
		held := b.add("1s", "")
		start()
		pass(time.Minute)
		first := b.add("0s", "")
		pass(time.Second)
		second := b.add("0s", "")
		pass(time.Minute)
		b.wantClosedAfter(held, 20*time.Second)
		b.wantClosedAfter(first, 3*time.Second)
		b.wantClosedAfter(second, 2*time.Second)
	})
}

func TestASlowChoreHoldsUpNoTaskAndRunsAgainAfterItsPauseOrAnEvent(t *testing.T) {
	onBench(t, func(b *bench, start func()) {
		began := time.Now()
		starts := make(chan time.Duration, 10)
		b.chores = []agenda.Chore{{
			WakeOn: func(change fold.Change) bool { return change.Type == proto.ProjectRenamed },
			Run: func(context.Context) (time.Duration, error) {
				starts <- time.Since(began)
				time.Sleep(10 * time.Second)
				return 90 * time.Second, errors.New("no room")
			},
		}}
		task := b.add("5s", "")
		start()
		pass(150 * time.Second)
		b.emit(proto.UID{}, proto.ProjectRenamed, &proto.ProjectName{Name: "platform"})
		pass(20 * time.Second)
		b.wantClosedAfter(task, 5*time.Second)
		var got []time.Duration
		for len(starts) > 0 {
			got = append(got, <-starts)
		}
		if want := []time.Duration{0, 100 * time.Second, 150 * time.Second}; !slices.Equal(got, want) {
			b.Errorf("the chore ran at %v, want %v", got, want)
		}
		if logged := b.logged.String(); strings.Count(logged, "no room") != 1 {
			b.Errorf("want its failure logged once, got:\n%s", logged)
		}
	})
}
