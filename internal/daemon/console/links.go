package console

import (
	"cmp"
	"html/template"
	"net/url"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// link is a name with the address of its page, relative to the project's. Without an address it is only a name.
type link struct{ Text, To string }

func jobLink(uid proto.UID) string      { return "jobs/" + uid.String() }
func workflowLink(uid proto.UID) string { return "workflows/" + uid.String() }
func runLink(uid proto.UID) string      { return "runs/" + uid.String() }
func issueLink(uid proto.UID) string    { return "issues/" + uid.String() }

// A machine's name can hold anything, so it is no part of a path.
func machineLink(name string) string { return "machine?name=" + url.QueryEscape(name) }

func machineLinkOf(v *fold.View, project proto.UID, machine proto.Machine) link {
	switch m := v.Machines(project).Find(machine); {
	case m != nil:
		return link{m.Name, machineLink(m.Name)}
	case machine.Label == "":
		return link{machine.Actor, machineLink(machine.Actor)}
	default:
		return link{machine.Label, machineLink(machine.QualifiedName())}
	}
}

func jobLinkOf(v *fold.View, project, job proto.UID) link {
	return link{cmp.Or(fold.DefinitionName[proto.JobDefinition](v, project, job), job.String()), jobLink(job)}
}

func jobLinkNamed(v *fold.View, project proto.UID, name string) link {
	for job := range fold.DefinitionsNamed[proto.JobDefinition](v, project, name) {
		return link{name, jobLink(job.UID)}
	}
	return link{Text: name}
}

func issueLinkOf(v *fold.View, project, uid proto.UID) link {
	if issue, found := v.IssueHead(project, uid); found {
		return link{issue.Title, issueLink(uid)}
	}
	return link{Text: uid.String()}
}

// originName names the daemon that an event comes from.
func originName(v *fold.View, project proto.UID, event *proto.Content) string {
	if event.Origin == v.Instance() {
		return "this daemon"
	}
	for e := range v.EnrollmentsOf(project, event.Actor) {
		if e.SpokeInstance == event.Origin {
			return health.CallSpoke(v.Machines(project), &dispatch.Presence{Name: e.Name, Actor: e.Actor})
		}
	}
	return "daemon " + shortUID(event.Origin)
}

func shortUID(uid proto.UID) string { return "…" + uid.String()[20:] }

// A page looks up no more than this many different words.
const maxLookups = 2000

// A token is a piece of code between backquotes, an instant, or a word that may be a name or a ref.
var tokenPattern = regexp.MustCompile(
	codePattern.String() + `|\d{4}-\d\d-\d\dT[\d:.]+Z|[#\pL\pN](?:[\pL\pN_.#/@-]*[\pL\pN])?`)

// linker turns the refs, ULIDs and names in a project's texts into links. It is of use only while its view lasts.
type linker struct {
	*pageRequest
	view    *fold.View
	project proto.Project
	// found holds the address of each word that has been looked up, which is "" for most.
	found map[string]string
}

// addAlertNames has an alert's names linked, even those that could be ordinary words or that no machine's record has.
func (l *linker) addAlertNames(a *proto.Alert) {
	base := l.baseOf(l.project.UID)
	for _, name := range a.Machines[:min(len(a.Machines), maxAlertLinks)] {
		l.found[name] = base + machineLink(name)
	}
	for _, name := range a.Jobs[:min(len(a.Jobs), maxAlertLinks)] {
		if job := jobLinkNamed(l.view, l.project.UID, name); job.To != "" {
			l.found[name] = base + job.To
		}
	}
}

func (v *pageRequest) linker(view *fold.View, project proto.Project) *linker {
	return &linker{pageRequest: v, view: view, project: project, found: map[string]string{}}
}

// prose is for the daemon's own sentences, whose instants it also puts into the console's zone, and whose ULIDs it
// shortens.
func (l *linker) prose(text string) template.HTML { return l.markUp(text, true) }

// typed is for what somebody has written, of which it changes no character.
func (l *linker) typed(text string) template.HTML { return l.markUp(text, false) }

func (l *linker) markUp(text string, isOwn bool) template.HTML {
	var out strings.Builder
	for len(l.found) < maxLookups {
		at := tokenPattern.FindStringIndex(text)
		if at == nil {
			break
		}
		out.WriteString(template.HTMLEscapeString(text[:at[0]]))
		out.WriteString(l.markUpToken(text[at[0]:at[1]], isOwn))
		text = text[at[1]:]
	}
	out.WriteString(template.HTMLEscapeString(text))
	return template.HTML(out.String()) //nolint:gosec // every piece of the text has been escaped
}

func (l *linker) markUpToken(token string, isOwn bool) string {
	escaped := template.HTMLEscapeString(token)
	if token[0] == '`' {
		if isOwn {
			escaped = strings.Trim(escaped, "`")
		}
		return "<code>" + escaped + "</code>"
	}
	if isOwn && strings.HasSuffix(token, "Z") {
		if at, err := time.Parse(time.RFC3339, token); err == nil {
			return template.HTMLEscapeString(l.stamp(at))
		}
	}
	to, known := l.found[token]
	if !known {
		to = l.lookUp(token)
		l.found[token] = to
	}
	if to == "" {
		return escaped
	}
	if uid, err := proto.ParseUID(token); isOwn && err == nil {
		escaped = shortUID(uid)
	}
	return `<a href="` + template.HTMLEscapeString(to) + `">` + escaped + "</a>"
}

// lookUp returns the address of what a word names, or "".
func (l *linker) lookUp(word string) string {
	v, project := l.view, l.project.UID
	if strings.Contains(word, "#") {
		return l.lookUpRef(word)
	}
	if uid, err := proto.ParseUID(word); err == nil {
		return l.lookUpUID(uid)
	}
	for m := range v.MachinesNamed(project, word) {
		if m.Name == word {
			return l.baseOf(project) + machineLink(word)
		}
	}
	// A job may well be called "backup" or "run", and a sentence that has that word is seldom about it.
	isPlainWord := !strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsLetter(r) })
	if !isPlainWord {
		if job := jobLinkNamed(v, project, word); job.To != "" {
			return l.baseOf(project) + job.To
		}
	}
	return ""
}

func (l *linker) lookUpRef(ref string) string {
	name, short, _ := strings.Cut(ref, "#")
	for _, project := range l.projects {
		if project.Name == cmp.Or(name, l.project.Name) && short != "" {
			if issue, err := (tracker.Reader{View: l.view, Project: project}).Find(short); err == nil {
				return l.baseOf(project.UID) + issueLink(issue.UID)
			}
		}
	}
	return ""
}

func (l *linker) lookUpUID(uid proto.UID) string {
	v, project := l.view, l.project.UID
	if _, isRun := v.Run(project, uid); isRun {
		return l.baseOf(project) + runLink(uid)
	}
	switch {
	case fold.DefinitionName[proto.JobDefinition](v, project, uid) != "":
		return l.baseOf(project) + jobLink(uid)
	case fold.DefinitionName[proto.WorkflowDefinition](v, project, uid) != "":
		return l.baseOf(project) + workflowLink(uid)
	case issueLinkOf(v, project, uid).To != "":
		return l.baseOf(project) + issueLink(uid)
	default:
		return ""
	}
}
