package runner

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// metrics are the runner's signals for operators; the runs on the daemon are the record. A nil *metrics counts
// nothing.
type metrics struct {
	r              *Runner
	runs           *prometheus.CounterVec
	duration       *prometheus.HistogramVec
	cursorFailures *prometheus.CounterVec
	sinceSuccess   *prometheus.Desc
}

func newMetrics(r *Runner) *metrics {
	labels := []string{"schedule", "namespace"}
	return &metrics{
		r: r,
		runs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "kata_runner_fires_total",
			Help: "Runs that have ended on this runner, but for those with an unknown outcome.",
		}, append(labels, "outcome")),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "kata_runner_fire_duration_seconds",
			Help: "Time from a run's claim to its outcome.",
		}, labels),
		cursorFailures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "kata_runner_cursor_write_failures_total",
			Help: "Runs that failed because their cursor could not be stored.",
		}, labels),
		sinceSuccess: prometheus.NewDesc(
			"kata_runner_seconds_since_last_success",
			"Time since a job last succeeded; absent until it has.",
			labels, nil,
		),
	}
}

func (m *metrics) handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.runs, m.duration, m.cursorFailures, m)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return mux
}

func (m *metrics) runEnded(w *runTerms, outcome proto.FireOutcome, took time.Duration) {
	if m != nil && outcome != proto.FireUnknown && w.JobName != "" {
		m.runs.WithLabelValues(w.JobName, w.ProjectName, string(outcome)).Inc()
		m.duration.WithLabelValues(w.JobName, w.ProjectName).Observe(took.Seconds())
	}
}

func (m *metrics) cursorFailed(w *runTerms) {
	if m != nil {
		m.cursorFailures.WithLabelValues(w.JobName, w.ProjectName).Inc()
	}
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- m.sinceSuccess }

// Collect implements prometheus.Collector. It asks the daemon, since another runner may have had the last success.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	found, _ := m.r.findJobs("")
	last := map[[2]string]time.Time{} // jobs may share a name
	for i, at := range inParallel(found, func(job jobTask) time.Time { return job.task.lastSuccess(job.job) }) {
		labels := [2]string{found[i].job.Job.Name, found[i].job.ProjectName}
		last[labels] = instant.Latest(last[labels], at)
	}
	for labels, at := range last {
		if !at.IsZero() {
			age := max(m.r.now().Sub(at), 0)
			out <- prometheus.MustNewConstMetric(m.sinceSuccess, prometheus.GaugeValue, age.Seconds(), labels[:]...)
		}
	}
}

// lastSuccess remembers its answer, so that the metric keeps growing while the hub is away.
func (t *task) lastSuccess(d *assignedJob) time.Time {
	state, _, err := t.askForStatus(d)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.lastSuccessAt = state.LastSuccessTime
	}
	return t.lastSuccessAt
}
