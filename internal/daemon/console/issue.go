package console

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

const (
	childrenPerPage = 30
	commentsPerPage = 50
)

func issuePath(uid proto.UID) string { return "/issues/" + uid.String() }

type commentRow struct {
	proto.Comment
	Text template.HTML
}

type issuePage struct {
	proto.Issue
	Text     template.HTML
	ClosedBy string
	Lease    *proto.Lease
	Parent   link
	// Jobs are the one that has delivered the issue, and those that deliver its children.
	Jobs     []link
	Alert    *alertDetails
	Requests requestList
	Children []proto.Issue
	// Older is set if there are more children.
	Older    string
	Comments []commentRow
	Pager    pager

	CanComment, CanChange bool
	// LacksRole says that it is the token which keeps the reader from commenting.
	LacksRole bool
	// FormID tells a comment that is sent twice from two that are alike.
	FormID proto.UID
}

func (v *pageRequest) reader(view *fold.View) tracker.Reader {
	return tracker.Reader{View: view, Project: v.Project, Timezone: v.Timezone}
}

func (v *pageRequest) issue() error {
	before, err := optionalUID(v.query("before"))
	if err != nil {
		return err
	}
	alertedJob, err := v.lastCheckOfAlerted()
	if err != nil {
		return err
	}
	project, p := v.Project.UID, issuePage{FormID: proto.NewUID(v.Store.Now())}
	if err := v.Store.View(func(view *fold.View) error {
		head, err := v.reader(view).Find(v.r.PathValue("ref"))
		if err != nil {
			return err
		}
		l := v.linker(view, v.Project)
		p.Issue, p.Lease = v.reader(view).Issue(head.UID), view.Lease(project, head.UID)
		p.Alert = v.alertDetailsOf(view, l, &p.Issue, alertedJob)
		switch {
		case p.Alert == nil:
			p.Text = l.typed(p.Body)
		case p.Status == proto.StatusOpen && p.Alert.RunLink == "":
			p.Text = l.prose(p.Body)
		default:
			// The trouble is over, or the page shows the output to which the advice leads.
			p.Text = l.prose(alert.WithoutAdvice(p.Body))
		}
		if p.Status == proto.StatusClosed {
			p.ClosedBy = view.ClosedBy(project, p.UID)
		}
		p.LacksRole = v.caller.Permit(writeProject) != nil
		p.CanComment = v.can.EditIssues && !p.Deleted()
		p.CanChange = p.CanComment && (p.Lease == nil || p.Lease.Holder == cmp.Or(v.can.spokeActor, v.Actor))
		v.addRelatives(view, &p, before)
		v.addRequests(view, l, &p)
		v.addComments(view, l, &p)
		return nil
	}); err != nil {
		return err
	}
	v.Section = "inbox"
	if p.Alert != nil {
		v.Section = "attention"
	}
	return v.show("issue", p.Title, &p)
}

func (v *pageRequest) addRelatives(view *fold.View, p *issuePage, before proto.UID) {
	project := v.Project.UID
	if !p.ParentUID.IsZero() {
		p.Parent = issueLinkOf(view, project, p.ParentUID)
	}
	if occurrence, ok := view.OccurrenceOf(project, p.UID); ok {
		p.Jobs = append(p.Jobs, jobLinkOf(view, project, occurrence.JobUID))
	}
	for job := range atMost(maxLinkedJobs, view.NativeJobs(project, p.UID)) {
		p.Jobs = append(p.Jobs, jobLinkOf(view, project, job))
	}
	for child := range view.Issues(project, fold.IssueQuery{Open: true, Closed: true, Parent: p.UID, Before: before}) {
		if len(p.Children) == childrenPerPage {
			p.Older = v.link("before", p.Children[childrenPerPage-1].UID.String()) + "#children"
			break
		}
		p.Children = append(p.Children, v.reader(view).Issue(child))
	}
}

func (v *pageRequest) addRequests(view *fold.View, l *linker, p *issuePage) {
	p.Requests = requestList{CanClear: v.can.Clear && !p.Deleted(), Back: v.here(), OnIssue: true}
	for _, key := range slices.Sorted(maps.Keys(p.Metadata)) {
		if to, isSlot := proto.SlotAddress(key); isSlot {
			if request, open := view.Request(v.Project.UID, p.UID, to); open {
				p.Requests.Rows = append(p.Requests.Rows, newRequestRow(l, request, to))
			}
		}
	}
}

// addComments counts its pages from the newest comment, and shows each page oldest first.
func (v *pageRequest) addComments(view *fold.View, l *linker, p *issuePage) {
	comments := view.Comments(v.Project.UID, p.UID)
	slices.Reverse(comments)
	comments, p.Pager = pageOf(v, "comments", comments, commentsPerPage)
	for _, comment := range slices.Backward(comments) {
		p.Comments = append(p.Comments, commentRow{comment, l.typed(comment.Body)})
	}
}

// addComment sends the form's comment, if it has one.
func (v *pageRequest) addComment(issue proto.UID) (added bool, err error) {
	body := lineEnds.Replace(v.r.PostFormValue("comment"))
	if strings.TrimSpace(body) == "" {
		return false, nil
	}
	key := http.Header{"Idempotency-Key": {fmt.Sprintf("%x", sha256.Sum256([]byte(v.field("id")+body)))}}
	request := proto.CommentRequest{Actor: v.Actor, Body: body}
	return true, v.call(http.MethodPost, v.inProject(issuePath(issue)+"/comments"), request, nil, key)
}

func (v *pageRequest) comment() error {
	uid, err := v.uid()
	if err != nil {
		return err
	}
	if added, err := v.addComment(uid); err != nil || !added {
		return cmp.Or(err, error(invalid("the comment is empty")))
	}
	return v.done(issueLink(uid), "Your comment was added.", nil)
}

// jobsDeliveringHere returns the native jobs, neither paused nor deleted, whose parent is the address's issue.
func (v *pageRequest) jobsDeliveringHere() (jobs []proto.Job, err error) {
	uid, err := v.uid()
	if err != nil {
		return nil, err
	}
	err = v.Store.View(func(view *fold.View) error {
		for job := range view.NativeJobs(v.Project.UID, uid) {
			found, _ := fold.Definition[proto.JobDefinition](view, v.Project.UID, job)
			if found.Definition.Enabled && !found.Deleted() {
				jobs = append(jobs, found)
			}
		}
		return nil
	})
	return jobs, err
}

func (v *pageRequest) closeIssue() error {
	jobs, err := v.jobsDeliveringHere()
	if err != nil {
		return err
	}
	if len(jobs) > 0 {
		var names []string
		for _, job := range jobs {
			names = append(names, job.Name)
		}
		consequence := "While it is closed, nothing is delivered by " + joinSome(names) + "."
		if err := v.confirm("Close this parent?", consequence, "Close the issue"); err != nil {
			return err
		}
	}
	return v.transition("close", proto.TransitionRequest{}, "Closed.", "It was closed already.")
}

func (v *pageRequest) reopenIssue() error {
	held, err := v.jobsDeliveringHere()
	if err != nil {
		return err
	}
	discard, err := v.chooseBacklog("Reopen", held...)
	if err != nil {
		return err
	}
	request := proto.TransitionRequest{DiscardMissed: discard}
	return v.transition("reopen", request, withBacklog("Reopened", discard), "It was open already.")
}

// transition adds the form's comment first, since the buttons are under that.
func (v *pageRequest) transition(verb string, request proto.TransitionRequest, done, doneAlready string) error {
	uid, err := v.uid()
	if err == nil {
		_, err = v.addComment(uid)
	}
	var out proto.IssueResponse
	if request.Actor = v.Actor; err == nil {
		err = v.post(issuePath(uid)+"/actions/"+verb, request, &out)
	}
	if err != nil {
		return err
	}
	if !out.Changed {
		done = doneAlready
	}
	project := v.Project.UID
	return v.done(issueLink(uid), done, func(view *fold.View) bool {
		now, _ := view.IssueHead(project, uid)
		return now.Status == out.Issue.Status
	})
}
