package console

import (
	"slices"
	"strings"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	maxQueryRunes = 200
	// deleted is no state of health, but a search can be narrowed to it in the same way.
	deleted proto.HealthState = "deleted"
)

// searchTextOf returns all that a search looks at, which is what the job's pages show and none of its ULIDs.
func searchTextOf(job *proto.Job) string {
	d := &job.Definition
	parts := []string{
		job.Name, jobInWords(d), d.Trigger.Cron, string(d.Runner.Target),
		d.Action.Command, d.Action.Prompt, d.Action.Recipient, d.Action.Message,
	}
	if d.Action.Function != nil {
		parts = append(parts, d.Action.Function.Name)
	}
	return strings.ToLower(strings.Join(parts, "\n"))
}

// jobSearch is a query as it was understood: a job's whole ULID, a schedule, or else words that must all be there.
type jobSearch struct {
	uid   proto.UID
	cron  string
	words []string
}

func parseSearch(query string) jobSearch {
	if uid, err := proto.ParseUID(query); err == nil {
		return jobSearch{uid: uid}
	}
	words := strings.Fields(strings.ToLower(query))
	// As words, "37 3 * * *" would also find "3 37 * * *", and nearly every job has a star.
	if _, err := schedule.Check(query, schedule.Options{}); err == nil {
		return jobSearch{cron: strings.Join(words, " ")}
	}
	return jobSearch{words: words}
}

// finds goes by the name alone if the job has no entry.
func (s *jobSearch) finds(job proto.UID, name string, e *entry) bool {
	text := name
	if e != nil {
		text = e.searchText
	}
	switch {
	case !s.uid.IsZero():
		return job == s.uid
	case s.cron != "":
		return e != nil && e.cron == s.cron
	default:
		return holdsAll(text, s.words)
	}
}

func holdsAll(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// selection is one page of the jobs that a search finds.
type selection struct {
	pager
	Page, Query string
	State       proto.HealthState
	// All counts the live jobs, and Unsearched those of which the search could not tell yet whether they fit.
	All, Unsearched int
	HasDeleted      bool
	CanAdd          bool
	jobs            []proto.UID
	states          map[proto.UID]proto.HealthState
}

// States lists what a search can be narrowed to.
func (selection) States() []proto.HealthState { return append(proto.HealthStates(), deleted) }

type namedJob struct {
	uid  proto.UID
	name string
}

func (v *pageRequest) selectJobs(page string, size int) (selection, error) {
	s := selection{Page: page, Query: v.query("q"), State: proto.HealthState(v.query("state")), CanAdd: v.can.EditJobs}
	if clip(maxQueryRunes, s.Query) != s.Query {
		return s, invalid("a search takes %d characters at most", maxQueryRunes)
	}
	if err := v.findTroubles(); err != nil {
		return s, err
	}
	project := v.Project.UID
	var candidates []namedJob
	if err := v.Store.View(func(view *fold.View) error {
		for _, isDeleted := range []bool{false, true} {
			for uid, name := range view.JobsByName(project, isDeleted) {
				if !isDeleted {
					s.All++
				}
				s.HasDeleted = isDeleted
				if isDeleted == (s.State == deleted) {
					candidates = append(candidates, namedJob{uid, name})
				}
			}
		}
		return nil
	}); err != nil {
		return s, err
	}
	s.jobs, s.pager = pageOf(v, "page", v.filterJobs(&s, candidates), size)

	err := v.summary.refreshSome(project, s.jobs)
	s.states = map[proto.UID]proto.HealthState{}
	now := v.Store.Now()
	isOutdated := v.summary.read(project, func(p *projectJobs) {
		for _, job := range s.jobs {
			if e := p.stateOf(job, now); e != nil {
				s.states[job] = e.State
			}
		}
	})
	v.awaitChecks(isOutdated)
	return s, err
}

func (v *pageRequest) filterJobs(s *selection, candidates []namedJob) (found []proto.UID) {
	search, now := parseSearch(s.Query), v.Store.Now()
	byHealth := s.State != "" && s.State != deleted
	v.summary.read(v.Project.UID, func(p *projectJobs) {
		for _, job := range candidates {
			e := p.entries[job.uid]
			switch fits := search.finds(job.uid, job.name, e); {
			case !fits && e == nil && s.State != deleted, fits && byHealth && p.stateOf(job.uid, now) == nil:
				s.Unsearched++
			case fits && (!byHealth || e.State == s.State):
				found = append(found, job.uid)
			}
		}
	})
	return found
}
