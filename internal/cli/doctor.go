package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const (
	// The daemon has this long for each answer.
	doctorTimeout = 10 * time.Second
	// Cron schedules by the minute, so a clock that is off by a minute credits runs to the wrong occurrence.
	skewWarning, skewFailure = 2 * time.Second, time.Minute
)

type verdict string

const (
	verdictOK      verdict = "ok"
	verdictSkipped verdict = "skipped"
	verdictWarn    verdict = "warn"
	verdictFail    verdict = "fail"
)

type doctorCheck struct {
	Name    string  `json:"name"`
	Status  verdict `json:"status"`
	Message string  `json:"message"`
	Fix     string  `json:"fix,omitzero"`
}

// doctor is one run of `kata doctor`. It changes nothing.
type doctor struct {
	*app
	checks []doctorCheck
	// ownMachines holds the names of the daemon's own machines, for each project in which it is a spoke.
	ownMachines map[string]map[string]bool
}

func (a *app) doctorCommand() *cobra.Command {
	run := func([]string) error {
		d := &doctor{app: a, ownMachines: map[string]map[string]bool{}}
		d.checkHome(d.checkDaemon())
		if err := a.ctx.Err(); err != nil {
			return err
		}
		failed := slices.ContainsFunc(d.checks, func(c doctorCheck) bool { return c.Status == verdictFail })
		err := a.show(struct {
			OK     bool          `json:"ok"`
			Checks []doctorCheck `json:"checks"`
		}{!failed, d.checks}, d.draw)
		if err == nil && failed {
			return quietExit(1)
		}
		return err
	}
	cmd := a.command("doctor", "Check the clock, disk, permissions, machines, jobs, alerts and backups", 0, 0, run)
	cmd.Long = "Check this machine and its daemon, and say what to do about each fault. " +
		"It changes nothing, looks at\nevery project unless --project names one, " +
		"and exits 1 if a check fails."
	return cmd
}

func (d *doctor) draw(p page) {
	for _, c := range d.checks {
		p.line("%-7s  %-11s  %s", c.Status, c.Name, c.Message)
		if c.Fix != "" {
			p.line("%22sfix: %s", "", c.Fix)
		}
	}
}

// add records a check. Its fix is kept only if something is wrong.
func (d *doctor) add(name string, status verdict, fix, format string, args ...any) {
	if status == verdictOK || status == verdictSkipped {
		fix = ""
	}
	d.checks = append(d.checks, doctorCheck{name, status, fmt.Sprintf(format, args...), fix})
}

// addIfAbsent records a check unless one of that name is recorded already.
func (d *doctor) addIfAbsent(name string, status verdict, format string, args ...any) {
	if !slices.ContainsFunc(d.checks, func(c doctorCheck) bool { return c.Name == name }) {
		d.add(name, status, "", format, args...)
	}
}

// askDaemon makes one request, and records its failure under the check's name.
func askDaemon[T any](d *doctor, name string, request func(context.Context) (T, error)) (T, bool) {
	ctx, cancel := context.WithTimeout(d.ctx, doctorTimeout)
	defer cancel()
	answer, err := request(ctx)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		d.add(name, verdictFail, "look at the daemon's log, and at the network",
			"the daemon did not answer within %s", doctorTimeout)
	case name != "daemon" && proto.AsError(err).Code.Status() == proto.CodeForbidden.Status():
		d.add(name, verdictSkipped, "", "%v", err)
	default:
		d.add(name, verdictFail, proto.AsError(err).Hint, "%v", err)
	}
	return answer, err == nil
}

// checkDaemon reports whether the daemon answers.
func (d *doctor) checkDaemon() bool {
	var c *client.Client
	asked := time.Now()
	status, ok := askDaemon(d, "daemon", func(ctx context.Context) (status proto.DaemonStatus, err error) {
		if c, err = d.connect(); err != nil {
			return status, err
		}
		return c.Status(ctx)
	})
	if !ok {
		for _, name := range []string{"clock", "federation", "jobs", "alerts", "backup"} {
			d.add(name, verdictSkipped, "", "it needs the daemon")
		}
		return false
	}
	// The daemon read its clock at some moment of the request, so only what lies outside that is skew.
	skew := max(time.Until(status.Now), 0) + min(status.Now.Sub(asked), 0)
	d.add("daemon", verdictOK, "", "version %s, up since %s", status.Version, text(status.StartedAt))
	if status.Recovering != nil {
		d.add("restore", verdictWarn, "this ends by itself", "recovering: %s", recoveryText(status.Recovering))
	}
	if status.JoinError != "" {
		d.add("federation", verdictFail, "check that the hub runs, its port is open and the code still works",
			"the daemon is waiting to join its hub: %s", status.JoinError)
	}
	for _, replaced := range status.Replaced {
		d.add("restore", verdictFail, replacementFix(replaced), "%s", replacementText(replaced))
	}
	if step := status.ClockSetBack; step != nil {
		d.add("clock", verdictWarn, "keep the daemon's machine on NTP; this ends when its clock has caught up",
			"the daemon's clock was set back from %s to %s, so some events are dated in the future",
			text(step.From), text(step.To))
	}
	d.checkSkew("the daemon's clock", "this machine's", skew)
	d.checkCluster(c)
	list := func(ctx context.Context) ([]proto.Project, error) { return d.projects(ctx, c) }
	if projects, ok := askDaemon(d, "jobs", list); ok {
		machines := make([][]proto.ListedMachine, len(projects))
		for i, project := range projects {
			machines[i] = d.listMachines(c.Project(project.UID.String()))
			d.checkFederation(c.Project(project.UID.String()), project.Name, machines[i])
		}
		d.addIfAbsent("federation", verdictOK, "no project is federated")
		for i, project := range projects {
			d.checkMachines(project.Name, machines[i])
		}
		for _, project := range projects {
			d.checkJobs(c.Project(project.UID.String()), project.Name)
		}
		d.addIfAbsent("jobs", verdictOK, "no job is failing, stuck, blocked or late")
		for _, project := range projects {
			if project.KeepRunsSeconds > 0 {
				d.checkRetention(c.Project(project.UID.String()), project.Name)
			}
		}
	}
	d.checkAlerts(c)
	d.checkBackup(&status)
	for _, hook := range status.Webhooks {
		if !hook.FailingSince.IsZero() {
			trial := textio.ShellLine("kata", "alerts", "test", hook.Name)
			d.add("webhooks", verdictFail, "check its receiver and its settings, then `"+trial+"`",
				"%s has been failing since %s: %s", hook.Name, text(hook.FailingSince), hook.LastError)
		}
	}
	return true
}

func (d *doctor) projects(ctx context.Context, c *client.Client) ([]proto.Project, error) {
	if d.projectFlag != "" {
		r, err := c.Project(d.projectFlag).Get(ctx)
		return []proto.Project{r.Project}, err
	}
	list, err := c.Projects(ctx, client.ListOptions{})
	return list.Projects, err
}

func (d *doctor) checkSkew(clock, other string, skew time.Duration) {
	status, direction := verdictWarn, "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	if skew.Abs() >= skewFailure {
		status = verdictFail
	}
	if skew.Abs() < skewWarning {
		d.add("clock", verdictOK, "", "%s is within %s of %s", clock, skewWarning, other)
		return
	}
	d.add("clock", status, "keep both machines on NTP, and start the daemon without --clock-offset",
		"%s is %s %s %s", clock, skew.Abs().Round(time.Second), direction, other)
}

func (d *doctor) checkFederation(p client.Project, project string, machines []proto.ListedMachine) {
	s, ok := askDaemon(d, "federation", p.FederationStatus)
	if !ok || s.State == proto.StateLocal {
		return
	}
	how := func(words ...string) string {
		command := slices.Concat([]string{"kata", "federation"}, words, []string{"--project", project})
		return "`" + shellCommand(command) + "`"
	}
	switch why := strings.TrimSuffix(": "+s.LastError, ": "); {
	case s.State == proto.StateDisabled:
		d.add("federation", verdictWarn, how("enable"), "%s: federation is disabled", project)
	case s.State == proto.StateRecovering:
		d.add("federation", verdictWarn, "this ends by itself", "%s%s", project, why)
	case s.State == proto.StateOffline && s.Role == proto.RoleSpoke:
		d.add("federation", verdictFail, "check that the hub runs and that its port is open, then "+how("sync"),
			"%s: the hub at %s cannot be reached, with %s to push%s",
			project, s.Address, count(s.Pending, "event"), why)
	case s.State == proto.StateOffline, s.State == proto.StateRefused, s.State == proto.StateReplaced,
		s.State == proto.StateCloned:
		d.add("federation", verdictFail, "see "+how("status"), "%s: this %s is %s%s", project, s.Role, s.State, why)
	default:
		d.add("federation", verdictOK, "", "%s: this %s is %s", project, s.Role, s.State)
	}
	if s.Quarantined > 0 {
		d.add("quarantine", verdictFail, how("quarantine", "list")+" says why; retry or discard each",
			"%s: %s in quarantine", project, count(s.Quarantined, "event"))
	}
	listed := map[string]bool{}
	for _, m := range machines {
		listed[m.Name] = true
	}
	if s.Role == proto.RoleSpoke {
		listed[s.Enrollment.Name] = true
		d.ownMachines[project] = listed
	}
	for _, spoke := range s.Spokes {
		if spoke.State != proto.SpokeJoined {
			continue
		}
		// The check of machines tells of one that is only away.
		if !spoke.Connected && (!listed[spoke.Name] || spoke.LastError != "") {
			d.add("federation", verdictWarn, "run `kata doctor` there",
				"%s: spoke %s is not connected, and is %s behind%s",
				project, spoke.Name, count(spoke.Lag, "event"), strings.TrimSuffix(": "+spoke.LastError, ": "))
		}
		if skew := time.Duration(spoke.ClockSkewMS) * time.Millisecond; skew.Abs() >= skewWarning {
			d.checkSkew(project+": the clock of spoke "+spoke.Name, "the hub's", skew)
		}
	}
}

// maxTroubledJobs is how many jobs of a project get a line of their own.
const maxTroubledJobs = 20

// checkJobs reports the jobs that the daemon says are in trouble. One that has no monitor and no
// on-failure issue may belong to an outside adapter that reports nothing, so its lateness is only a warning.
// So is the lack of a machine, until a run is overdue.
func (d *doctor) checkJobs(p client.Project, project string) {
	list, _ := askDaemon(d, "jobs", func(ctx context.Context) (proto.JobList, error) {
		return p.Jobs(ctx, client.ListOptions{IncludeHealth: true})
	})
	troubled := slices.DeleteFunc(list.Jobs, func(job proto.Job) bool {
		return job.Health == nil || !job.Health.State.Troubled() && !job.Health.NoMachine
	})
	verdictOn := func(job proto.Job) verdict {
		mayBeSilent := job.Health.State == proto.HealthLate && !job.Definition.Native() && !job.Definition.Watched()
		if mayBeSilent || !job.Health.State.Troubled() {
			return verdictWarn
		}
		return verdictFail
	}
	slices.SortStableFunc(troubled, func(a, b proto.Job) int { return cmp.Compare(verdictOn(a), verdictOn(b)) })
	command := func(words ...string) string {
		args := slices.Concat([]string{"kata", "cron", "job"}, words, []string{"--project", project})
		return "`" + shellCommand(args) + "`"
	}
	for i, job := range troubled {
		if i == maxTroubledJobs {
			unlisted := len(troubled) - i
			d.add("jobs", verdictOn(job), "see "+command("list"), "%s: %d more jobs are in trouble", project, unlisted)
			return
		}
		fix := "see " + command("status", job.Name) + "; if it should not run, " + command("pause", job.Name)
		if job.Health.NoMachine {
			fix = "see `" + shellCommand([]string{"kata", "machine", "list", "--project", project}) + "`" +
				"; if it should not run, " + command("pause", job.Name)
		}
		d.add("jobs", verdictOn(job), fix, "%s/%s is %s. %s", project, job.Name, job.Health.State, job.Health.Detail)
	}
}

// maxListedAlerts is how many alerts get a line of their own.
const maxListedAlerts = 20

// isAboutOtherMachines reports whether a spoke holds an alert that names machines, and none of its own.
func (d *doctor) isAboutOtherMachines(alert proto.Alert) bool {
	own, isSpoke := d.ownMachines[alert.Project]
	namesAll := alert.MachineCount > 0 && alert.MachineCount == len(alert.Machines)
	if !isSpoke || !namesAll || strings.HasPrefix(alert.Ref, "daemon/") {
		return false
	}
	return !slices.ContainsFunc(alert.Machines, func(name string) bool { return own[name] })
}

func (d *doctor) checkAlerts(c *client.Client) {
	list, _ := askDaemon(d, "alerts", func(ctx context.Context) (proto.AlertList, error) {
		return c.Alerts(ctx, d.projectFlag)
	})
	open := len(list.Alerts)
	if list.Alerts = slices.DeleteFunc(list.Alerts, d.isAboutOtherMachines); len(list.Alerts) < open {
		d.add("alerts", verdictWarn, "see `kata alerts`",
			"the hub has %s about other machines", count(open-len(list.Alerts), "alert"))
	}
	for i, alert := range list.Alerts {
		if i == maxListedAlerts {
			d.add("alerts", verdictFail, "see `kata alerts`", "%d more alerts are open", len(list.Alerts)-i)
			return
		}
		fix := "go on with `" + cmp.Or(alert.Command, "kata alerts") + "`"
		d.add("alerts", verdictFail, fix, "%s: %s", alert.Ref, alert.Title)
	}
	d.addIfAbsent("alerts", verdictOK, "no alert is open")
}
