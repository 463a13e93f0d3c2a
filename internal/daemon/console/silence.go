package console

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// An alert about more machines or jobs than this is silenced with one pattern for all.
const maxSilences = 20

// silenceScope holds the silences with which an alert's page holds its messages back.
type silenceScope struct {
	// named has one for each of the alert's machines or jobs. all has the pattern for all of them, and is empty for
	// an alert about one job.
	named, all []proto.SilenceRequest
	needsAll   bool
	// covers says in words what is held back.
	covers string
}

func silenceScopeOf(a *proto.Alert, subject proto.UID) (s silenceScope) {
	switch {
	case a.Job != "":
		job := a.Job
		// As a pattern, such a name could fit other jobs.
		if strings.ContainsAny(job, `*?[\`) {
			job = subject.String()
		}
		s.named, s.covers = []proto.SilenceRequest{{Job: job}}, "the job "+a.Job
	case a.MachineCount > 0:
		for _, name := range a.Machines {
			s.named = append(s.named, proto.SilenceRequest{Machine: name})
		}
		s.all, s.covers = []proto.SilenceRequest{{Machine: "*"}}, joinWithAnd(a.Machines)
		if a.MachineCount > maxSilences {
			s.needsAll, s.covers = true, "every machine of this project"
		}
	case a.JobCount > 0:
		for _, name := range a.Jobs {
			s.named = append(s.named, proto.SilenceRequest{Job: name})
		}
		s.all, s.covers = []proto.SilenceRequest{{Job: "*"}}, joinWithAnd(a.Jobs)
		if a.JobCount > maxSilences {
			s.needsAll, s.covers = true, "every job of this project"
		}
	}
	return s
}

func (s *silenceScope) toSet() []proto.SilenceRequest {
	if s.needsAll {
		return s.all
	}
	return s.named
}

// toEnd returns those of either form that are set, since the alert may have grown or shrunk since it was silenced.
func (s *silenceScope) toEnd(set []proto.Silence, project proto.UID) []proto.SilenceRequest {
	return slices.DeleteFunc(slices.Concat(s.named, s.all), func(r proto.SilenceRequest) bool {
		return !slices.ContainsFunc(set, func(silence proto.Silence) bool {
			return silence.ProjectUID == project && silence.Job == r.Job && silence.Machine == r.Machine
		})
	})
}

// silence sets an alert's silences or, with no length, ends them.
func (v *pageRequest) silence() error {
	uid, err := v.uid()
	if err != nil {
		return err
	}
	seconds, err := secondsIn("silence for", v.field("for"))
	if err != nil {
		return err
	}
	project := v.Project
	var shown proto.Alert
	var subject proto.UID
	var set []proto.Silence
	read := func(view *fold.View) error {
		shown, subject, _ = alertOf(view, project, uid)
		set = view.Silences()
		return nil
	}
	if err := v.Store.View(read); err != nil {
		return err
	}
	scope := silenceScopeOf(&shown, subject)
	requests := scope.toSet()
	switch {
	case len(requests) == 0:
		return invalid("this issue is no alert about a job or a machine, so no silence covers it")
	case seconds == 0:
		requests = scope.toEnd(set, project.UID)
	case scope.needsAll && v.field("covers") != scope.covers:
		text := "The alert has grown. To silence it now holds back the messages about " + scope.covers + "."
		if err := v.confirm("Silence "+scope.covers+"?", text, "Silence"); err != nil {
			return err
		}
	}
	for _, request := range requests {
		request.Actor, request.Project, request.ForSeconds = v.Actor, project.UID.String(), seconds
		if err := v.call(http.MethodPost, "/alerts/silences", request, nil); err != nil {
			return err
		}
	}
	if err := v.Store.View(read); err != nil {
		return err
	}
	until := shown.SilencedUntil
	return v.done(issueLink(uid), v.describeSilence(seconds, until, scope.covers), func(view *fold.View) bool {
		now, _, _ := alertOf(view, project, uid)
		return now.SilencedUntil.Equal(until)
	})
}

func (v *pageRequest) describeSilence(seconds int64, until time.Time, covers string) string {
	switch {
	case seconds == 0 && until.IsZero():
		return "The silence has ended."
	case seconds == 0:
		return "Another silence still covers this alert, until " + v.stamp(until) + ". `kata alerts` lists it."
	case until.IsZero():
		return "Messages about " + covers + " are held back, but those of this alert are not."
	default:
		return "Messages about " + covers + " are held back until " + v.stamp(until) + "."
	}
}
