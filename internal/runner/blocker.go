package runner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// blocker is what keeps an occurrence from firing. Its detail may be shared.
type blocker struct {
	reason proto.FireSkipReason
	detail string
	// everywhere says that every runner would decide alike. Otherwise the occurrence is left to the others.
	everywhere bool
	// waits says that the occurrence stays due, rather than being skipped.
	waits bool
	// skipsOverdue says that all else that is due by now meets the same.
	skipsOverdue bool
	// until is when it ends with no event, if it does.
	until time.Time
}

// findBlocker returns what holds an occurrence of an enabled job at the given time, or nil.
func (r *Runner) findBlocker(d *assignedJob, due proto.Due, now time.Time) *blocker {
	job := &d.Job.Definition
	if r.cfg.HoldUnreviewed && !job.Runner.Reviewed {
		return &blocker{reason: proto.SuspendedByDefault, detail: "the runner holds jobs that nobody has marked as reviewed", skipsOverdue: true}
	}
	if missing := r.unmapped(d); missing != "" {
		return &blocker{reason: proto.Unmapped, detail: missing, waits: due.Key != "" && !isManual(due), skipsOverdue: true}
	}
	if !r.approved(d) {
		waits := due.Key != "" || job.Catchup != schedule.CatchupSkip
		return &blocker{reason: proto.NotApproved, detail: "this version waits for `kata runner approve`", waits: waits, skipsOverdue: true}
	}
	if h := r.outsideHours(d, due, now); h != nil {
		return h
	}
	unready := d.Unready
	if unready == "" && now.Before(d.ReadyAt) {
		unready = "its issue is scheduled for " + d.ReadyAt.Format(time.RFC3339)
	}
	if unready != "" {
		return &blocker{reason: proto.NotReady, detail: unready, everywhere: true, waits: due.Key != "" && !isManual(due), skipsOverdue: true}
	}
	if l := d.Lease; l != nil && l.Holder != r.actor && (l.ExpiresAt.IsZero() || now.Before(l.ExpiresAt)) {
		return &blocker{reason: proto.NotReady, detail: "its issue is leased to " + l.Holder, waits: true, until: l.ExpiresAt}
	}
	if left, limited := r.tokensLeft(d, now); limited && left <= 0 {
		return &blocker{reason: proto.BudgetExceeded, detail: fmt.Sprintf("agent %s has used its daily token budget", job.Agent()), skipsOverdue: true}
	}
	return nil
}

// outsideHours wants both the occurrence and the present within the hours. A manual fire is wanted now.
func (r *Runner) outsideHours(d *assignedJob, due proto.Due, now time.Time) *blocker {
	job := &d.Job.Definition
	outside := func(hours *proto.ActiveHours, timezone string) bool {
		return !isManual(due) && (!hours.Contains(due.At, timezone) || !hours.Contains(now, timezone))
	}
	timezone := job.Trigger.Timezone
	if timezone == "" && d.schedule != nil {
		timezone = d.schedule.Timezone()
	}
	if hours := job.Runner.ActiveHours; outside(hours, timezone) {
		return &blocker{reason: proto.OutsideActiveHours, detail: fmt.Sprintf("the job is active from %s to %s", hours.Start, hours.End), everywhere: true}
	}
	if hours := r.cfg.Agents[job.Agent()].ActiveHours; d.usesAgent() && outside(hours, "") {
		return &blocker{reason: proto.OutsideActiveHours, detail: fmt.Sprintf("agent %s is active from %s to %s", job.Agent(), hours.Start, hours.End)}
	}
	return nil
}

// unmapped names the first thing that the job needs and the config lacks.
func (r *Runner) unmapped(d *assignedJob) string {
	job := &d.Job.Definition
	lacks := func(what, name string) string { return fmt.Sprintf("the runner's config maps no %s %s", what, name) }
	if _, ok := r.cfg.Checkouts[job.CheckoutKey]; !ok && job.CheckoutKey != "" {
		return lacks("checkout", job.CheckoutKey)
	}
	for _, variable := range slices.Sorted(maps.Keys(job.SecretRefs)) {
		name := job.SecretRefs[variable]
		if secret, ok := r.cfg.Secrets[name]; !d.notifies() && (!ok || len(secret.Jobs) > 0 && !matches(secret.Jobs, &d.Job)) {
			return lacks("secret", name) + " for this job"
		}
	}
	if f := d.function(); f != nil && r.endpoints[f.Name] == nil {
		return lacks("function", f.Name)
	}
	if _, ok := r.cfg.Agents[job.Agent()]; !ok && d.usesAgent() {
		return lacks("agent", job.Agent())
	}
	return ""
}

// tokensLeft returns what the job's agent may still use today, if it has a daily budget.
func (r *Runner) tokensLeft(d *assignedJob, now time.Time) (left int64, limited bool) {
	agent := d.Job.Definition.Agent()
	budget := r.cfg.Agents[agent].DailyTokenBudget
	if budget == 0 || !d.usesAgent() {
		return 0, false
	}
	// If the state cannot be read, nothing is left.
	_ = r.view(func(b ledger.Ledger) { left = budget - r.usedToday(b.Tx, agent, now).Tokens })
	return left, true
}

// Hint is a prompt that an agent's budget held back. It stays until the job next fires here.
type Hint struct {
	Project string    `json:"project"`
	Job     string    `json:"job"`
	JobUID  proto.UID `json:"job_uid"`
	Agent   string    `json:"agent"`
	Prompt  string    `json:"prompt"`
	// Count occurrences were held, from First to Last.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	Count int64     `json:"count"`
}

func keepHint(b ledger.Ledger, d *assignedJob, skip *proto.FireSkip) {
	prompt := d.Job.Definition.Action.Prompt
	if d.Workflow != nil {
		prompt = "workflow " + d.Workflow.Name
	}
	old, _ := hintsTable.Get(b.Tx, d.Job.UID[:])
	hintsTable.Put(b.Tx, d.Job.UID[:], &Hint{
		Project: d.ProjectName, Job: d.Job.Name, JobUID: d.Job.UID, Agent: d.Job.Definition.Agent(), Prompt: prompt,
		First: cmp.Or(old.First, skip.First), Last: skip.Last, Count: old.Count + skip.Count,
	})
}
