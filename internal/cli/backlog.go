package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/jobclient"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// backlogFlags holds the flags of a command that can make native jobs deliver what they have missed.
type backlogFlags struct {
	discard, yes bool
	// canDiscard says that the command has --discard-missed.
	canDiscard bool
}

func (f *backlogFlags) register(cmd *cobra.Command) {
	f.canDiscard = true
	cmd.Flags().BoolVar(&f.discard, "discard-missed", false, "skip the occurrences that a native job has missed")
	f.registerYes(cmd)
}

func (f *backlogFlags) registerYes(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask, on a terminal, before delivering a backlog")
}

// affects reports whether saving a definition with these flags can deliver or skip a backlog.
func (f backlogFlags) affects(d *proto.JobDefinition) bool {
	return jobclient.MayStartBacklog(d) || f.discard && d.Native()
}

func describeBacklog(s *proto.JobStatus) string {
	b := s.Backlog
	if b.Missed == 0 {
		return "none"
	}
	return fmt.Sprintf("%s; catchup %s delivers %d", describeMissed(b), s.Job.Definition.Catchup, b.Children)
}

func describeMissed(b proto.Backlog) string {
	atLeast := ""
	if b.Capped {
		atLeast = "at least "
	}
	return fmt.Sprintf("%s%d missed since %s", atLeast, b.Missed, text(b.Oldest))
}

// stateBacklogs says what jobs have missed and what becomes of that, and reports whether any of it is delivered.
// Each status is as it will be after the write.
func stateBacklogs(say func(string, ...any), jobs []proto.JobStatus, f backlogFlags) (delivers bool) {
	missed := false
	for _, s := range jobs {
		say("Backlog of %s: %s.", s.Job.Name, describeBacklog(&s))
		for _, hold := range s.Holds {
			say("It will still be held: %s.", hold.Message)
		}
		missed = missed || s.Backlog.Missed > 0
		delivers = delivers || s.Backlog.Children > 0
	}
	switch {
	case missed && f.discard:
		say("With --discard-missed, all that was missed is skipped.")
	case delivers && f.canDiscard:
		say("--discard-missed skips what was missed.")
	}
	return delivers && !f.discard
}

// confirmBacklogs states the backlogs before a write and, on a terminal, asks once whether to deliver them.
// With --json it does neither, since standard error is then for an error's JSON.
func (a *app) confirmBacklogs(jobs []proto.JobStatus, f backlogFlags) error {
	if a.json {
		return nil
	}
	if delivers := stateBacklogs(a.note, jobs, f); !delivers || f.yes {
		return nil
	}
	return a.ask("Deliver the backlog?", "the backlog was not accepted, and nothing was changed")
}

// onlyBehind returns the jobs that have missed something.
func onlyBehind(jobs ...proto.JobStatus) []proto.JobStatus {
	return slices.DeleteFunc(jobs, func(s proto.JobStatus) bool { return s.Backlog.Missed == 0 })
}

func withoutHold(holds []proto.Hold, lifted proto.HoldReason) []proto.Hold {
	return slices.DeleteFunc(holds, func(h proto.Hold) bool { return h.Reason == lifted })
}

// statusesWithout reads the jobs' statuses, as they will be once a hold is lifted.
func (a *app) statusesWithout(p client.Project, jobs []proto.UID, lifted proto.HoldReason) ([]proto.JobStatus, error) {
	statuses := make([]proto.JobStatus, len(jobs))
	err := inParallel(len(jobs), func(i int) (err error) {
		statuses[i], err = p.JobStatus(a.ctx, jobs[i])
		statuses[i].Holds = withoutHold(statuses[i].Holds, lifted)
		return err
	})
	return statuses, err
}

// statusWith reads a job's status, as it will be once it is live with the given name and definition.
func (a *app) statusWith(
	p client.Project, uid proto.UID, name string, next *proto.JobDefinition,
) (proto.JobStatus, error) {
	s, err := jobclient.StatusWith(a.ctx, a.connected, p, uid, next)
	s.Job.Name, s.Holds = name, withoutHold(s.Holds, proto.HoldJobDeleted)
	return s, err
}

// confirmSave is confirmBacklogs for an update or a restore of one job.
func (a *app) confirmSave(
	p client.Project, uid proto.UID, name string, next *proto.JobDefinition, f backlogFlags,
) error {
	if a.json || !f.affects(next) {
		return nil
	}
	s, err := a.statusWith(p, uid, name, next)
	if err != nil {
		return err
	}
	return a.confirmBacklogs(onlyBehind(s), f)
}

// confirmProjectRestore is confirmBacklogs for the native jobs of an archived project.
func (a *app) confirmProjectRestore(p client.Project, f backlogFlags) error {
	if a.json {
		return nil
	}
	project, err := p.Get(a.ctx)
	if err != nil || project.Project.ArchivedAt.IsZero() {
		return err
	}
	list, err := p.Jobs(a.ctx, client.ListOptions{})
	if err != nil {
		return err
	}
	var native []proto.UID
	for _, job := range list.Jobs {
		if jobclient.MayStartBacklog(&job.Definition) {
			native = append(native, job.UID)
		}
	}
	statuses, err := a.statusesWithout(p, native, proto.HoldProjectArchived)
	if err != nil {
		return err
	}
	return a.confirmBacklogs(onlyBehind(statuses...), f)
}

// reviewParent prepares the reopening or restoring of an issue, which lifts a hold on the native jobs that are
// bound to it. It confirms their backlogs, or skips them while they are still held. Each skip changes the issue's
// revision, so it returns the revision that the write is to require in place of the given one. Zero requires none.
func (a *app) reviewParent(
	p client.Project, ref string, revision int64, lifted proto.HoldReason, f backlogFlags,
) (int64, error) {
	if a.json && !f.discard {
		return revision, nil
	}
	found, err := p.Issue(a.ctx, ref)
	if err != nil {
		return 0, err
	}
	parent := &found.Issue
	// Nothing may be skipped for a write that will be refused, or that will change nothing.
	isStale := revision != 0 && revision != parent.Revision
	if isStale || firstHoldOf(parent) != lifted {
		return revision, nil
	}
	statuses, err := a.statusesWithout(p, jobsBoundTo(parent), lifted)
	if err != nil {
		return 0, err
	}
	// A job that is paused or deleted keeps its backlog. The skip below is a resume, which would start a paused one.
	statuses = slices.DeleteFunc(onlyBehind(statuses...), func(s proto.JobStatus) bool {
		return s.Job.Deleted() || !s.Job.Definition.Enabled
	})
	if err := a.confirmBacklogs(statuses, f); err != nil || !f.discard {
		return revision, err
	}
	for _, s := range statuses {
		skipped, err := p.ResumeJob(a.ctx, s.Job.UID, proto.ResumeRequest{Actor: a.actor(), DiscardMissed: true})
		if err != nil {
			return 0, err
		}
		changesParent := func(e proto.Receipt) bool { return e.Type == proto.IssueCheckpointed }
		if revision != 0 && slices.ContainsFunc(skipped.Events, changesParent) {
			revision++
		}
	}
	return revision, nil
}

// firstHoldOf returns the hold of a parent that has to be lifted first, since a deleted issue cannot be reopened.
func firstHoldOf(parent *proto.Issue) proto.HoldReason {
	switch {
	case parent.Deleted():
		return proto.HoldParentDeleted
	case parent.Status == proto.StatusClosed:
		return proto.HoldParentClosed
	default:
		return ""
	}
}

// jobsBoundTo returns the native jobs that keep their progress on an issue.
func jobsBoundTo(parent *proto.Issue) (jobs []proto.UID) {
	for _, key := range slices.Sorted(maps.Keys(parent.Metadata)) {
		uid, err := proto.ParseUID(key[strings.LastIndex(key, ".")+1:])
		if err == nil && key == proto.ProgressKey(uid) {
			jobs = append(jobs, uid)
		}
	}
	return jobs
}
