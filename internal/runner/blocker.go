package runner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/dispatch/jobfilter"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// blocker is what keeps an occurrence from running. Its detail may be shared.
type blocker struct {
	reason proto.FireSkipReason
	detail string
	// everywhere says that every runner would decide alike. Otherwise the occurrence is left to the others.
	everywhere bool
	// waits says that the occurrence stays due, rather than being skipped.
	waits bool
	// skipsOverdue says to skip every other overdue occurrence too.
	skipsOverdue bool
	// until is when the blocker ends by itself, if it does.
	until time.Time
}

// findBlocker returns what keeps an occurrence of a job that is not paused from running at the given time, or nil.
func (r *Runner) findBlocker(d *assignedJob, due proto.Due, now time.Time) *blocker {
	job := &d.Job.Definition
	// A once or issue-date trigger has no later occurrence, so its only one waits where others would be skipped.
	dated := due.Key != "" && !isTriggered(due)
	if r.config().HoldUnreviewed && !job.Runner.Reviewed {
		const detail = "the runner holds jobs that nobody has marked as reviewed"
		return &blocker{reason: proto.SuspendedByDefault, detail: detail, skipsOverdue: true}
	}
	if missing := r.config().unmapped(d); missing != "" {
		return &blocker{reason: proto.Unmapped, detail: missing, waits: dated, skipsOverdue: true}
	}
	if !r.approved(d) {
		const detail = "this version waits for `kata runner approve`"
		waits := due.Key != "" || job.Catchup != schedule.CatchupSkip
		return &blocker{reason: proto.NotApproved, detail: detail, waits: waits, skipsOverdue: true}
	}
	if block := r.outsideHours(d, due, now); block != nil {
		return block
	}
	unready := d.Unready
	if unready == "" && now.Before(d.ReadyAt) {
		unready = "its issue is scheduled for " + d.ReadyAt.Format(time.RFC3339)
	}
	if unready != "" {
		return &blocker{reason: proto.NotReady, detail: unready, everywhere: true, waits: dated, skipsOverdue: true}
	}
	if l := d.Lease; l != nil && l.Holder != r.actor && (l.ExpiresAt.IsZero() || now.Before(l.ExpiresAt)) {
		detail := "its issue is leased to " + l.Holder
		return &blocker{reason: proto.NotReady, detail: detail, waits: true, until: l.ExpiresAt}
	}
	// Tokens are counted by the daemon's clock.
	skew := r.project(d.ProjectUID).skewOf(d)
	if left, limited := r.tokensLeft(d, now.Add(-skew)); limited && left <= 0 {
		detail := fmt.Sprintf("agent %s has used its daily token budget", job.Agent())
		tomorrow := r.nextBudgetDay(job.Agent(), now.Add(-skew)).Add(skew)
		return &blocker{reason: proto.BudgetExceeded, detail: detail, waits: dated, until: tomorrow, skipsOverdue: true}
	}
	return nil
}

// outsideHours blocks an occurrence unless both it and the present are within the active hours of the job and of
// its agent. A manual trigger is never blocked, since somebody wants it to run now, and a one-shot waits for them.
func (r *Runner) outsideHours(d *assignedJob, due proto.Due, now time.Time) *blocker {
	job := &d.Job.Definition
	outside := func(hours *proto.ActiveHours, timezone string) bool {
		wasDueOutside := due.Key == "" && !hours.Contains(due.At, timezone)
		return !isTriggered(due) && (wasDueOutside || !hours.Contains(now, timezone))
	}
	timezone := job.Trigger.Timezone
	if timezone == "" && d.schedule != nil {
		timezone = d.schedule.Timezone()
	}
	if hours := job.Runner.ActiveHours; outside(hours, timezone) {
		detail := fmt.Sprintf("the job is active from %s to %s", hours.Start, hours.End)
		block := &blocker{reason: proto.OutsideActiveHours, detail: detail, everywhere: true}
		block.waits, block.until = due.Key != "", hours.FirstWithin(now, timezone)
		return block
	}
	if hours := r.config().Agents[job.Agent()].ActiveHours; d.usesAgent() && outside(hours, "") {
		detail := fmt.Sprintf("agent %s is active from %s to %s", job.Agent(), hours.Start, hours.End)
		block := &blocker{reason: proto.OutsideActiveHours, detail: detail}
		block.waits, block.until = due.Key != "", hours.FirstWithin(now, "")
		return block
	}
	return nil
}

// wasHeld reports whether active hours or a token budget kept a one-shot from running when it was due.
func (r *Runner) wasHeld(d *assignedJob, due proto.Due) bool {
	if due.Key == "" || isTriggered(due) {
		return false
	}
	var hint Hint
	if d.usesAgent() {
		// If the state cannot be read, the one-shot is judged by its grace.
		_ = r.view(func(b ledger.Ledger) { hint, _ = hintsTable.Get(b.Tx, d.Job.UID[:]) })
	}
	return hint.Last.Equal(due.At) || r.outsideHours(d, due, due.At) != nil
}

// unmapped names the first thing that the job needs and the machine or the config lacks.
func (cfg *settings) unmapped(d *assignedJob) string {
	if d.missingZone != "" {
		return proto.MissingZoneText(d.missingZone)
	}
	job := &d.Job.Definition
	lacks := func(what, name string) string { return fmt.Sprintf("the runner's config maps no %s %s", what, name) }
	if _, ok := cfg.Checkouts[job.CheckoutKey]; !ok && job.CheckoutKey != "" {
		return lacks("checkout", job.CheckoutKey)
	}
	for _, variable := range slices.Sorted(maps.Keys(job.SecretRefs)) {
		name := job.SecretRefs[variable]
		secret, mapped := cfg.Secrets[name]
		allowed := mapped && (len(secret.Jobs) == 0 || jobfilter.Matches(secret.Jobs, &d.Job))
		if !allowed && !d.notifies() {
			return lacks("secret", name) + " for this job"
		}
	}
	if f := d.function(); f != nil && cfg.endpoints[f.Name] == nil {
		return lacks("function", f.Name)
	}
	if _, ok := cfg.Agents[job.Agent()]; !ok && d.usesAgent() {
		return lacks("agent", job.Agent())
	}
	return ""
}

// tokensLeft returns what the job's agent may still use today, if it has a daily budget.
func (r *Runner) tokensLeft(d *assignedJob, now time.Time) (left int64, limited bool) {
	agent := d.Job.Definition.Agent()
	budget := r.config().Agents[agent].DailyTokenBudget
	if budget == 0 || !d.usesAgent() {
		return 0, false
	}
	// If the state cannot be read, nothing is left.
	_ = r.view(func(b ledger.Ledger) { left = budget - r.usedToday(b.Tx, agent, now).Tokens })
	return left, true
}

// Hint is a prompt that an agent's budget held back. It stays until the job next runs here.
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
	if old.Last.Equal(skip.Last) {
		return // a one-shot is held again each time that the runner looks at it
	}
	hintsTable.Put(b.Tx, d.Job.UID[:], &Hint{
		Project: d.ProjectName, Job: d.Job.Name, JobUID: d.Job.UID, Agent: d.Job.Definition.Agent(), Prompt: prompt,
		First: cmp.Or(old.First, skip.First), Last: skip.Last, Count: old.Count + skip.Count,
	})
}
