package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const (
	projectName = "fleet"
	manyClients = 32
)

// kata is a running daemon.
type kata struct {
	*process
	homeDir home.Dir
	url     string
	client  *client.Client
	fleet   client.Project
}

func (b *bench) command(homeDir home.Dir, args ...string) *process {
	return b.start([]string{"KATA_HOME=" + string(homeDir)}, *binary, args...)
}

func (b *bench) serve(homeDir home.Dir, flags ...string) *kata {
	args := []string{"serve", "--listen", "127.0.0.1:0", "--nats-listen", "127.0.0.1:0"}
	p := b.command(homeDir, append(args, flags...)...)
	k := &kata{homeDir: homeDir, process: p}
	var rt home.Runtime
	b.await("the daemon", 500*time.Microsecond, func() (running bool) {
		k.requireAlive()
		rt, running = homeDir.Running()
		return running && rt.PID == k.cmd.Process.Pid
	})
	k.client = must(client.New(client.Options{URL: rt.URL, Token: must(homeDir.OwnerToken())}))
	k.url = rt.URL
	k.fleet = k.client.Project(projectName)
	b.cleanup(k.client.Close)
	return k
}

// newHub starts a daemon that has one empty project.
func (b *bench) newHub() *kata {
	k := b.serve(home.Dir(b.tempDir()))
	must(k.client.CreateProject(b.ctx, proto.ProjectRequest{Name: projectName}))
	return k
}

// profile records a daemon's CPU until stop is called, if profiles were asked for.
func (b *bench) profile(k *kata, suffix string) (stop func()) {
	if *profiles == "" {
		return func() {}
	}
	check(k.cmd.Process.Signal(syscall.SIGUSR1))
	return func() {
		check(k.cmd.Process.Signal(syscall.SIGUSR1))
		var data []byte
		b.await("the profile", 10*time.Millisecond, func() bool {
			data, _ = os.ReadFile(k.homeDir.Path("cpu.pprof"))
			return data != nil
		})
		check(os.Remove(k.homeDir.Path("cpu.pprof"))) // or the next profile would be taken for done
		check(os.WriteFile(filepath.Join(*profiles, b.name+suffix+".pprof"), data, 0o600))
	}
}

// prepare stops a daemon, and writes straight into its file by the given clock.
func (b *bench) prepare(k *kata, now func() time.Time, fn func(store *fold.Store, project proto.UID)) {
	project := must(k.fleet.Get(b.ctx)).Project.UID
	k.end(syscall.SIGTERM)
	log := must(eventlog.Open(k.homeDir.Path(home.DatabaseFile), eventlog.Options{Scratch: true}))
	defer func() { check(log.Close()) }()
	fn(must(fold.Open(b.ctx, log, fold.Options{Now: now})), project)
}

// record writes n runs straight into a store.
func (b *bench) record(store *fold.Store, project proto.UID, actor string, all []proto.Observation, n int) {
	const perCommit = 1000
	for done := 0; done < n; done += perCommit {
		check(store.Update(b.ctx, func(tx *fold.Tx) (err error) {
			for i := done; i < min(n, done+perCommit) && err == nil; i++ {
				target := cron.Target{Project: project, UID: tx.NewUID(), Actor: actor}
				_, _, err = cron.Observe(tx, target, all[i%len(all)])
			}
			return err
		}))
	}
}

// putJobs creates n jobs over HTTP. It returns an observation of each, and how many it made a second.
func (b *bench) putJobs(k *kata, n int, define func(i int) *proto.JobDefinition) ([]proto.Observation, float64) {
	all := make([]proto.Observation, n)
	return all, rate(manyClients, n, func(i int) error {
		req := proto.DefinitionRequest[proto.JobDefinition]{Name: fmt.Sprint("job-", i), Definition: define(i)}
		made, err := k.fleet.PutJob(b.ctx, proto.NewUID(time.Now()), req)
		all[i] = proto.Observation{
			RunIdentity: proto.RunIdentity{
				Actor: "worker", JobUID: made.Job.UID, DefinitionEventUID: made.Job.DefinitionEventUID,
			},
			Evidence: proto.Evidence{
				Status: proto.RunSucceeded, Summary: proto.Summary{Version: 1, Message: "Reviewed 12 pull requests"},
			},
		}
		return err
	})
}

// observations creates n jobs for an agent, and returns an observation of each.
func (b *bench) observations(k *kata, n int) []proto.Observation {
	all, _ := b.putJobs(k, n, agentJob)
	return all
}

func agentJob(int) *proto.JobDefinition {
	return &proto.JobDefinition{
		Version: 1, Kind: "job", Enabled: true, Overlap: proto.OverlapForbid, Catchup: schedule.CatchupSkip,
		Trigger: proto.Trigger{Kind: proto.TriggerCron, Cron: "0 9 * * 1-5", Timezone: "America/New_York"},
		Action:  proto.Action{Kind: proto.ActionExecute, Prompt: "Review open pull requests and summarize risks."},
		Issue:   &proto.IssuePolicy{Kind: proto.IssuePerRun, Title: "Weekday review"}, CheckoutKey: "main-repo",
	}
}

// nativeJobs creates a parent issue, and returns how to define a job under it.
func (b *bench) nativeJobs(k *kata, trigger func(i int) proto.Trigger) func(int) *proto.JobDefinition {
	req := proto.CreateIssueRequest{Title: "Keep the service healthy"}
	parent := must(k.fleet.CreateIssue(b.ctx, req, "")).Issue.UID
	return func(i int) *proto.JobDefinition {
		return &proto.JobDefinition{
			Version: 1, Kind: "job", Enabled: true, Trigger: trigger(i),
			Overlap: proto.OverlapAllow, Catchup: schedule.CatchupAll,
			Action: proto.Action{Kind: proto.ActionNotify, Recipient: proto.OwnerOrAuthor},
			Issue: &proto.IssuePolicy{
				Kind:      proto.IssuePerRun,
				ParentUID: parent,
				Title:     "Review service",
				Body:      "Check health and record any follow-up work.",
			},
		}
	}
}

// halfADayAway is a daily trigger that does not fall due while anything is measured.
func halfADayAway(i int) proto.Trigger {
	hour := time.Now().UTC().Add(12 * time.Hour).Hour()
	return proto.Trigger{Kind: proto.TriggerCron, Cron: fmt.Sprintf("%d %d * * *", i%60, hour)}
}
