// Package metrics serves a daemon's Prometheus metrics.
package metrics

import (
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

// Sources is what a scrape reads. A follower in a cluster has only Store and Cluster, so that nothing counts twice.
type Sources struct {
	Store      *fold.Store
	Federation *federation.Node
	Health     health.Rule
	// BackupStatus is set if the daemon makes backups by itself.
	BackupStatus func() proto.BackupStatus
	Webhooks     func() []proto.WebhookStatus
	// Cluster returns nil on a lone daemon.
	Cluster func() *Cluster
}

// Metrics records durations as they are reported.
type Metrics struct{ commit, lateness prometheus.Histogram }

// gauges reads the sources at each scrape.
type gauges struct{ sources Sources }

// New returns metrics that have measured nothing yet.
func New() *Metrics {
	return &Metrics{
		commit: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "kata_commit_duration_seconds",
			Help:    "Time from the start of a write transaction until it is on disk.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 15),
		}),
		lateness: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "kata_delivery_lateness_seconds",
			Help:    "Time from a native job's occurrence until its child is on disk.",
			Buckets: prometheus.ExponentialBuckets(0.005, 4, 12),
		}),
	}
}

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("kata_"+name, help, labels, nil)
}

var (
	eventsGauge     = gauge("events", "Events in the log.")
	quarantineGauge = gauge("quarantined_events", "Events that the hub has refused.", "project")
	alertsGauge     = gauge("monitor_alerts", "Open alerts.", "project")
	machinesGauge   = gauge("machines", "Machines in each state.", "project", "state")

	lagGauge = gauge("spoke_lag_events",
		"On a hub, events that a spoke has not acknowledged, up to 20,000.", "project", "spoke")
	connectedGauge = gauge("spoke_connected",
		"On a hub, whether a spoke is connected.", "project", "spoke")
	pendingGauge = gauge("sync_pending_events",
		"On a spoke, its events that the hub has not acknowledged.", "project")
	hubReachableGauge = gauge("hub_reachable",
		"On a spoke, whether its last exchange with the hub went through.", "project")

	lastBackupGauge = gauge("last_backup_timestamp_seconds",
		"When the last scheduled backup was made; 0 if none has been.")
	backupFailingGauge = gauge("backup_failing", "Whether the latest attempt at a scheduled backup failed.")
	webhookGauge       = gauge("webhook_failing", "Whether a channel is not taking its messages.", "webhook")
)

// Handler returns the handler of scrapes.
func (m *Metrics) Handler(sources Sources) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		m.commit,
		m.lateness,
		&gauges{sources},
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "kata_events_read_total",
			Help: "Times that an event was read from the log and checked against its hash.",
		}, func() float64 { return float64(sources.Store.EventsRead()) }),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

// Committed notes how long a write transaction took.
func (m *Metrics) Committed(took time.Duration) { m.commit.Observe(took.Seconds()) }

// Delivered notes how long after its occurrence a native job's child was on disk.
func (m *Metrics) Delivered(lateness time.Duration) { m.lateness.Observe(lateness.Seconds()) }

// Describe implements prometheus.Collector.
func (m *gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		eventsGauge,
		quarantineGauge,
		alertsGauge,
		machinesGauge,
		lagGauge,
		connectedGauge,
		pendingGauge,
		hubReachableGauge,
		lastBackupGauge,
		backupFailingGauge,
		webhookGauge,
		jobsGauge,
		jobHealthGauge,
		jobSuccessGauge,
		jobsOmittedGauge,
		leaderGauge,
		hasLeaderGauge,
		commitGauge,
		logBytesGauge,
		memberHealthyGauge,
		memberLagGauge,
	} {
		out <- desc
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) count(desc *prometheus.Desc, n int64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(n), labels...)
}

func (s scrape) flag(desc *prometheus.Desc, yes bool, labels ...string) {
	var n int64
	if yes {
		n = 1
	}
	s.count(desc, n, labels...)
}

// Collect implements prometheus.Collector.
func (m *gauges) Collect(metrics chan<- prometheus.Metric) {
	out := scrape(metrics)
	var events int64
	var projects []proto.Project
	alerts := map[proto.UID]int64{}
	if err := m.sources.Store.View(func(v *fold.View) error {
		events = v.EventCount()
		// After a rename on a hub, a spoke may hold two projects of one name. Their series would clash.
		sameName := func(a, b proto.Project) bool { return a.Name == b.Name }
		projects = slices.CompactFunc(slices.Collect(v.Projects()), sameName)
		for _, p := range projects {
			for range v.OpenAlerts(p.UID, proto.UID{}) {
				alerts[p.UID]++
			}
		}
		return nil
	}); err != nil {
		out <- prometheus.NewInvalidMetric(eventsGauge, err)
		return
	}
	out.count(eventsGauge, events)
	m.collectCluster(out)
	if m.sources.Federation == nil {
		return
	}
	for _, p := range projects {
		out.count(alertsGauge, alerts[p.UID], p.Name)
		m.collectFederation(out, &p)
		m.collectMachines(out, &p)
	}
	m.collectJobs(out, projects)
	if m.sources.BackupStatus != nil {
		status := m.sources.BackupStatus()
		out.count(lastBackupGauge, max(status.LastSuccessAt.Unix(), 0))
		out.flag(backupFailingGauge, status.LastError != "")
	}
	for _, status := range m.sources.Webhooks() {
		out.flag(webhookGauge, status.LastError != "", status.Name)
	}
}

func (m *gauges) collectFederation(out scrape, p *proto.Project) {
	status, err := m.sources.Federation.LiveStatus(p.UID)
	if err != nil {
		out <- prometheus.NewInvalidMetric(quarantineGauge, err)
		return
	}
	out.count(quarantineGauge, status.Quarantined, p.Name)
	if status.Role == proto.RoleSpoke {
		out.count(pendingGauge, status.Pending, p.Name)
		out.flag(hubReachableGauge, status.LastError == "" && status.State != proto.StateDisabled, p.Name)
	}
	for _, spoke := range status.Spokes {
		out.count(lagGauge, spoke.Lag, p.Name, spoke.Name)
		out.flag(connectedGauge, spoke.Connected, p.Name, spoke.Name)
	}
}

func (m *gauges) collectMachines(out scrape, p *proto.Project) {
	counts := map[proto.MachineState]int64{
		proto.MachineOnline: 0, proto.MachineOffline: 0, proto.MachineDraining: 0, proto.MachineNoRunner: 0,
	}
	if err := m.sources.Store.View(func(v *fold.View) error {
		for _, machine := range v.Machines(p.UID).All() {
			counts[m.sources.Health.StatusOf(v, p.UID, machine).State]++
		}
		return nil
	}); err != nil {
		out <- prometheus.NewInvalidMetric(machinesGauge, err)
		return
	}
	for state, n := range counts {
		out.count(machinesGauge, n, p.Name, string(state))
	}
}
