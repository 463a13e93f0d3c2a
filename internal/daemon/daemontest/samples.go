package daemontest

import (
	"fmt"
	"time"

	"github.com/katacron/katacron/proto"
)

// Definitions that a daemon accepts.
const (
	Job = `{"version":1,"kind":"job","enabled":true,` +
		`"trigger":{"kind":"cron","cron":"0 9 * * 1-5","timezone":"America/New_York"},` +
		`"action":{"kind":"execute","prompt":"Review."},"issue":{"kind":"per-run","title":"Review"},` +
		`"overlap":"forbid","catchup":"skip"}`
	Workflow = `{"version":1,"steps":[{"key":"test","kind":"command","command":"make test"}]}`
)

// Recurrence is the body of a request that creates a recurrence.
const Recurrence = `{"rrule":"FREQ=WEEKLY","dtstart":"2100-01-04","timezone":"UTC","template":{"title":"Weekly"}}`

// JobWithOptions returns Job with an options object.
func JobWithOptions(options string) string { return `{"options":` + options + `,` + Job[1:] }

// NativeJob returns a definition that gives the parent a child every hour, and notifies worker.
func NativeJob(parentUID string) string {
	const format = `{"version":1,"kind":"job","enabled":true,` +
		`"trigger":{"kind":"interval","interval_seconds":3600},` +
		`"action":{"kind":"notify","recipient":"worker"},` +
		`"issue":{"kind":"per-run","title":"Hourly","parent_uid":%q},"overlap":"allow","catchup":"all"}`
	return fmt.Sprintf(format, parentUID)
}

// Observation returns a first observation of a run of the job in a reply, with any further members.
func Observation(job Reply, members ...string) string {
	job.t.Helper()
	body := fmt.Sprintf(`{"job_uid":%q,"definition_event_uid":%q,"status":"running","summary":{"version":1}`,
		job.Text("job.uid"), job.Text("job.definition_event_uid"))
	for _, member := range members {
		body += "," + member
	}
	return body + "}"
}

// UID returns a new ULID.
func UID() string { return proto.NewUID(time.Now()).String() }

// Issue creates an issue, and returns its UID.
func (c Caller) Issue(project, title string) string {
	c.t.Helper()
	return c.Do("POST projects/"+project+"/issues", `{"title":%q}`, title).Text("issue.uid")
}

// Job creates a job.
func (c Caller) Job(project, definition string) Reply {
	c.t.Helper()
	return c.Do("POST projects/"+project+"/cron/jobs", `{"name":"job","definition":%s}`, definition)
}
