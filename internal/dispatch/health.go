package dispatch

import (
	"fmt"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// health keeps one issue open while a job is failing, in the whole project or on one runner.
type health struct {
	tx      *fold.Tx
	project proto.UID
	job     *proto.Job
	actor   string
	scope   string
}

func (h health) follow(op *proto.ClaimOp) {
	if policy := h.job.Definition.Issue; policy == nil || policy.Kind != proto.IssueOnFailure {
		return
	}
	alert, title := tracker.Alert{Tx: h.tx, Project: h.project, Actor: h.actor, Kind: "on-failure", Subject: h.job.UID, Scope: h.scope}, h.job.Name+" is failing"
	if h.scope != "" {
		title += " on " + op.Run.ExecutorLabel
	}
	switch status := op.Outcome.Status(); {
	case status == proto.RunSucceeded:
		alert.Resolve("run " + op.RunUID.String() + " succeeded")
	case status == proto.RunFailed && h.job.Definition.Monitor == nil: // a monitor decides for itself when failures need an issue
		alert.Raise(title, strings.TrimSpace(fmt.Sprintf("Run %s failed. This issue closes when the job next succeeds.\n\n%s", op.RunUID, op.Message)), h.job.Author)
	}
}
