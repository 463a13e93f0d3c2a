package alert

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

const (
	// One commit takes in this many events.
	gatherEvents = 2000
	// A job that gets a monitor starts from this many of its latest runs, or more if there is one watch for each actor.
	seedRuns, seedRunsPerActor = proto.MaxMonitorFailures, 20_000
)

// sighting is a run, with when the owner received its latest observation.
type sighting struct {
	run      proto.Run
	received time.Time
}

// gather returns the runs of watched jobs that the events after a cursor touch, and how far it looked.
func gather(v *fold.View, project proto.UID, after int64) (seen []sighting, through int64, more bool) {
	n := 0
	for r := range v.ProjectRecords(project, after) {
		if n++; n > gatherEvents {
			return seen, through, true
		}
		through = r.Seq
		var observed proto.RunDocument
		if event := v.Event(r); event.Type != proto.RunObserved || proto.Decode(event.Payload, &observed) != nil ||
			v.Side().Get(jobsTable, keyOf(project, observed.JobUID, "")) == nil {
			continue
		}
		// The run as folded, since this observation may have lost to another.
		if run, ok := v.Run(project, observed.UID); ok {
			seen = append(seen, sighting{run, time.UnixMilli(r.ReceivedMS).UTC()})
		}
	}
	return seen, through, false
}

// latestRuns returns what a new watch starts from.
func latestRuns(v *fold.View, project proto.UID, job *proto.Job) (seen []sighting) {
	perActor := job.Definition.Placement() != proto.PlaceOne
	for run := range v.Runs(project, fold.RunQuery{Job: job.UID}) {
		seen = append(seen, sighting{run, instant.Earliest(run.UpdatedAt, v.Now())})
		if len(seen) == seedRunsPerActor || !perActor && (len(seen) == seedRuns || run.Status == proto.RunSucceeded) {
			break
		}
	}
	slices.Reverse(seen)
	return seen
}

// record adds sightings to their watches.
func record(tx *fold.Tx, project proto.UID, seen []sighting) {
	jobs, watches := map[proto.UID]*watched{}, map[string]*watch{}
	for i := range seen {
		run := &seen[i].run
		if _, known := jobs[run.JobUID]; !known {
			jobs[run.JobUID] = nil
			if job, ok := load[watched](tx.View, jobsTable, keyOf(project, run.JobUID, "")); ok {
				jobs[run.JobUID] = &job
			}
		}
		job, actor := jobs[run.JobUID], ""
		if job == nil {
			continue
		} else if job.PerActor {
			actor = run.Actor
		}
		key := keyOf(project, run.JobUID, actor)
		if watches[string(key)] == nil {
			w, _ := load[watch](tx.View, watchesTable, key)
			w.JobUID, w.Actor, watches[string(key)] = run.JobUID, actor, &w
		}
		watches[string(key)].see(run, seen[i].received)
	}
	for key, w := range watches {
		save(tx, watchesTable, []byte(key), w)
	}
}
