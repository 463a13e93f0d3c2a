package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// maxJobs bounds the jobs that have series of their own. Those that most need attention come first.
const maxJobs = 5000

// The job's name is not labelled "job", which Prometheus keeps for the target that it scrapes.
var (
	jobsGauge      = gauge("jobs", "Jobs in each state of health.", "project", "state")
	jobHealthGauge = gauge("job_health", "1 for the state that a job is in.",
		"project", "job_name", "job_uid", "state")
	jobSuccessGauge = gauge("job_last_success_timestamp_seconds", "When a job last succeeded; 0 if it never has.",
		"project", "job_name", "job_uid")
	jobsOmittedGauge = gauge("job_series_omitted", "Jobs that have no series of their own, since there are too many.")
)

type jobSeries struct {
	project, name string
	uid           proto.UID
	state         proto.HealthState
	lastSuccess   time.Time
}

func (m *gauges) collectJobs(out scrape, projects []proto.Project) {
	var jobs []jobSeries
	for _, project := range projects {
		own, err := m.jobsOf(project)
		if err != nil {
			out <- prometheus.NewInvalidMetric(jobsGauge, err)
			return
		}
		counts := map[proto.HealthState]int64{}
		for _, job := range own {
			counts[job.state]++
		}
		for _, state := range proto.HealthStates() {
			out.count(jobsGauge, counts[state], project.Name, string(state))
		}
		jobs = append(jobs, own...)
	}
	shown, omitted := withinBound(jobs)
	out.count(jobsOmittedGauge, int64(omitted))
	for _, job := range shown {
		out.count(jobHealthGauge, 1, job.project, job.name, job.uid.String(), string(job.state))
		out.count(jobSuccessGauge, max(job.lastSuccess.Unix(), 0), job.project, job.name, job.uid.String())
	}
}

// withinBound returns the jobs that get series of their own, and how many do not.
func withinBound(jobs []jobSeries) (shown []jobSeries, omitted int) {
	states := proto.HealthStates()
	slices.SortStableFunc(jobs, func(a, b jobSeries) int {
		return cmp.Compare(slices.Index(states, a.state), slices.Index(states, b.state))
	})
	shown = jobs[:min(len(jobs), maxJobs)]
	return shown, len(jobs) - len(shown)
}

// jobsOf returns a project's live jobs.
func (m *gauges) jobsOf(project proto.Project) (jobs []jobSeries, err error) {
	err = m.sources.Store.View(func(v *fold.View) error {
		for job := range fold.Definitions[proto.JobDefinition](v, project.UID) {
			if !job.Deleted() {
				health := m.sources.Health.Assess(v, project, &job).Health(0)
				jobs = append(jobs, jobSeries{project.Name, job.Name, job.UID, health.State, health.LastSuccessAt})
			}
		}
		return nil
	})
	return jobs, err
}
