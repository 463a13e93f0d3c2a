package fold_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// datedEvent is what a search can ask of an event.
type datedEvent struct {
	uid, job     proto.UID
	actor, label string
	topic        fold.Topic
	at           time.Time
}

func (e datedEvent) fits(q fold.EventQuery) bool {
	return (q.Job.IsZero() || q.Job == e.job) && (q.Actor == "" || q.Actor == e.actor) &&
		(q.Label == "" || q.Label == e.label) && (q.Topic == "" || q.Topic == e.topic) &&
		!e.at.Before(q.Since) && (q.Until.IsZero() || e.at.Before(q.Until))
}

// addRandomEvents makes jobs and their runs, a minute apart, and returns them newest first.
func (r *replica) addRandomEvents(random *rand.Rand, n int) (events []datedEvent) {
	var jobs []datedEvent
	for i := range n {
		r.now = r.now.Add(time.Minute)
		uid := proto.DeriveUID(proto.UID{}, r.now, "record")
		e := datedEvent{actor: pick(random, "east", "west", "ops"), at: r.now}
		if i%10 == 0 {
			document := jobDocument(uid, fmt.Sprint("job-", i))
			document.Author, document.CreatedAt = e.actor, r.now
			e.uid, e.job, e.topic = r.emitAs(e.actor, proto.JobCreated, document), uid, "cron.job"
			jobs = append(jobs, e)
		} else {
			of := pick(random, jobs...)
			e.job, e.label, e.topic = of.job, pick(random, "web-1", "web-2"), fold.RunTopic
			run := runDocument(uid, proto.Event{Content: proto.Content{UID: of.uid}}, "", r.now)
			run.Actor, run.JobUID, run.ExecutorLabel = e.actor, e.job, e.label
			e.uid = r.emitAs(e.actor, proto.RunObserved, run)
		}
		events = append(events, e)
	}
	slices.Reverse(events)
	return events
}

func TestThePagesOfASearchHoldEveryMatchOnce(t *testing.T) {
	r, random := newFleet(t, 1, 0)[0], rand.New(rand.NewPCG(1, 2))
	events := r.addRandomEvents(random, 120)
	first := events[len(events)-1].at
	for range 500 {
		like := pick(random, events...)
		q := fold.EventQuery{
			Job:        pick(random, proto.UID{}, like.job),
			Actor:      pick(random, "", "", like.actor, "nobody"),
			Label:      pick(random, "", "", like.label),
			Topic:      pick(random, "", "", "cron.job", fold.RunTopic),
			Since:      pick(random, first, pick(random, events...).at),
			Until:      pick(random, time.Time{}, like.at),
			Limit:      pick(random, 1, 7, 200),
			MaxScanned: pick(random, 1, 5, 1000),
		}
		var got, want []proto.UID
		for _, e := range events {
			if e.fits(q) {
				want = append(want, e.uid)
			}
		}
		for hasMore := true; hasMore; hasMore = q.After != nil {
			page := query(r, func(v *fold.View) fold.EventPage { return v.SearchEvents(project, q) })
			if len(page.Events) > q.Limit {
				t.Fatalf("%+v: a page has %d events", q, len(page.Events))
			}
			for _, e := range page.Events {
				got = append(got, e.UID)
			}
			q.After = page.Next
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("%+v (-want +got):\n%s", q, diff)
		}
	}
}
