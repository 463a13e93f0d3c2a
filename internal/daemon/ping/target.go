package ping

import (
	"fmt"
	"slices"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file finds the job that a ping is for, or creates it.

const (
	// maxCreatedJobs bounds a project's live jobs that pings have created.
	maxCreatedJobs = 1000
	// A created job has the period and the grace of a check that Healthchecks creates.
	createdPeriod, createdGrace = 24 * time.Hour, time.Hour
)

var (
	errSpoke       = conflict("this daemon is a spoke of the project; ping its hub")
	errNotExternal = conflict("the job of that name is not external")
	errTooManyJobs = conflict(fmt.Sprintf("pings have created their limit of %d jobs in the project", maxCreatedJobs))
	errShutsOut    = conflict("creating the job would shut out spokes that lack " + string(proto.FeatureFleet))
)

// target is where a ping goes. Its job is zero if that is yet to be created.
type target struct {
	secret proto.PingSecret
	job    proto.Job
}

func find(v *fold.View, req *request) (to target, err error) {
	var known bool
	to.secret, known = v.PingSecretWithHash(hashOf(req.secret))
	project := to.secret.ProjectUID
	_, hasProject := v.Project(project)
	if isKey := to.secret.JobUID.IsZero(); !known || !hasProject || isKey != (req.slug != "") {
		return to, errNotFound
	}
	if v.Binding(project).Role == proto.RoleSpoke {
		return to, errSpoke
	}
	if err := checkUpToDate(v, project); err != nil {
		return to, err
	}
	if req.slug != "" {
		to.job, err = findBySlug(v, project, req)
	} else if to.job, _ = fold.Definition[proto.JobDefinition](v, project, to.secret.JobUID); !isPingable(&to.job) {
		err = errNotFound
	}
	if err != nil {
		return to, err
	}
	return to, v.CheckNotArchived(project)
}

// checkUpToDate refuses a daemon that may lack a rotation. Any project's spokes may hand one back.
func checkUpToDate(v *fold.View, project proto.UID) error {
	if v.IsRecoveringHub() {
		return fold.ErrRecovering(proto.RoleHub)
	}
	return v.CheckUpToDate(project)
}

func isPingable(job *proto.Job) bool {
	return !job.Deleted() && job.Definition.Placement() == proto.PlaceExternal
}

func findBySlug(v *fold.View, project proto.UID, req *request) (job proto.Job, err error) {
	for found := range v.JobsWithSlug(project, req.slug) {
		if !job.UID.IsZero() {
			return job, errAmbiguous
		}
		job = found
	}
	switch {
	case !job.UID.IsZero():
		return job, nil
	case !req.create:
		return job, errNotFound
	case v.CountJobsMadeByPings(project) >= maxCreatedJobs:
		return job, errTooManyJobs
	}
	// A second job of the name would keep people from naming the first.
	for range fold.DefinitionsNamed[proto.JobDefinition](v, project, req.slug) {
		return job, errNotExternal
	}
	return job, nil
}

// create makes a monitored job, whose alerts ask whoever made the key.
func (s *server) create(tx *fold.Tx, key *proto.PingSecret, slug string) (proto.Job, error) {
	project, _ := tx.Project(key.ProjectUID)
	isFirstUse := !slices.Contains(project.Requires, proto.FeatureFleet)
	if isFirstUse && s.CheckSpokesSupport(tx.View, project.UID, proto.FeatureFleet) != nil {
		return proto.Job{}, errShutsOut
	}
	monitor := &proto.Monitor{
		PeriodSeconds:    int64(createdPeriod / time.Second),
		LateAfterSeconds: int64(createdGrace / time.Second),
	}
	// An author's name need not be an inbox address.
	if proto.CheckAddress("notify", key.Author) == nil {
		monitor.Notify = key.Author
	}
	at := cron.Target{Project: project.UID, UID: tx.NewUID(), Actor: proto.PingActor}
	return cron.Put(tx, at, proto.DefinitionRequest[proto.JobDefinition]{Name: slug, Definition: &proto.JobDefinition{
		Version: 1,
		Kind:    "job",
		Enabled: true,
		Trigger: proto.Trigger{Kind: proto.TriggerManual},
		Action:  proto.Action{Kind: proto.ActionExecute},
		Issue:   &proto.IssuePolicy{Kind: proto.IssueOnFailure},
		Overlap: proto.OverlapForbid,
		Catchup: schedule.CatchupSkip,
		Runner:  proto.RunnerOptions{Placement: proto.PlaceExternal},
		Monitor: monitor,
	}})
}
