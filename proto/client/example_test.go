package client_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// serve stands in for `kata serve` and `kata init demo`.
func serve() (opts client.Options, stop func()) {
	homeDir := home.Dir(must(os.MkdirTemp("", "kata-example-")))
	url, stopDaemon, err := daemontest.Launch(daemon.Config{Home: homeDir})
	check(err)
	opts = client.Options{URL: url, Token: must(homeDir.OwnerToken())}
	c := must(client.New(opts))
	defer c.Close()
	must(c.CreateProject(context.Background(), proto.ProjectRequest{Name: "demo"}))
	return opts, func() {
		check(stopDaemon())
		check(os.RemoveAll(string(homeDir)))
	}
}

func review() proto.DefinitionRequest[proto.JobDefinition] {
	return proto.DefinitionRequest[proto.JobDefinition]{Name: "Weekday review", Definition: &proto.JobDefinition{
		Version: 1, Kind: "job", Enabled: true, Overlap: proto.OverlapForbid, Catchup: "skip",
		Trigger: proto.Trigger{Kind: proto.TriggerCron, Cron: "0 9 * * 1-5", Timezone: "America/New_York"},
		Action:  proto.Action{Kind: proto.ActionExecute, Prompt: "Review open pull requests."},
		Issue:   &proto.IssuePolicy{Kind: proto.IssuePerRun, Title: "Weekday review"},
	}}
}

// An update names the version that it replaces, so that it overwrites no edit it has not seen.
func ExampleProject_PutJob() {
	opts, stop := serve()
	defer stop()
	ctx, project := context.Background(), must(client.New(opts)).Project("demo")

	uid, req := proto.NewUID(time.Now()), review()
	created := must(project.PutJob(ctx, uid, req))
	fmt.Println(created.Events[0].Type, created.Job.Revision)

	req.Definition.Trigger.Cron = "0 10 * * 1-5"
	req.ExpectedEventUID = created.Job.DefinitionEventUID
	updated := must(project.PutJob(ctx, uid, req))
	fmt.Println(updated.Events[0].Type, updated.Job.Revision)

	_, err := project.PutJob(ctx, uid, req)
	fmt.Println(proto.AsError(err).Code)
	// Output:
	// cron.job.created 1
	// cron.job.updated 2
	// cron_conflict
}

// An adapter keeps one UID for a run, and so can send an observation again after a lost answer.
func ExampleProject_Observe() {
	opts, stop := serve()
	defer stop()
	ctx, project := context.Background(), must(client.New(opts)).Project("demo")
	job := must(project.PutJob(ctx, proto.NewUID(time.Now()), review())).Job

	uid, observation := proto.NewUID(time.Now()), proto.Observation{
		RunIdentity: proto.RunIdentity{Actor: "worker", JobUID: job.UID, DefinitionEventUID: job.DefinitionEventUID},
		Evidence:    proto.Evidence{Status: proto.RunRunning, Summary: proto.Summary{Version: 1}},
	}
	for _, status := range []proto.RunStatus{proto.RunRunning, proto.RunRunning, proto.RunSucceeded} {
		observation.Status = status
		res := must(project.Observe(ctx, uid, observation))
		observation.ExpectedRevision = res.Run.Revision
		fmt.Println(res.Run.Status, res.Run.Revision, res.Replayed)
	}
	// Output:
	// running 1 false
	// running 1 true
	// succeeded 2 false
}

// Reading acknowledges nothing. A clear that names its request spares one that has replaced it.
func ExampleProject_Inbox() {
	opts, stop := serve()
	defer stop()
	ctx, project := context.Background(), must(client.New(opts)).Project("demo")
	issue := must(project.CreateIssue(ctx, proto.CreateIssueRequest{Title: "Rotate keys"}, "")).Issue
	must(project.Notify(ctx, issue.ShortID, proto.NotifyRequest{Actor: "analyst", To: "worker", Message: "Due today."}))

	for _, request := range must(project.Inbox(ctx, "worker", client.InboxOptions{WaitSeconds: 60})).Requests {
		fmt.Printf("%s, from %s: %s\n", request.Title, request.From, request.Message)
		must(project.Clear(ctx, request.Ref, proto.ClearRequest{To: "worker", RequestUID: request.RequestUID}))
	}
	fmt.Println(len(must(project.Inbox(ctx, "worker", client.InboxOptions{})).Requests), "left")
	// Output:
	// Rotate keys, from analyst: Due today.
	// 0 left
}

// A stream gives the history first, and then each event as it commits.
func ExampleProject_Stream() {
	opts, stop := serve()
	defer stop()
	ctx, project := context.Background(), must(client.New(opts)).Project("demo")

	for event, err := range project.Stream(ctx, 0) {
		check(err)
		fmt.Println(event.Type)
		if event.Type == proto.IssueCreated {
			break
		}
		must(project.CreateIssue(ctx, proto.CreateIssueRequest{Title: "Written while streaming"}, ""))
	}
	// Output:
	// project.created
	// issue.created
}

func ExampleProject_Capabilities() {
	opts, stop := serve()
	defer stop()

	capabilities := must(must(client.New(opts)).Project("demo").Capabilities(context.Background()))
	fmt.Println(capabilities.Advertisement)
	needed := proto.Features{proto.FeatureCron, proto.FeatureNotifyChildren}
	fmt.Println("missing:", len(needed.Without(capabilities.EventFeatures)))
	// Output:
	// known
	// missing: 0
}
