package console

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// These are the two forms in which a browser sends a date with a time.
const (
	localMinute = "2006-01-02T15:04"
	localSecond = "2006-01-02T15:04:05"
)

// localTime is an instant as a form holds it, in the console's zone.
func (c *Console) localTime(at time.Time) string {
	if at.Second() != 0 {
		return at.In(c.zone).Format(localSecond)
	}
	return at.In(c.zone).Format(localMinute)
}

func (c *Console) parseLocalTime(label, typed string) (time.Time, error) {
	for _, form := range []string{localMinute, localSecond, time.DateOnly} {
		if at, err := time.ParseInLocation(form, typed, c.zone); err == nil {
			return at.UTC(), nil
		}
	}
	return time.Time{}, invalid("%s: %.40q is not a date and a time", label, typed)
}

func backfillsLink(job proto.UID) string { return jobLink(job) + "/backfills" }

func (v *pageRequest) backfills() error {
	job, err := v.namedJob()
	if err != nil {
		return err
	}
	now := v.Store.Now().Truncate(time.Minute)
	p := struct {
		proto.BackfillList
		Job                  proto.Job
		UID                  proto.UID
		From, To             string
		CanOperate, IsActive bool
	}{Job: job, UID: proto.NewUID(now), From: v.localTime(now.Add(-day)), To: v.localTime(now)}
	if err := v.get(jobPath(job.UID)+"/backfills", &p.BackfillList); err != nil {
		return err
	}
	p.CanOperate = v.can.OperateHub && !job.Deleted()
	isRunning := func(b proto.Backfill) bool { return b.State == proto.BackfillRunning }
	p.IsActive = slices.ContainsFunc(p.Backfills, isRunning)
	v.Section = "jobs"
	return v.show("backfills", "Backfill "+job.Name, &p)
}

// startBackfill first says what would run, and starts it when the form comes back confirmed.
func (v *pageRequest) startBackfill() error {
	job, err := v.liveJob()
	from, badFrom := v.parseLocalTime("from", v.field("from"))
	to, badTo := v.parseLocalTime("to", v.field("to"))
	uid, badUID := optionalUID(v.field("id"))
	if err := cmp.Or(err, badFrom, badTo, badUID); err != nil {
		return err
	}
	request := proto.BackfillRequest{Actor: v.Actor, UID: uid, From: from, To: to}
	request.IncludeSucceeded, request.DryRun = v.field("succeeded") != "", v.field("confirmed") == ""
	var out proto.BackfillResponse
	if err := v.post(jobPath(job.UID)+"/backfills", request, &out); err != nil {
		return err
	}
	switch {
	case out.Backfill != nil:
		return v.done(backfillsLink(job.UID), "A backfill of "+count(out.Backfill.Count, "run")+" was started.", nil)
	case out.Plan.Count == 0:
		return &answer{Title: "There is nothing to run", Text: v.describePlan(&out.Plan)}
	default:
		return v.confirm("Backfill "+job.Name+"?", v.describePlan(&out.Plan), "Start "+count(out.Plan.Count, "run"))
	}
}

func (v *pageRequest) describePlan(plan *proto.BackfillPlan) string {
	text := "No occurrence of that span is left to run."
	if n := len(plan.Occurrences); n > 0 {
		text = fmt.Sprintf("This makes %s, for %s from %s to %s.", count(plan.Count, "run"), count(n, "occurrence"),
			v.stamp(plan.Occurrences[0]), v.stamp(plan.Occurrences[n-1]))
	}
	if plan.Succeeded > 0 {
		text += "\nLeft out for having succeeded: " + number(plan.Succeeded) + "."
	}
	if plan.Underway > 0 {
		text += "\nLeft out for running or waiting already: " + number(plan.Underway) + "."
	}
	if !plan.PrunedBefore.IsZero() {
		text += "\nRuns from before " + v.stamp(plan.PrunedBefore) + " may have been pruned, " +
			"so their occurrences run again even if they succeeded."
	}
	return text
}

func (v *pageRequest) cancelBackfills() error {
	job, err := v.namedJob()
	if err != nil {
		return err
	}
	const consequence = "The runs that wait do not start, and those that are running are ended."
	if err := v.confirm("Cancel the backfill?", consequence, "Cancel the backfill"); err != nil {
		return err
	}
	var cancelled proto.BackfillList
	if err := v.post(jobPath(job.UID)+"/backfills/cancel", v.asActor(), &cancelled); err != nil {
		return err
	}
	if len(cancelled.Backfills) == 0 {
		return v.done(backfillsLink(job.UID), "No backfill was running any more.", nil)
	}
	return v.done(backfillsLink(job.UID), count(len(cancelled.Backfills), "backfill")+" cancelled.", nil)
}
