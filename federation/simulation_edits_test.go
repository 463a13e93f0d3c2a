package federation

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

var (
	childDelivered = mustHappen("child delivered")
	requestCleared = mustHappen("request cleared")
	spokeEditedJob = mustHappen("spoke edited a job")
)

const (
	simAddress = "oncall"

	simAdapterJob = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"manual"},
		"overlap":"forbid","catchup":"skip",
		"action":{"kind":"execute","prompt":%q},"issue":{"kind":"per-run","title":"Review"}}`
	simNativeJob = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"interval","interval_seconds":3600},
		"overlap":"allow","catchup":"all",
		"action":{"kind":"notify","recipient":"` + simAddress + `"},
		"issue":{"kind":"per-run","title":"Hourly","parent_uid":%q}}`
)

// write runs a command on a node, and counts its events as evidence.
func (s *simulation) write(n *simNode, command func(*fold.Tx) error) {
	var receipts []proto.Receipt
	s.must(n.store.Update(s.t.Context(), func(tx *fold.Tx) error {
		err := command(tx)
		receipts = tx.Receipts()
		return err
	}))
	for _, r := range receipts {
		s.trace(n, "writes %s %s on %s: %s", r.UID, r.Type, r.IssueUID, r.Payload)
		s.evidence[r.UID] = r.Content
	}
	s.checkNode(n)
}

func (s *simulation) tracker(n *simNode, tx *fold.Tx) tracker.Writer {
	project, _ := tx.Project(s.project)
	reader := tracker.Reader{View: tx.View, Project: project}
	return tracker.Writer{Reader: reader, Tx: tx, Actor: n.name, Authenticated: true}
}

func (s *simulation) createProject() {
	s.write(s.hub, func(tx *fold.Tx) error {
		project, err := tracker.CreateProject(tx, s.hub.name, "fleet")
		s.project = project.UID
		if err != nil {
			return err
		}
		parent, err := s.tracker(s.hub, tx).Create(proto.CreateIssueRequest{Title: "parent"}, "")
		s.parent, s.nativeJob, s.jobs = parent.Issue.UID, tx.NewUID(), []proto.UID{tx.NewUID(), tx.NewUID()}
		for range 6 {
			s.runs = append(s.runs, tx.NewUID())
		}
		if err == nil && s.oneIn(2) {
			_, err = cron.SetRetention(tx, project, s.hub.name, proto.Retention{KeepRunsSeconds: 600})
		}
		return cmp.Or(err,
			s.putJob(s.hub, tx, s.nativeJob, simNativeJob, s.parent.String()),
			s.putJob(s.hub, tx, s.jobs[0], simAdapterJob, s.words()),
			s.putJob(s.hub, tx, s.jobs[1], simAdapterJob, s.words()))
	})
}

func (s *simulation) words() string { return fmt.Sprint("text ", s.rng.Uint32()) }

func (s *simulation) deliverChildren() {
	s.write(s.hub, func(tx *fold.Tx) error {
		delivered, err := cron.Deliver(tx, s.project, s.nativeJob)
		s.happened[childDelivered] += len(delivered)
		return err
	})
}

// edit makes one change that is valid as far as the node knows.
func (s *simulation) edit(n *simNode) {
	change := anyOf(s, []func(*simNode, *fold.Tx) error{
		s.observe, s.observe, s.observe,
		s.editIssue, s.editIssue, s.editIssue,
		s.clearRequest,
		s.editJob, s.editJob,
	})
	s.write(n, func(tx *fold.Tx) error { return change(n, tx) })
}

func (s *simulation) issues(v *fold.View) []proto.UID {
	return slices.Collect(v.Issues(s.project, fold.IssueQuery{Open: true, Closed: true, Deleted: true}))
}

func (s *simulation) editIssue(n *simNode, tx *fold.Tx) (err error) {
	w, issues := s.tracker(n, tx), s.issues(tx.View)
	if len(issues) == 0 || s.oneIn(6) {
		_, err = w.Create(proto.CreateIssueRequest{Title: s.words()}, "")
		return err
	}
	issue := anyOf(s, issues)
	ref, key := issue.String(), anyOf(s, []string{"colour", "size"})
	switch s.rng.IntN(9) {
	case 0, 1:
		_, err = w.Edit(ref, proto.EditIssueRequest{Title: new(s.words())})
	case 2:
		_, err = w.Assign(ref, n.name)
	case 3:
		_, err = w.Comment(ref, proto.CommentRequest{Body: s.words()}, "")
	case 4:
		if issue != s.parent { // whose closing would end delivery
			_, err = w.Transition(ref, anyOf(s, []proto.EventType{proto.IssueClosed, proto.IssueReopened}), "")
		}
	case 5:
		_, err = w.Patch(ref, proto.Metadata{key: s.toWire(s.words())})
	case 6:
		_, err = w.Patch(ref, proto.Metadata{key: s.toWire(nil)})
	default:
		_, err = w.Notify(ref, proto.NotifyRequest{To: simAddress, Message: s.words()})
	}
	return err
}

func (s *simulation) clearRequest(n *simNode, tx *fold.Tx) error {
	inbox := slices.Collect(tx.Inbox(s.project, simAddress, proto.UID{}))
	if len(inbox) == 0 {
		return nil
	}
	request := anyOf(s, inbox)
	s.note(n, requestCleared)
	req := proto.ClearRequest{To: simAddress, RequestUID: request.RequestUID}
	_, err := s.tracker(n, tx).Clear(request.IssueUID.String(), req)
	return err
}

func (s *simulation) observe(n *simNode, tx *fold.Tx) error {
	return s.observeJob(n, tx, anyOf(s, s.jobs))
}

// observeJob begins a run of the job under a UID that another node may be using
// too, or, if the UID is of a run of the node's own, updates that.
func (s *simulation) observeJob(n *simNode, tx *fold.Tx, jobUID proto.UID) error {
	uid := anyOf(s, s.runs)
	run, known := tx.Run(s.project, uid)
	if known && run.Actor != n.name || !known && tx.WasPruned(s.project, uid) {
		uid, run, known = tx.NewUID(), proto.Run{}, false
		s.runs[s.rng.IntN(len(s.runs))] = uid
	}
	if !known {
		job, ok := fold.Definition[proto.JobDefinition](tx.View, s.project, jobUID)
		if !ok {
			return nil
		}
		run.JobUID, run.DefinitionEventUID = job.UID, job.DefinitionEventUID
	}
	if _, ok := tx.LookupRecord(run.DefinitionEventUID); !ok {
		return nil // the version was refused, and the run follows it into quarantine at the next push
	}
	status := anyOf(s, []proto.RunStatus{proto.RunRunning, proto.RunSucceeded, proto.RunFailed})
	_, _, err := cron.Observe(tx, cron.Target{Project: s.project, UID: uid, Actor: n.name}, proto.Observation{
		RunIdentity: run.RunIdentity, ExpectedRevision: run.Revision,
		Evidence: proto.Evidence{Status: status, Summary: proto.Summary{Version: 1, Message: s.words()}},
	})
	return err
}

// editJob lets the hub make a job native too, so that a spoke's edit of it is
// refused and the runs that cite that edit are held.
func (s *simulation) editJob(n *simNode, tx *fold.Tx) error {
	job, ok := fold.Definition[proto.JobDefinition](tx.View, s.project, anyOf(s, s.jobs))
	switch {
	case !ok || job.Definition.Native() || n != s.hub && n.terms.Grant != proto.GrantWrite:
		return nil
	case n != s.hub:
		s.note(n, spokeEditedJob)
	case job.UID == s.jobs[0]:
		return s.putJob(n, tx, job.UID, simNativeJob, s.parent.String())
	}
	if err := s.putJob(n, tx, job.UID, simAdapterJob, s.words()); err != nil {
		return err
	}
	return s.observeJob(n, tx, job.UID)
}

func (s *simulation) putJob(n *simNode, tx *fold.Tx, uid proto.UID, format, detail string) error {
	current, _ := fold.Definition[proto.JobDefinition](tx.View, s.project, uid)
	target := cron.Target{Project: s.project, UID: uid, Actor: n.name}
	_, err := cron.Put(tx, target, proto.DefinitionRequest[proto.JobDefinition]{
		Name:             uid.String(),
		Definition:       fromWire[proto.JobDefinition](s, fmt.Appendf(nil, format, detail)),
		ExpectedEventUID: current.DefinitionEventUID,
	})
	return err
}
