package mcp

import (
	"fmt"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

// argument is what a schema says of an argument, beside its type.
type argument struct {
	description string
	oneOf       []any
	// least and most bound a number, unless most is zero.
	least, most float64
}

func describe(format string, args ...any) argument {
	return argument{description: fmt.Sprintf(format, args...)}
}

func (a argument) from(least, most float64) argument {
	a.least, a.most = least, most
	return a
}

func oneOf[S ~string](a argument, values ...S) argument {
	for _, value := range values {
		a.oneOf = append(a.oneOf, string(value))
	}
	return a
}

const (
	anInstant = "an RFC 3339 instant such as 2030-01-07T09:00:00Z"
	aLength   = "as in 30s, 90m or 7d"
)

// argumentsByName is one table for all tools, so that a name means the same in each.
func argumentsByName() map[string]argument {
	return map[string]argument{
		"project": describe("The project's name. Leave it out for the one that the server was started in."),
		"job":     describe("A job's exact name, or its uid."),
		"limit":   describe("The most rows to give. The default is %d.", defaultLimit).from(1, maxLimit),
		"cursor":  describe("The next_cursor of the last answer, to go on from there."),

		"pattern": describe("Only jobs whose names match this, in which * stands for any text, as in backup-*."),
		"state":   oneOf(describe("Only jobs in this state of health."), proto.HealthStates()...),
		"status": describe("Only runs with one of these statuses, separated by commas: " +
			"running, succeeded, failed, cancelled and unknown."),
		"machine": describe("Only runs on this machine."),
		"since":   describe("Only runs created since this time, %s.", anInstant),
		"before":  describe("Only runs created before this time, %s.", anInstant),

		"run":    describe("A run's uid, from list_runs, explain_job or trigger_job."),
		"offset": describe("The byte to start at; 0 is the beginning. Leave it out for the end.").from(0, 1<<53),
		"max_bytes": describe("The most bytes to give. The default is %d.", defaultOutputBytes).
			from(minOutputBytes, maxOutputBytes),

		"from":  describe("List the occurrences after this time, %s. The default is now.", anInstant),
		"count": describe("How many occurrences to list. The default is %d.", defaultOccurrences).from(1, maxLimit),

		"address":     describe("The inbox's exact address, such as ops or worker/consumer. The default is your own."),
		"ref":         describe("The request's ref, from read_inbox."),
		"request_uid": describe("The request's request_uid, from read_inbox."),

		"name": describe("The name that the job is to have. No other job of the project may have it."),
		"version": describe("The job's version, as get_job last gave it to you. " +
			"If someone has changed the job since, nothing is written."),

		"cron": describe("A cron expression with five fields, such as '0 3 * * 1-5', or a name such as @daily."),
		"timezone": describe("The IANA time zone of the cron expression, such as Europe/Berlin. " +
			"The default is UTC."),
		"every":  describe("Make the job due at this interval, %s.", aLength),
		"at":     describe("Make the job due once: at %s, or now.", anInstant),
		"manual": describe("Set it to true to make the job due only when it is triggered."),
		"after":  describe("Make the job due when all of these jobs have run. Give their names or uids."),
		"after_outcome": oneOf(describe("How the jobs in after must end. The default is success."),
			proto.AfterSuccess, proto.AfterFailure, proto.AfterEither),

		"command":  describe("The shell command to run."),
		"prompt":   describe("Text to give to an agent, instead of a command."),
		"agent":    describe("The agent in the runner's config that gets the prompts."),
		"workflow": describe("The name or uid of a workflow to run, instead of a command."),
		"function": describe("The name of a function in the runner's config to call, instead of a command."),
		"input":    describe("The function's input."),
		"checkout": describe("The key that a runner's config maps to the working directory."),
		"env": describe("Environment variables and their values. The whole project can read them, so put no " +
			"secret here. Variables that you leave out stay as they are, and null removes one."),
		"secrets": describe("Environment variables, each with the name of a secret in the runner's config; never " +
			"the secret itself. Variables that you leave out stay as they are, and null removes one."),

		"retries":       describe("How many times to try a run again if it fails. The default is 0."),
		"retry_delay":   describe("The pause before a retry, %s. The default starts under a second.", aLength),
		"retry_backoff": describe("The factor by which that pause grows after each retry, up to 10."),
		"timeout":       describe("How long each attempt may take, %s. The default is no limit.", aLength),
		"grace":         describe("How late an occurrence may start, %s.", aLength),
		"overlap": oneOf(describe("Whether a run may start while an earlier one is going. The default is forbid."),
			proto.OverlapForbid, proto.OverlapAllow),
		"catchup": oneOf(describe("Which missed occurrences run. The default is skip, or latest with at."),
			schedule.CatchupSkip, schedule.CatchupLatest, schedule.CatchupAll),
		"placement": oneOf(describe("Whether one machine runs each occurrence, which is the default, or each machine "+
			"does, or something external runs the job and reports it."),
			proto.PlaceOne, proto.PlaceEach, proto.PlaceExternal),
		"on": describe("Only the machines whose tags match, as in role=db,region!=eu or name=web-1|web-2."),

		"monitor": describe("Whether to raise an alert when the job is late, stuck or failing. " +
			"period, late_after, failures and notify each imply it."),
		"period": describe("For a job that something external runs: expect a report within this time of the last "+
			"one, %s.", aLength),
		"late_after": describe("How long after an occurrence its run may be reported, %s. The default is 5m.", aLength),
		"failures":   describe("How many failures in a row raise the alert. The default is 1."),
		"notify":     describe("The inbox address that an alert asks. The default is the job's author."),

		"paused":       describe("Whether the job is paused, so that it does not run."),
		"paused_until": describe("Pause the job until this time, %s. It then resumes by itself.", anInstant),
		"for":          describe("Resume by itself after this long, %s.", aLength),
		"until":        describe("Resume by itself at this time, %s.", anInstant),
		"discard_missed": describe("For a job that the daemon delivers as issues: true skips the occurrences that " +
			"it missed, and false delivers them. Without it, a call that would deliver any says how many, and " +
			"writes nothing."),

		"id": describe("Any text of your choice. The job runs once for each distinct id, so a repeat with the " +
			"same one is harmless, and waits for the same run. The default is a new one."),
		"variables": describe("Other values, for this run only, for variables that the job's env declares."),
		"wait_seconds": describe("How long to wait for the run to end. The default is 0, which does not wait.").
			from(0, maxWaitSeconds),
	}
}
