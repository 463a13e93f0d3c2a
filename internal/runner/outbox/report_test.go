package outbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const manualJob = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"manual"},"overlap":"allow",` +
	`"catchup":"skip","action":{"kind":"execute","command":"true"},"issue":{"kind":"on-failure"}}`

// project is a real daemon's project with one job. It counts the observations that it is sent.
type project struct {
	client.Project
	t            *testing.T
	job          proto.Job
	observations int
}

func newProject(t *testing.T) *project {
	t.Parallel()
	d := daemontest.New(t, daemon.Config{})
	d.Do("POST projects", `{"name":"p"}`)
	c, err := client.New(client.Options{URL: d.URL, Token: d.Token})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	p := &project{Project: c.Project("p"), t: t}
	created := d.Do("POST projects/p/cron/jobs", `{"name":"j","definition":%s}`, manualJob)
	if err := proto.Decode([]byte(created.Raw("job")), &p.job); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *project) Observe(ctx context.Context, uid proto.UID, o proto.Observation) (proto.ObserveResponse, error) {
	p.observations++
	return p.Project.Observe(ctx, uid, o)
}

func (p *project) report(uid proto.UID, machine string, status proto.RunStatus) *outbox.Report {
	return &outbox.Report{
		UID: uid,
		Identity: proto.RunIdentity{
			JobUID: p.job.UID, DefinitionEventUID: p.job.DefinitionEventUID, ExecutorLabel: machine,
		},
		Evidence: proto.Evidence{Status: status, Summary: proto.Summary{Version: 1}},
	}
}

// send returns the run as the daemon holds it afterwards.
func (p *project) send(report *outbox.Report) proto.Run {
	p.t.Helper()
	if err := report.Send(p.t.Context(), p); err != nil {
		p.t.Fatal(err)
	}
	found, err := p.Run(p.t.Context(), report.UID)
	if err != nil {
		p.t.Fatal(err)
	}
	return found.Run
}

func TestARunOnlyMovesForwardAndKeepsItsIdentity(t *testing.T) {
	p := newProject(t)
	for _, c := range []struct{ first, second, want proto.RunStatus }{
		{"running", "unknown", "unknown"},
		{"running", "failed", "failed"},
		{"unknown", "running", "unknown"},
		{"unknown", "succeeded", "succeeded"},
		{"failed", "running", "failed"},
		{"failed", "unknown", "failed"},
		{"cancelled", "succeeded", "succeeded"},
	} {
		uid := proto.NewUID(time.Now())
		p.send(p.report(uid, "first", c.first))
		run := p.send(p.report(uid, "second", c.second))
		if run.Status != c.want || run.ExecutorLabel != "first" {
			t.Errorf("%s and then %s: the run is %s on %s", c.first, c.second, run.Status, run.ExecutorLabel)
		}
	}
}

func TestAStartAndAnEndTakeOneRequestEach(t *testing.T) {
	p := newProject(t)
	report := p.report(proto.NewUID(time.Now()), "a", proto.RunRunning)
	p.send(report)
	report.Evidence.Status = proto.RunSucceeded
	if run := p.send(report); run.Status != proto.RunSucceeded || p.observations != 2 {
		t.Errorf("the run is %s after %d requests", run.Status, p.observations)
	}
}

func TestARunThatARestoredDaemonLacksIsSentAsNew(t *testing.T) {
	p := newProject(t)
	report := p.report(proto.NewUID(time.Now()), "a", proto.RunSucceeded)
	report.Revision = 3
	if run := p.send(report); run.Status != proto.RunSucceeded || report.Revision != 1 {
		t.Errorf("the run is %s, and the report is at revision %d", run.Status, report.Revision)
	}
}

func TestOverwriteTakesARunBackButNotPastAConflict(t *testing.T) {
	p := newProject(t)
	report := p.report(proto.NewUID(time.Now()), "a", proto.RunFailed)
	p.send(report)
	report.Evidence.Status = proto.RunRunning
	if answer, err := report.Overwrite(t.Context(), p); err != nil || answer.Run.Status != proto.RunRunning {
		t.Errorf("the run is %s: %v", answer.Run.Status, err)
	}
	report.Identity.ExecutorLabel = "b"
	if _, err := report.Overwrite(t.Context(), p); err == nil || proto.AsError(err).Code != proto.CodeCronConflict {
		t.Errorf("another identity gives %v", err)
	}
}
