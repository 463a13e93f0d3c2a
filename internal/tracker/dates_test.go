package tracker_test

import (
	"testing"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func TestADateAsksOncePerFieldValueAndRecipient(t *testing.T) {
	atDesk(t, func(d *desk) {
		ref := d.create("scheduled_on", "2026-06-02")
		d.passTo("2026-06-01T21:59:59Z")
		d.wantInbox("auditor")
		d.passTo("2026-06-01T22:00:00Z") // midnight in the daemon's zone
		d.wantInbox("auditor", "Scheduled date reached: 2026-06-02")
		do(d, clearing(ref, "auditor"))
		d.passTo("2026-06-10T00:00:00Z")
		d.wantInbox("auditor")

		do(d, patching(ref, texts("scheduled_on", "2026-06-03")))
		d.wantInbox("auditor", "Scheduled date reached: 2026-06-03")
		do(d, clearing(ref, "auditor"))
		do(d, patching(ref, texts("scheduled_on", "2026-06-02")))
		d.wantInbox("auditor")

		do(d, patching(ref, texts("deadline_on", "2026-06-02")))
		d.wantInbox("auditor", "Deadline reached: 2026-06-02")
		do(d, func(w tracker.Writer) (proto.IssueResponse, error) { return w.Assign(ref, "builder") })
		d.wantInbox("builder", "Deadline reached: 2026-06-02")
	})
}

func TestDatesWaitForAnOccupiedSlotEarliestFirst(t *testing.T) {
	atDesk(t, func(d *desk) {
		ref := d.create("scheduled_on", "2026-06-02", "deadline_on", "2026-06-03")
		do(d, notifying(ref, "auditor", "Call me."))
		d.passTo("2026-06-10T00:00:00Z")
		messages := []string{"Call me.", "Scheduled date reached: 2026-06-02", "Deadline reached: 2026-06-03"}
		for _, message := range messages {
			d.wantInbox("auditor", message)
			do(d, clearing(ref, "auditor"))
		}
		d.wantInbox("auditor")
	})
}

func TestADateWaitsUntilTheIssueIsOpenInAProjectOwnedHere(t *testing.T) {
	either := func(hold, release proto.EventType) func(*desk, string, bool) {
		return func(d *desk, ref string, on bool) {
			do(d, transition(ref, map[bool]proto.EventType{true: hold, false: release}[on]))
		}
	}
	for name, hold := range map[string]func(d *desk, ref string, on bool){
		"closed":  either(proto.IssueClosed, proto.IssueReopened),
		"deleted": either(proto.IssueDeleted, proto.IssueRestored),
		"spoke": func(d *desk, _ string, on bool) {
			d.bind(map[bool]proto.Role{true: proto.RoleSpoke, false: proto.RoleHub}[on])
		},
		"archived": func(d *desk, _ string, on bool) {
			do(d, func(w tracker.Writer) (proto.Project, error) {
				return tracker.ArchiveProject(w.Tx, w.Project, w.Actor, on)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			atDesk(t, func(d *desk) {
				ref := d.create("deadline_on", "2026-06-02")
				hold(d, ref, true)
				d.passTo("2026-06-10T00:00:00Z")
				all := tracker.Filter{IssueQuery: fold.IssueQuery{Open: true, Closed: true, Deleted: true}}
				if held := d.list(all)[0]; len(held.Metadata) != 1 {
					d.Errorf("the issue was asked about while held: %s", held.Metadata)
				}
				hold(d, ref, false)
				d.wantInbox("auditor", "Deadline reached: 2026-06-02")
			})
		})
	}
}

func TestAMovedIssueIsAskedOnlyAboutTheDatesStillToCome(t *testing.T) {
	atDesk(t, func(d *desk) {
		ref, other := d.create("scheduled_on", "2026-05-01", "deadline_on", "2026-06-02"), d.newProject("other")
		do(d, clearing(ref, "auditor"))
		do(d, func(w tracker.Writer) (proto.IssueResponse, error) { return w.Move(ref, other) })
		d.project = other.UID
		d.wantInbox("auditor")
		d.passTo("2026-06-10T00:00:00Z")
		d.wantInbox("auditor", "Deadline reached: 2026-06-02")
	})
}

func TestADatesZoneIsTheIssuesThenTheRecurrencesThenTheDaemons(t *testing.T) {
	atDesk(t, func(d *desk) {
		want := func(ref, scheduled, deadline string) {
			d.Helper()
			dates := do(d, func(w tracker.Writer) (proto.PlanningDates, error) { return w.PlanningDates(ref) })
			describe := func(date *proto.PlanningDate) string {
				if date == nil {
					return ""
				}
				return date.Instant.Format(time.RFC3339) + " " + date.Timezone
			}
			if s, l := describe(dates.ScheduledOn), describe(dates.DeadlineOn); s != scheduled || l != deadline {
				d.Errorf("scheduled %q and deadline %q, want %q and %q", s, l, scheduled, deadline)
			}
		}
		want(d.create(), "", "")
		want(d.create("scheduled_on", "2026-07-01"), "2026-06-30T22:00:00Z Europe/Berlin", "")

		series := weekly("2026-07-01")
		series.Timezone, series.Template.Metadata = "Asia/Tokyo", texts("deadline_on", "2026-07-01")
		ref := d.recur(series).Recurrence.CurrentIssueUID.String()
		want(ref, "2026-06-30T15:00:00Z Asia/Tokyo", "2026-06-30T22:00:00Z Europe/Berlin")
		do(d, patching(ref, texts("timezone", "America/New_York")))
		want(ref, "2026-07-01T04:00:00Z America/New_York", "2026-07-01T04:00:00Z America/New_York")

		do(d, patching(ref, texts("scheduled_on", "2026-07-01T09:00:00Z", "deadline_on", "2026-07-01T09:00:00+02:00")))
		want(ref, "2026-07-01T09:00:00Z UTC", "2026-07-01T07:00:00Z UTC")
		// A repeated time means its first instant, and a skipped one the end of the gap.
		do(d, patching(ref, texts("scheduled_on", "2026-11-01T01:30", "deadline_on", "2027-03-14T02:30:15")))
		want(ref, "2026-11-01T05:30:00Z America/New_York", "2027-03-14T07:00:00Z America/New_York")
	})
}

func TestOnlyAFutureScheduleOrSomedayDefersAnIssue(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.create("scheduled_on", "2026-06-01T00:00:01Z")
		do(d, patching(d.create(), proto.Metadata{"someday": []byte("true")}))
		reached, deadline := d.create("scheduled_on", "2026-06-01T00:00:00Z"), d.create("deadline_on", "2030-01-01")
		ready := d.list(tracker.Filter{IssueQuery: fold.IssueQuery{Open: true}, Ready: true})
		if len(ready) != 2 || ready[0].UID.String() != deadline || ready[1].UID.String() != reached {
			d.Errorf("ready: %+v, want %s and %s", ready, deadline, reached)
		}
	})
}
